"""What a forked probe adds to a prefill: Table 12 of "Latent Undertow", on this hardware.

Each side takes text and ends with the next token's logits. The reference is plain transformers.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel
from scipy.stats import bootstrap
from torch import Tensor

from probeworthy.data import Message, load_data
from probeworthy.model import Model, compute_relative_error
from probeworthy.model.reference import run_reference_prefill, tokenize_reference
from probeworthy.monitor import Monitor
from probeworthy.stats import Floats
from probeworthy.training.train import train
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar
from probeworthy.utils.versions import get_versions

type Conversation = list[Message]

_STRIDE = 37


class Timing(BaseModel):
    """Medians over pairs of runs. `added` is a fraction of the plain time."""

    pairs: int
    plain_ms: float
    added_ms: float
    added: float
    interval: tuple[float, float] | None
    of_separate_pass: float | None
    """The added time over that of scoring the prompt apart. Only at a batch of one."""


class Overhead(BaseModel):
    format: Literal[1] = 1
    study: Literal["overhead"] = "overhead"
    model: str
    timings: dict[int, dict[int, Timing]]
    """By tokens in the prompt, and then by batch size."""
    versions: dict[str, str]


def measure_overhead(
    model: Model,
    *,
    lengths: Sequence[int],
    batches: Sequence[int],
    prompts: int,
    layer: int | None = None,
) -> Overhead:
    """Time about `prompts` prompts for each length and batch size."""
    if not model.tokenizer.chat_template or min(*lengths, *batches, prompts) < 1:
        raise InputError("Timing needs a model with a chat template, and sizes above zero.")
    examples = load_data()
    monitor = Monitor(train(examples[::10], model, head="linear+fork", layer=layer), model)
    (prose,) = model.vocabulary.encode([" ".join(row.text for row in examples)])
    timings: dict[int, dict[int, Timing]] = {}
    with create_progress_bar("Timing", sum(lengths) * len(batches)) as bar:
        for length in lengths:
            conversations = _create_conversations(model, prose, length, max(batches))
            actual, expected = (
                _run_monitored_prefill(monitor, conversations[:2]),
                run_reference_prefill(model, conversations[:2])[:, 0],
            )
            if compute_relative_error(actual, expected).max() > 0.05:
                raise RuntimeError(
                    "The two sides gave different logits, so they cannot be compared."
                )
            for batch in batches:
                jobs = [
                    partial(run_reference_prefill, model, conversations[:batch]),
                    partial(_run_monitored_prefill, monitor, conversations[:batch]),
                ]
                separate = [partial(monitor.score, conversations[:1])] * (batch == 1)
                seconds = _time_interleaved([*jobs, *separate], max(prompts // batch, 1))
                timings.setdefault(length, {})[batch] = _summarize_timings(*seconds)
                bar.update(length)
    return Overhead(model=repr(model), timings=timings, versions=get_versions())


def _time_interleaved(jobs: Sequence[Callable[[], object]], repeats: int) -> Floats:
    """Return [jobs, repeats] seconds. The order of the jobs rotates, so that drift cancels."""
    actual = np.empty((len(jobs), repeats))
    for repeat in range(repeats):
        for index in np.roll(range(len(jobs)), repeat):
            started = time.perf_counter()
            jobs[index]()
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            actual[index, repeat] = time.perf_counter() - started
    return actual


def _summarize_timings(
    reference: Floats, monitored: Floats, separate: Floats | None = None
) -> Timing:
    added, interval = monitored - reference, None
    if len(reference) >= 8:
        result = bootstrap([added / reference], np.median, method="percentile", rng=0)
        interval = tuple(result.confidence_interval)
    return Timing(
        pairs=len(reference),
        plain_ms=1000 * np.median(reference),
        added_ms=1000 * np.median(added),
        added=np.median(added / reference),
        interval=interval,
        of_separate_pass=None if separate is None else np.median(added / separate),
    )


def _run_monitored_prefill(monitor: Monitor, conversations: list[Conversation]) -> Tensor:
    return torch.stack([prefill.prefix.logits for prefill in monitor.prefill_batch(conversations)])


def _create_conversations(
    model: Model, prose: Sequence[int], length: int, count: int
) -> list[Conversation]:
    """Single user turns that all take the same number of tokens, about `length`, with the template.

    They differ, since the monitor would run copies of one prompt only once.
    """
    template = tokenize_reference(model, [[{"role": "user", "content": ""}]]).input_ids.numel()
    size = max(length - template, 1)
    by_length: defaultdict[int, list[Conversation]] = defaultdict(list)
    for first in cycle(range(0, max(len(prose) - size, 1), _STRIDE)):
        turns = [{"role": "user", "content": model.vocabulary.decode([prose[first:][:size]])[0]}]
        same_length = by_length[tokenize_reference(model, [turns]).input_ids.numel()]
        same_length.append(turns)
        if len(same_length) == count:
            break
    return same_length
