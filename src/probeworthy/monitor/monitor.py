"""Probes beside generation: one prefill serves both the decision and the answer."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import save

from probeworthy.data import Example, Prompt, as_examples
from probeworthy.data.segments import LabelScope, Segment
from probeworthy.model import Activations, ActivationSpec, Backend, ModelLike, Reads, load_model
from probeworthy.monitor.loading import list_probe_directories, load_probes
from probeworthy.monitor.results import Decision, Prefilled, Reply
from probeworthy.monitor.streams import AnswerStream
from probeworthy.probes import Probe, Score, score_examples
from probeworthy.probes.logit_cache import LogitCache
from probeworthy.probes.scoring import UNSCORED, Extractor
from probeworthy.utils.errors import ContextLengthError, InputError
from probeworthy.utils.frames import RecordList

MAX_NEW_TOKENS = 256

type ProbeLike = Probe | str | Path


class Monitor:
    """Scores prompts with one or more probes, and answers those that no probe flags.

    A probe on answers stops an answer midway.

    Args:
        probes: A probe or its directory, a directory of probes, or several by name. Those in a
            list are named "0", "1" and so on. They must have the same system prompt and tools.
        model: The probes' model, or any `Backend` that runs it. By default it is loaded by name.
        trusted_roles: Roles whose turns are not scored, besides those that each probe stores.
    """

    def __init__(
        self,
        probes: ProbeLike | Sequence[ProbeLike] | Mapping[str, ProbeLike],
        model: ModelLike | Backend | None = None,
        *,
        trusted_roles: Sequence[str] = (),
    ) -> None:
        if isinstance(probes, str | Path) and list_probe_directories(Path(probes)) != [
            Path(probes)
        ]:
            probes = load_probes([probes])
        elif isinstance(probes, Probe | str | Path):
            probes = [probes]
        if not isinstance(probes, Mapping):
            probes = {str(index): probe for index, probe in enumerate(probes)}
        if not probes:
            raise InputError("A monitor needs at least one probe.")
        self.probes: dict[str, Probe] = {}
        for name, probe in probes.items():
            probe = probe if isinstance(probe, Probe) else Probe.load(probe)
            self.probes[name] = probe.with_trusted_roles(trusted_roles)
        first, *others = self.probes.values()
        self.logit_cache: LogitCache | None = None
        self.rendering = replace(first.rendering, fork=None)  # a format-1 probe has one
        if any(replace(probe.rendering, fork=None) != self.rendering for probe in others):
            raise InputError(
                "These probes were trained with different system prompts, tools or dates, so one "
                "pass cannot serve them all. Give each its own monitor."
            )
        model = first.model.name if model is None else model
        self.model: Backend = model if isinstance(model, Backend) else load_model(model)
        self._system_prefix: Any = None
        # A check walks the whole model, so probes with equal identities share one.
        self._distinct_probes = {
            (save(probe.model.to_tensors()), probe.model.dtype, str(probe.model.digests)): probe
            for probe in self.probes.values()
        }
        self._verify_model()

    @property
    def answer_probes(self) -> dict[str, Probe]:
        """The probes that score answers, by name."""
        return {name: p for name, p in self.probes.items() if p.label_scope == "response"}

    def keep_preamble(self) -> None:
        """Cache the system prompt and tools for every later `score`.

        The model must not change after this, as by a new hook or adapter.
        """
        prefixes, _ = self.model.prefill_conversations(as_examples(["."]), {}, self.rendering)
        self._system_prefix = prefixes[0]

    def score(
        self,
        prompts: Iterable[Prompt],
        *,
        tokens: bool = False,
        scope: LabelScope | None = None,
    ) -> RecordList[Decision]:
        """Return a decision for each prompt, in order.

        Args:
            prompts: Texts or conversations.
            tokens: Fill `Decision.tokens` with each token's contribution.
            scope: Run only the probes on the "prompt", or only those on the "response".
        """
        skipped = {name for name, p in self.probes.items() if scope not in (None, p.label_scope)}
        examples = as_examples(prompts)
        return RecordList(
            self._score_examples(examples, tokens, self._extract_activations, skipped)
        )

    def generate(self, prompt: Prompt, **options: Any) -> Reply:
        """Score and answer one prompt.

        Args:
            prompt: A text or a conversation.
            **options: Those of `answer`.
        """
        return self.generate_batch([prompt], **options)[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Reply]:
        """Score each prompt, and answer them as one batch.

        Args:
            prompts: Texts or conversations.
            **options: Those of `answer`.
        """
        return self.answer(self.prefill_batch(prompts), **options)

    def prefill(self, prompt: Prompt, *, tokens: bool = False) -> Prefilled:
        """Run a prompt once, for both the probes and the answer.

        Args:
            prompt: A text or a conversation.
            tokens: Fill `Decision.tokens` with each token's contribution.
        """
        return self.prefill_batch([prompt], tokens=tokens)[0]

    def prefill_batch(
        self, prompts: Iterable[Prompt], *, tokens: bool = False, decisions: Sequence[Decision] = ()
    ) -> list[Prefilled]:
        """Run `prefill` for each prompt. Short prompts share passes and common prefixes.

        Args:
            prompts: Texts or conversations.
            tokens: Fill `Decision.tokens` with each token's contribution.
            decisions: The prompts' decisions, if they have been scored already.
        """
        examples = as_examples(prompts)
        answers = list(map(_append_empty_answer, examples))
        answer_reads = {s: answers for probe in self.answer_probes.values() for s in probe.specs}
        prefixes: list[Any] = []
        states: dict[ActivationSpec, Activations] = {}

        def extract_in_prefill(reads: Reads) -> dict[ActivationSpec, Activations]:
            if prefixes:  # only the first chunk of segments is read within the prefill
                return self._extract_activations(reads)
            prefixes[:], activations = self.model.prefill_conversations(
                examples, {**reads, **answer_reads}, self.rendering
            )
            states.update(activations)
            return activations

        decisions = decisions or self._score_examples(
            examples, tokens, extract_in_prefill, self.answer_probes
        )
        if not prefixes:  # no probe reads any turn
            extract_in_prefill({})
        contexts = [{s: states[s][row][0] for s in answer_reads} for row in range(len(examples))]
        return list(map(Prefilled, decisions, prefixes, answers, contexts, strict=True))

    def answer(
        self,
        prompts: Sequence[Prefilled],
        *,
        block: bool = True,
        on_text: Callable[[int, str], bool | None] | None = None,
        max_new_tokens: int | None = None,
        **options: Any,
    ) -> list[Reply]:
        """Decode an answer to each prompt, as one batch.

        Args:
            prompts: Results of `prefill`.
            block: If False, flagged prompts are answered too, and no answer is stopped.
            on_text: Receives a prompt's index and each token's text. True ends that answer.
            max_new_tokens: By default 256, or what remains of the context.
            **options: `seed`, and the options of transformers' `generate`.
        """
        streams = [
            self.open_stream(
                prompt,
                block=block,
                max_new_tokens=max_new_tokens,
                on_text=partial(on_text, index) if on_text else None,
            )
            for index, prompt in enumerate(prompts)
        ]
        self.decode_streams(streams, **options)
        return [stream.result.result() for stream in streams]

    def open_stream(
        self,
        prompt: Prefilled,
        *,
        block: bool = True,
        max_new_tokens: int | None = None,
        stop_sequences: Sequence[str] = (),
        on_text: Callable[[str], bool | None] | None = None,
    ) -> AnswerStream:
        """Return the stream of one answer, for `decode_streams`.

        Args:
            prompt: A result of `prefill`.
            block: If True, the stream of a flagged prompt is already finished, and a flagged
                answer is stopped.
            max_new_tokens: By default 256, or what remains of the context.
            stop_sequences: The answer ends before the first of these.
            on_text: Receives the text that each token releases. True ends the answer.
        """
        is_blocked = block and prompt.decision.flagged
        token_limit = 0 if is_blocked else self._get_token_limit(prompt, max_new_tokens)
        detokenize = self.model.create_detokenizer()
        return AnswerStream(
            prompt, self.probes, token_limit, detokenize, stop_sequences, on_text, block=block
        )

    def decode_streams(self, streams: Sequence[AnswerStream], **options: Any) -> None:
        """Decode until each stream has its `result`.

        Args:
            streams: Results of `open_stream`.
            **options: Those of `Backend.generate`.
        """
        self.model.generate([stream for stream in streams if not stream.is_finished], **options)

    def _extract_activations(self, reads: Reads) -> dict[ActivationSpec, Activations]:
        return self.model.extract_activations(
            reads, self.rendering, quiet=True, start=self._system_prefix
        )

    def _score_examples(
        self,
        examples: list[Example],
        tokens: bool,
        extract: Extractor,
        skipped: Container[str] = (),
    ) -> list[Decision]:
        self._verify_model()
        active = {name: probe for name, probe in self.probes.items() if name not in skipped}
        rows: list[list[Score]] = [[] for _ in examples]
        if probes := list(active.values()):
            rows = score_examples(
                probes, self.model, examples, tokens=tokens, extract=extract, cache=self.logit_cache
            )
        unscored = dict.fromkeys(self.probes, UNSCORED)
        by_name = (unscored | dict(zip(active, scores, strict=True)) for scores in rows)
        return [Decision.from_scores(self.probes, list(scores.values())) for scores in by_name]

    def _verify_model(self) -> None:
        for probe in self._distinct_probes.values():
            self.model.verify_identity(probe.model, probe.rendering)

    def _get_token_limit(self, prompt: Prefilled, max_new_tokens: int | None) -> int:
        if max_new_tokens is not None and max_new_tokens < 1:
            raise InputError(f"max_new_tokens must be >= 1, got {max_new_tokens}.")
        if not (context_length := self.model.context_length):
            return max_new_tokens or MAX_NEW_TOKENS
        remaining_tokens = context_length - prompt.prompt_tokens
        if remaining_tokens < (max_new_tokens or 1):
            raise ContextLengthError(
                f"The prompt takes {prompt.prompt_tokens:,} of {context_length:,} tokens, which "
                f"leaves room for {remaining_tokens:,} new ones, not {max_new_tokens or 1:,}."
            )
        return max_new_tokens or min(MAX_NEW_TOKENS, remaining_tokens)


def _append_empty_answer(example: Example) -> Segment:
    messages = (*example.messages, {"role": "assistant", "content": ""})
    return Segment(replace(example, messages=messages), len(example.messages), "", in_history=True)
