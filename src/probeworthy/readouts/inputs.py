"""The inputs of a readout, each of which is a request for one site, and reading their states."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from probeworthy.data import Prompt
from probeworthy.model import (
    FINAL,
    ActivationSpec,
    CachedPrefix,
    Edit,
    Model,
    Request,
    Site,
    Tokens,
)


def stream_inputs(
    model: Model,
    groups: Sequence[Sequence[Request]],
    *,
    edits: Sequence[Edit] = (),
    start: CachedPrefix | None = None,
) -> Iterator[tuple[int, list[Tensor]]]:
    """Yield each group's index and the states of its inputs, on the CPU, in any order.

    All groups run as one prefix tree. States are float32, except those at `FINAL`, which the
    model's own head takes.
    """
    locations = [(row, column) for row, group in enumerate(groups) for column in range(len(group))]
    requests = [request for group in groups for request in group]
    pending: defaultdict[int, dict[int, Tensor]] = defaultdict(dict)
    for index, states in model.engine.stream(requests, (), edits=edits, start=start, host=True):
        row, column = locations[index]
        (values,) = model.validate_states(requests[index], states).values()
        pending[row][column] = values if FINAL in states else values.float()
        if len(pending[row]) == len(groups[row]):
            complete = pending.pop(row)
            yield row, [complete[column] for column in range(len(complete))]


def wrap_text(spec: ActivationSpec, text: str) -> Prompt:
    """Return `text` as a user turn or, if `spec` reads answers, as the answer to a fixed prompt."""
    if spec.segmentation.scope != "response" or not isinstance(text, str):
        return text
    return [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": text}]


def build_raw_inputs(
    model: Model, texts: Sequence[str], site: Site, span: int | None, prefix: Tokens
) -> list[list[Request]]:
    """Return one input for each text: its last `span` tokens, or all, after `prefix`."""
    requests = (
        Request(
            prefix + tokens, range(len(prefix), len(prefix + tokens)), f"The text {text[:40]!r}"
        )
        for text, tokens in zip(texts, model.vocabulary.encode(texts), strict=True)
    )
    return [[request.last(span).with_sites((site,))] for request in requests]


def read_plain(
    model: Model,
    texts: Sequence[str],
    site: Site,
    *,
    last: int | None = 1,
    edits: Sequence[Edit] = (),
) -> Iterator[tuple[int, Tensor]]:
    """Yield each text's index and states, in any order, without the chat template.

    Args:
        model: The model to run.
        texts: Raw texts, each of which follows the BOS token if the tokenizer has one.
        site: The site to read.
        last: How many of a text's last tokens to read, or None for all.
        edits: Interventions that apply during the forward pass.
    """
    inputs = build_raw_inputs(model, texts, site, last, model.vocabulary.bos)
    return ((index, states) for index, (states,) in stream_inputs(model, inputs, edits=edits))


def last_states(
    model: Model, texts: Sequence[str], site: Site, edits: Sequence[Edit] = ()
) -> Tensor:
    """Return the [texts, hidden_size] states of each text's last token, without the chat template.

    Args:
        model: The model to run.
        texts: Raw texts, each of which follows the BOS token if the tokenizer has one.
        site: The site to read.
        edits: Interventions that apply during the forward pass.
    """
    states = dict(read_plain(model, texts, site, edits=edits))
    return torch.cat([states[index] for index in range(len(texts))])
