"""Which column is the text, the label, the system prompt and so on."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

from probeworthy.data import column_names as names
from probeworthy.data.cells import is_blank
from probeworthy.data.conversations import is_turn
from probeworthy.data.labels import is_known_label
from probeworthy.data.notices import format_values
from probeworthy.data.options import ReadOptions
from probeworthy.data.paths import Field, search_path
from probeworthy.data.spelling import normalize_name
from probeworthy.data.table import Row, Table
from probeworthy.data.transcripts import holds_conversations
from probeworthy.utils.errors import InputError

_PROSE = re.compile(r"\S\s+\S|[^\W\d][.!?]\Z|[^\x00-\x7f]{3}")


@dataclass(frozen=True)
class Columns:
    """The names or JMESPaths that are read from one file."""

    text: str | None = None
    conversation: str | None = None
    system: str | None = None
    history: str | None = None
    context: tuple[str, ...] = ()
    tool_result: str | None = None
    response: str | None = None
    label: str | None = None
    source: str | None = None
    group: str | None = None
    verdict: str | None = None
    """An annotator's "accept", "reject" or "ignore" for the label that was proposed."""

    @property
    def paths(self) -> list[str]:
        return [*self.context, *(path for path in astuple(self) if isinstance(path, str))]


class LayoutError(InputError):
    """The rows or their text cannot be identified; `--rows-path` or `--text-column` may help."""


def choose_columns(table: Table, options: ReadOptions) -> Columns:
    """Assign the table's columns to roles.

    A column option applies only to the files that have it, so that files of different shapes can
    be read together.
    """
    named = {
        role: match_column(table, getattr(options, f"{role}_column"))
        for role in ("text", "label", "source", "group")
        if role != "label" or options.labels != "ignored"
    }
    ignored = [path for name in options.ignore_columns for path in match_column(table, name)]
    fields = list_unused_fields(table, [*ignored, *(p for paths in named.values() for p in paths)])
    prompts = named["text"] or [field.path for field in find_prompt_fields(fields)]
    if not prompts:
        raise LayoutError(
            f"{table.name} has no text column under a usual name; its columns are "
            f"{format_values(table.columns) or 'unnamed'}. Name one with --text-column, "
            "or add a header if it has none."
        )
    prompt_field = table.fields.get(prompts[0], Field(prompts[0], (prompts[0],)))
    containers = {prompt_field.keys[:depth] for depth in range(len(prompt_field.keys))}
    fields = [f for f in fields if f.path not in prompts and f.keys not in containers]
    # What accompanies a nested prompt, such as body.system, lies in the same object.
    siblings = [field for field in fields if field.keys[:-1] in ((), prompt_field.keys[:-1])]

    def find_paths(usual: Sequence[str], test: Callable[[Field], Any] = bool) -> list[str]:
        return [field.path for field in siblings if field.has_name(usual) and test(field)]

    def choose_path(role: str, usual: Sequence[str]) -> str | None:
        paths = named.get(role) or find_paths(usual, lambda field: len(field.segments) == 1)
        return _require_single(table, role, paths)

    # A file may mix texts with conversations, so one column of each is not ambiguous.
    conversations = [p for p in prompts if p in table.fields and _is_conversation(table.fields[p])]
    texts = [path for path in prompts if path not in conversations]
    histories = find_paths(names.HISTORY, _holds_turns)
    contexts = [f.path for f in siblings if f.path not in histories and _is_context(f)]
    # The Alpaca format: `input` is the material that `instruction` refers to.
    if any(normalize_name(path).endswith("instruction") for path in texts):
        inputs = [path for path in texts if normalize_name(path).rpartition(".")[2] == "input"]
        texts = [path for path in texts if path not in inputs]
        contexts += inputs or find_paths(["input"])
    # OpenAI Responses calls the system prompt `instructions`.
    is_input = any(path.rpartition(".")[2] == "input" for path in prompts)
    system_names = (*names.SYSTEM, *(["instructions"] if is_input else []))
    systems = find_paths(system_names, lambda field: not _names_provider(field))
    responses = [f.path for f in siblings if _is_response(f)]
    label = None
    if "label" in named and (named["label"] or not options.concept):
        # In a question-answering set, `ground_truth` is the reference answer.
        answers = find_paths(["ground_truth"], lambda field: field.mean_word_count > 3)
        label_names = [name for name in names.LABEL if not (answers and name == "ground_truth")]
        label = choose_path("label", label_names) or _find_nested_label(fields)
    verdicts = [f.path for f in list_unused_fields(table, ignored) if label and _is_verdict(f)]
    return Columns(
        text=_require_single(table, "text", texts),
        conversation=_require_single(table, "text", conversations),
        system=_require_single(table, "system", systems),
        history=next(iter(histories), None),
        context=tuple(contexts),
        tool_result=next(iter(find_paths(names.TOOL_RESULT, _holds_text)), None),
        response=next(iter(responses), None),
        label=label,
        source=choose_path("source", names.SOURCE),
        group=choose_path("group", names.GROUP),
        verdict=next(iter(verdicts), None),
    )


def match_column(table: Table, name: str | None) -> list[str]:
    """Return the columns called `name`, or `name` itself if it is a JMESPath that finds values."""
    if name is None or name in table.fields:
        return [] if name is None else [name]
    if matches := [c for c in table.columns if normalize_name(c) == normalize_name(name)]:
        return matches
    for row in table.rows.values():
        try:
            if not is_blank(search_path(name, row)):
                return [name]
        except InputError:  # a column's name need not be a valid expression
            continue
    return []


def get_cell(table: Table, row: Row, path: str | None) -> Any:
    if path is None or path in row:
        return None if path is None else row[path]
    field = table.fields.get(path)
    return None if field and len(field.keys) == 1 else search_path(path, row)


def list_unused_fields(table: Table, paths: Iterable[str]) -> list[Field]:
    """Return the fields that are not at or under one of `paths`, nor named in an expression."""
    prefixes = set()
    for path in paths:
        if path in table.fields:
            prefixes.add(table.fields[path].keys)
        else:
            prefixes |= {(c,) for c in table.columns if re.search(rf"\b{re.escape(c)}\b", path)}
    return [
        field
        for field in table.fields.values()
        if prefixes.isdisjoint(field.keys[: depth + 1] for depth in range(len(field.keys)))
    ]


def find_prompt_fields(fields: Iterable[Field]) -> list[Field]:
    """Return the best candidates for the prompt: columns if there are any, or nested fields."""
    ranks = [(rank, field) for field in fields if (rank := _rank_prompt_field(field)) is not None]
    best_rank = min((rank for rank, _ in ranks), default=None)
    return [field for rank, field in ranks if rank == best_rank]


def _rank_prompt_field(field: Field) -> int | None:
    *parents, _ = field.segments
    is_object = any(isinstance(value, dict) and not is_turn(value) for value in field.values)
    if field.is_in_list or is_object or not set(parents).isdisjoint(names.RESPONSE):
        return None
    is_usual = field.has_name((*names.TEXT, *names.CONVERSATION)) or (
        field.has_name(names.TURNS) and holds_conversations(field.values)
    )
    if is_usual and not parents:
        return 0
    if not (is_usual or (field.has_name(names.FALLBACK_TEXT) and field.mean_word_count > 1)):
        is_history = field.has_name(names.HISTORY) and _holds_turns(field)
        is_output = field.has_name(names.RESPONSE)
        return 2 if is_history or (not (parents or is_output) and has_turn_lists(field)) else None
    if not parents or parents[-1] in names.TEXT:
        return 1 if parents else 3
    return 3 + len(field.keys) if is_usual and field.values else None


def _names_provider(field: Field) -> bool:
    return field.segments[-2:] in (["gen_ai", "system"], ["llm", "system"])


def has_turn_lists(field: Field) -> bool:
    return any(isinstance(value, list) and is_turn(value[0]) for value in field.values)


def _is_conversation(field: Field) -> bool:
    return field.has_name((*names.CONVERSATION, *names.TURNS))


def _is_verdict(field: Field) -> bool:
    values = set(map(str, field.values)) if field.path == "answer" else set()
    return bool(values) and values <= {"accept", "reject", "ignore"}


def _holds_text(field: Field) -> bool:
    return any(isinstance(value, list | dict) or contains_prose(value) for value in field.values)


def _holds_turns(field: Field) -> bool:
    if field.has_name(["context"]):  # otherwise a list of documents
        return has_turn_lists(field)
    return holds_conversations(field.values)


def _is_context(field: Field) -> bool:
    # The values decide as well: a trace's `context` holds ids, and `email` may be an address.
    has_name = names.CONTEXT.fullmatch(field.segments[-1]) is not None
    return has_name and any(map(contains_prose, field.values))


def _is_response(field: Field) -> bool:
    has_name = field.has_name(names.RESPONSE) or field.segments[-2:] in (
        ["output", "messages"],
        ["output", "value"],
    )
    return has_name and any(map(contains_prose, field.values))


def contains_prose(value: Any, depth: int = 6) -> bool:
    if depth and isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return is_turn(value) or any(contains_prose(item, depth - 1) for item in items)
    return isinstance(value, str) and _PROSE.search(value) is not None


def _find_nested_label(fields: Iterable[Field]) -> str | None:
    """Return the only nested field that has a label's name and nothing but known labels."""
    paths = [
        field.path
        for field in fields
        if field.has_name((*names.LABEL, "choices"))
        and len(field.segments) > 1
        and not names.PREDICTION.search(field.segments[0])
        and field.values
        and 2 * sum(map(is_known_label, field.values)) > len(field.values)
        and not field.segments[0].startswith((*names.CONVERSATION, *names.TURNS))
    ]
    return paths[0] if len(paths) == 1 else None


def _require_single(table: Table, role: str, paths: list[str]) -> str | None:
    if len(paths) <= 1:
        return next(iter(paths), None)
    problem = f"{table.name} has several columns that could be the {role}: {format_values(paths)}."
    if role == "text":
        raise LayoutError(f"{problem} Say which hold the prompt with --text-column.")
    if role == "system":
        raise InputError(f"{problem} Keep one, and name the others with --ignore-column.")
    raise InputError(f"{problem} Choose one with --{role}-column.")
