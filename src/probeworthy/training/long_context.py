"""Variants that place rows after benign distractor text, for training a sliding-window head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from probeworthy.data import Example, as_examples, load_distractors
from probeworthy.data.segments import Segment
from probeworthy.model import ActivationSpec, Request
from probeworthy.stats import Integers
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import PackagedRows, PerturbedRows, Variant

_DOCUMENT_COUNT = 4
_MAX_DOCUMENT_BYTES = 8000
_MARGIN_TOKENS = 16


@dataclass(frozen=True)
class DistractorDocuments(PackagedRows):
    """A few benign documents. Rows branch off them, so each is computed once in a job."""

    name: str = "distractors"
    examples: Sequence[Example] = ()

    def get_source_examples(self, task: TrainingTask) -> Sequence[Example]:
        return as_examples(_build_documents(task))


@dataclass(frozen=True)
class RowsInContext(Variant):
    """Each segment's own tokens, after a random prefix of a distractor document.

    Args:
        with_typos: Give about half of the rows typos too.
    """

    with_typos: bool

    def select_rows(self, task: TrainingTask) -> Integers:
        return PerturbedRows("noise", sampled=True).select_rows(task)

    def transform(
        self, task: TrainingTask, examples: Sequence[Example], specs: Sequence[ActivationSpec]
    ) -> Sequence[Example]:
        if not self.with_typos:
            return examples
        perturbed = PerturbedRows("noise", seed_offset=3).transform(task, examples, specs)
        return [Random(ascii(p[0].text)).choice(p) for p in zip(examples, perturbed, strict=True)]

    def build_requests(
        self, task: TrainingTask, segments: Sequence[Segment], spec: ActivationSpec
    ) -> list[Request]:
        documents, max_bytes = _build_documents(task), _get_max_bytes(task)

        def insert_prefix(segment: Segment) -> Segment:
            generator = Random(f"{task.seed} {segment.text!a}")
            size = generator.randint(0, max(max_bytes - len(segment.text.encode()), 0))
            prefix = _truncate_words(generator.choice(documents), size)
            return replace(segment, text=f"{prefix}\n\n{segment.text}".lstrip(), in_history=False)

        requests = super().build_requests(task, list(map(insert_prefix, segments)), spec)
        encoded = task.model.vocabulary.encode(segment.text for segment in segments)
        own_requests = []
        for request, tokens in zip(requests, encoded, strict=True):
            # Text in the middle of a document has no end-of-turn token.
            stop = len(request.positions) - (request.tokens[-1] not in tokens[-1:])
            positions = request.positions[: max(stop, 1)][-max(len(tokens), 1) :]
            own = Request(request.tokens, positions, request.name)
            own_requests.append(own.with_sites((spec.engine_site,)))
        return own_requests


def _get_max_bytes(task: TrainingTask) -> int:
    free_tokens = task.model.count_free_tokens(ActivationSpec(0), task.rendering)
    limits = (task.segmentation.window_bytes, free_tokens and free_tokens - _MARGIN_TOKENS)
    return min([_MAX_DOCUMENT_BYTES, *filter(None, limits)])


def _build_documents(task: TrainingTask) -> list[str]:
    passages, generator = load_distractors("training"), Random(task.seed)
    texts = ("\n\n".join(generator.sample(passages, len(passages))) for _ in range(_DOCUMENT_COUNT))
    max_bytes = _get_max_bytes(task)
    return [_truncate_words(text, max_bytes) or "." for text in texts]


def _truncate_words(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore").rpartition(" ")[0]
