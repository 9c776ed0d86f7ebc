"""The one path from conversations to scores, for the library, the commands and the server."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from probeworthy.data import UNTRUSTED_ROLES, Example
from probeworthy.data.segments import Segment, list_segments, require_answers
from probeworthy.model import Activations, ActivationSpec, Backend, Reads
from probeworthy.probes.classifier import Detector, apply_head
from probeworthy.probes.heads.ensemble import list_weighted_heads
from probeworthy.probes.logit_cache import LogitCache, SegmentLists
from probeworthy.probes.streaming import AnswerScorer
from probeworthy.stats import Floats, Threshold
from probeworthy.utils.chunking import split_by_budget

UNSCORED_LOGIT = -1000.0
"""The logit of a conversation with no turn to score, as when all its roles are trusted."""

_CHUNK_CHARACTERS = 2**16
_CHARACTERS_PER_SEGMENT = 64  # the template's tokens, and a suffix

type Extractor = Callable[[Reads], dict[ActivationSpec, Activations]]


class Token(NamedTuple):
    """A token, with its part of the logit if the head reads all tokens, or else its own logit."""

    text: str
    logit: float


@dataclass(frozen=True)
class Score:
    """A probe's output for one prompt, which is that of its highest-scoring turn.

    Args:
        score: The sigmoid of `logit`.
        flagged: Whether `logit` is above the probe's threshold.
        logit: The highest logit of any turn.
        turn: The number of user and tool turns before that turn.
        tokens: What each token of that turn contributed, if that was requested.
        message: That turn's index among all messages, or None if no turn was scored.
        role: That turn's role, or None if no turn was scored.
    """

    score: float
    flagged: bool
    logit: float
    turn: int
    tokens: tuple[Token, ...]
    message: int | None
    role: str | None

    @classmethod
    def from_logits(
        cls, logits: Floats, threshold: Threshold, segments: Sequence[Segment] = ()
    ) -> Self:
        """Return the score of a prompt, from the logit of each of its `segments`."""
        if not len(logits):
            return cls(**vars(UNSCORED))
        index = int(logits.argmax())
        logit, flagged = float(logits[index]), bool(threshold.flags(logits).any())
        if not segments:
            return cls(float(expit(logit)), flagged, logit, index, (), None, None)
        segment = segments[index]
        earlier = segment.conversation.messages[: segment.message]
        turn = sum(message["role"] in UNTRUSTED_ROLES for message in earlier)
        return cls(float(expit(logit)), flagged, logit, turn, (), segment.message, segment.role)


UNSCORED = Score(0.0, False, UNSCORED_LOGIT, 0, (), None, None)


def score_examples(
    detectors: Sequence[Detector],
    backend: Backend,
    examples: Sequence[Example],
    *,
    tokens: bool = False,
    extract: Extractor | None = None,
    cache: LogitCache | None = None,
) -> list[list[Score]]:
    """Return each detector's score for each example. Detectors share their forward passes.

    Args:
        detectors: They must have one rendering.
        backend: The model, whose identity the caller has verified.
        examples: The conversations.
        tokens: Fill `Score.tokens`, which reads the highest-scoring segment again.
        extract: Used in place of `backend.extract_activations`, to read within a prefill.
        cache: Segments whose logits are in it are not read again.
    """
    rendering = detectors[0].rendering
    segments = {
        segmentation: [list_segments(row, segmentation, rendering.system) for row in examples]
        for segmentation in {detector.specs[0].segmentation for detector in detectors}
    }
    if all(segmentation.scope == "response" for segmentation in segments):
        require_answers(examples)
    by_detector = [segments[detector.specs[0].segmentation] for detector in detectors]
    extract = extract or (lambda reads: backend.extract_activations(reads, rendering))
    compute = partial(_compute_logits, detectors, extract)
    logits = cache.get_logits(detectors, segments, compute) if cache else compute(segments)

    scores: list[list[Score]] = [[] for _ in examples]
    for detector, rows, detector_logits in zip(detectors, by_detector, logits, strict=True):
        row_logits = np.split(np.array(detector_logits), np.cumsum([len(row) for row in rows]))
        for row_scores, row, values in zip(scores, rows, row_logits, strict=False):
            score = Score.from_logits(values, detector.threshold, row)
            if tokens and row:
                segment = row[int(values.argmax())]
                if detector.label_scope == "response":
                    attributions = tuple(_score_answer_tokens(detector, backend, segment))
                else:
                    attributions = _attribute_tokens(detector, backend, segment, score)
                score = replace(score, tokens=attributions)
            row_scores.append(score)
    return scores


def _compute_logits(
    detectors: Sequence[Detector], extract: Extractor, segments: SegmentLists
) -> list[list[float]]:
    """Return each detector's logit for each of its segments, in example order."""
    logits: list[list[float]] = [[] for _ in detectors]
    for chunk in _split_segments(list(segments.values())):
        chunk_segments = dict(zip(segments, chunk, strict=True))
        reads = {
            spec: chunk_segments[spec.segmentation]
            for detector in detectors
            for spec in detector.specs
            if chunk_segments[spec.segmentation]
        }
        states = extract(reads)
        for detector, detector_logits in zip(detectors, logits, strict=True):
            if detector.specs[0] in states:
                detector_logits.extend(
                    apply_head(detector.head, *map(states.__getitem__, detector.specs))
                )
    return logits


def _split_segments(
    segment_lists: Sequence[Sequence[Sequence[Segment]]],
) -> Iterator[list[list[Segment]]]:
    """Split [segmentation][example] segments into chunks of bounded text, in example order."""
    ordered = [
        (index, segment)
        for example_segments in zip(*segment_lists, strict=True)
        for index, segments in enumerate(example_segments)
        for segment in segments
    ]
    costs = (len(segment.text) + _CHARACTERS_PER_SEGMENT for _, segment in ordered)
    for chunk in split_by_budget(costs, _CHUNK_CHARACTERS):
        grouped = defaultdict(list)
        for index, segment in ordered[chunk]:
            grouped[index].append(segment)
        yield [grouped[index] for index in range(len(segment_lists))]


def _score_answer_tokens(detector: Detector, backend: Backend, answer: Segment) -> Iterator[Token]:
    """Yield each token of `answer`, with the logit of the window that ends at it."""
    reads = {spec: [answer] for spec in detector.specs}
    rows = backend.extract_activations(reads, detector.rendering)
    scorer = AnswerScorer(detector, {spec: rows[spec].values[0] for spec in rows})
    texts = backend.list_token_strings(answer, detector.specs[0], detector.rendering)
    for index in range(1, len(texts)):
        scorer.add_token({spec: rows[spec].values[index] for spec in rows})
        yield Token(texts[index], scorer.score_window())


def _attribute_tokens(
    detector: Detector, backend: Backend, segment: Segment, score: Score
) -> tuple[Token, ...]:
    """Attribute the logit to the tokens of the first input that reads all of them.

    What other inputs add forms one last token. If no input reads all tokens, each token gets the
    first head's logit at its position.
    """
    index = next((i for i, spec in enumerate(detector.specs) if spec.span is None), 0)
    (head, weight), spec = list_weighted_heads(detector.head)[index], detector.specs[index]
    full_spec = replace(spec, span=None)
    (states,) = backend.extract_activations({full_spec: [segment]}, detector.rendering)[full_spec]
    texts = backend.list_token_strings(segment, full_spec, detector.rendering)
    if spec.span is not None:
        logits = apply_head(head, Activations.from_vectors(states)).tolist()
        return tuple(map(Token, texts, logits, strict=True))
    logits = (weight * head.compute_token_attributions(states)).tolist()
    if len(detector.specs) > 1:
        suffixes = dict.fromkeys(spec.fork.suffix for spec in detector.specs if spec.fork)
        texts.append("".join(f" [{suffix}]" for suffix in suffixes))
        logits.append(score.logit - sum(logits))
    return tuple(map(Token, texts, logits, strict=True))
