"""Scoring any number of rows: in chunks, after a cost estimate, and resuming after a kill."""

import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

import xxhash
from pydantic import TypeAdapter
from safetensors.torch import save

from probeworthy.data import Example
from probeworthy.data.segments import list_segments
from probeworthy.model import (
    Checkpoints,
    Model,
    Request,
    chunk_examples,
    count_computed_tokens,
    load_or_compute,
    measure_seconds_per_token,
    render_segments,
)
from probeworthy.model.identity import compute_reference_activations
from probeworthy.probes.classifier import Detector
from probeworthy.probes.scoring import Score, score_examples
from probeworthy.utils.progress import create_progress_bar

_CHUNK_CHARACTERS = 2**15
_SCORES = TypeAdapter(list[list[Score]])

type Rows = Sequence[Example]


def score_in_chunks(
    detectors: Sequence[Detector], model: Model, rows: Rows, expand: Callable[[Rows], Rows] = list
) -> Iterator[tuple[slice, list[list[Score]]]]:
    """Yield each chunk's slice of `rows`, and each detector's score for `expand(rows[slice])`."""
    chunks = chunk_examples(rows, detectors[0].rendering, _CHUNK_CHARACTERS)
    if len(chunks) < 2:
        yield from ((c, score_examples(detectors, model, expand(rows[c]))) for c in chunks)
        return
    _report_cost(detectors, model, [rows[chunk] for chunk in chunks], expand)
    checkpoints, settings = Checkpoints(model, "scores"), _describe_detectors(detectors, model)
    with create_progress_bar("Scoring", len(chunks)) as bar:
        for chunk in chunks:
            examples = expand(rows[chunk])
            path = checkpoints.get_path(settings, [example.messages for example in examples])
            compute = partial(score_examples, detectors, model, examples)
            yield chunk, load_or_compute(path, _SCORES, compute)
            bar.update()
    checkpoints.delete_all()


def _describe_detectors(detectors: Sequence[Detector], model: Model) -> object:
    """Return a checkpoint key. Hooks change no weight, so it includes reference activations."""
    layer = max(spec.layer for detector in detectors for spec in detector.specs)
    reference = {"reference": compute_reference_activations(model, [layer])[layer]}
    return [
        (
            detector.specs,
            detector.threshold,
            detector.rendering,
            xxhash.xxh3_128_hexdigest(save(detector.head.state_dict() | reference)),
        )
        for detector in detectors
    ]


def _report_cost(
    detectors: Sequence[Detector], model: Model, chunks: list[Rows], expand: Callable[[Rows], Rows]
) -> None:
    """Print a time estimate. This renders every row, so an unreadable one fails before any work."""
    specs = list(dict.fromkeys(spec for detector in detectors for spec in detector.specs))
    rendering = detectors[0].rendering

    def build_requests(rows: Rows) -> list[Request]:
        requests = []
        for spec in specs:
            segments = [
                segment
                for row in rows
                for segment in list_segments(row, spec.segmentation, rendering.system)
            ]
            requests += render_segments(model.chat, segments, spec, rendering)
        model.check(requests, [spec.layer for spec in specs])
        return requests

    def count_tokens(requests: list[Request]) -> int:
        return int(count_computed_tokens(model, requests)[1].sum())

    counts = []
    with create_progress_bar("Checking", len(chunks)) as bar:
        for rows in chunks:
            counts.append(count_tokens(build_requests(rows)))
            bar.update()
    if not counts[0]:
        return
    # `expand` is assumed to multiply every chunk's tokens as it does the first's.
    sample = build_requests(expand(chunks[0]))
    token_count = round(sum(counts) * count_tokens(sample) / counts[0])
    sites = list({spec.engine_site for spec in specs})
    seconds = round(token_count * measure_seconds_per_token(model, sample, sites))
    print(
        f"Scoring about {token_count:,} tokens will store no activations and take about "
        f"{timedelta(seconds=seconds)}, less whatever an interrupted run has scored.",
        file=sys.stderr,
    )
