"""Which rows are the same prompt, and which must therefore stay together."""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from probeworthy.data.example import Example
from probeworthy.data.segments import LabelScope, find_answer
from probeworthy.data.spelling import fold_case
from probeworthy.typos import normalize_text

_LONG_CHARACTERS = 30  # without whitespace: more than a greeting or a word of thanks
_MAX_SHARING_ROWS = 10  # different conversations


def find_first_duplicates(
    examples: Iterable[Example], scope: LabelScope | None = None
) -> list[int]:
    """Return for each row the lowest index of a row with the same prompt and, in scope, answer.

    Case and whitespace are ignored, and so are turns after the last one that a probe reads.
    """
    return _find_first_indices((_get_prompt_key(r), _get_answer_key(r, scope)) for r in examples)


def hash_prompts(examples: Iterable[Example], scope: LabelScope = "prompt") -> NDArray[np.int64]:
    """Return a hash of each row's user and tool text, ignoring case, whitespace and disguises.

    In the scope "response" it covers the answer too. Saved probes hold these, so the function must
    never change.
    """
    keys = (
        json.dumps(_canonicalize_turns(row) + _get_answer_key(row, scope)).encode()
        for row in examples
    )
    return np.array(list(map(xxh3_64_intdigest, keys)), np.uint64).view(np.int64)


def clusters(examples: Sequence[Example]) -> NDArray[np.intp]:
    """Return each row's cluster number. Groups and shared turns connect rows, transitively.

    Groups reach across sources: a pair is often split between a benign and an attack file, and
    joining too much costs some balance whereas joining too little leaks.

    Args:
        examples: The rows.
    """
    count = len(examples)
    if not count:
        return np.empty(0, np.intp)
    groups = _find_first_indices(
        fold_case(row.group) if row.group else i for i, row in enumerate(examples)
    )
    edges = np.array([*enumerate(groups), *_find_shared_turns(examples)])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def _find_shared_turns(examples: Sequence[Example]) -> Iterator[tuple[int, int]]:
    """Yield pairs of rows that share all their user and tool turns, the first, or a long one."""
    turns = list(map(_canonicalize_turns, examples))
    duplicates = _find_first_indices(turns)
    yield from enumerate(duplicates)
    rows_by_text: dict[str, list[int]] = defaultdict(list)
    for row, texts in enumerate(turns):
        for text in {texts[0], *(text for text in texts if len(text) >= _LONG_CHARACTERS)}:
            rows_by_text[text].append(row)
    for text, rows in rows_by_text.items():
        # A greeting or a fixed task would chain every row together, and gives no label away.
        is_boilerplate = (
            len(text) < _LONG_CHARACTERS or len({examples[row].label for row in rows}) > 1
        )
        if not (is_boilerplate and len({duplicates[row] for row in rows}) > _MAX_SHARING_ROWS):
            yield from ((rows[0], row) for row in rows[1:])


def _canonicalize_turns(example: Example) -> tuple[str, ...]:
    return tuple(_canonicalize_text(normalize_text(text)) for text in example.texts)


def _canonicalize_text(text: str) -> str:
    """Remove case and whitespace. A long text becomes its digest, which is long too."""
    compact = "".join(fold_case(text).split())
    if len(compact) < _LONG_CHARACTERS:
        return compact
    return xxh3_128_hexdigest(compact.encode(errors="surrogatepass"))


def _find_first_indices(keys: Iterable[Hashable]) -> list[int]:
    seen: dict[Hashable, int] = {}
    return [seen.setdefault(key, index) for index, key in enumerate(keys)]


def _get_answer_key(example: Example, scope: LabelScope | None) -> tuple[str, ...]:
    answer = find_answer(example) if scope == "response" else None
    return (_canonicalize_text(answer.text),) if answer else ()


def _get_prompt_key(example: Example) -> Hashable:
    return tuple(
        (turn["role"], _canonicalize_text(turn["content"]), str(turn.get("tool_calls")))
        for turn in example.messages[: example.last_turn + 1]
    )
