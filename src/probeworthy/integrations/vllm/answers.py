"""vLLM's `RequestOutput`s for a guarded chat, which vLLM's own handler then formats."""

__lazy_modules__ = ["vllm", "vllm.sampling_params"]

from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from vllm import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind

from probeworthy.integrations.vllm.reader import StateReader
from probeworthy.monitor import AnswerStream, Decision, Prefilled
from probeworthy.probes import Probe


class _EmptyText(str):
    """vLLM's handler skips a stream's first output if its text is false, even a final output."""

    def __bool__(self) -> bool:
        return True


async def block_answer(prompt: Any, params: Any) -> AsyncGenerator[Any]:
    """Yield the one output that ends each of the request's answers with "content_filter"."""
    completions = [
        CompletionOutput(index, _EmptyText(), [], None, [], finish_reason="content_filter")
        for index in range(params.n)
    ]
    yield RequestOutput("", None, prompt["prompt_token_ids"], None, completions, finished=True)


async def watch_answer(
    reader: StateReader,
    probes: Mapping[str, Probe],
    prefilled: Prefilled,
    prompt: Any,
    params: Any,
    options: dict[str, Any],
    *,
    block: bool,
    on_decision: Callable[[Decision], object],
) -> AsyncGenerator[Any]:
    """Yield each output once `probes` have passed all of its tokens, and stop a flagged answer."""
    released_count = 0

    def count_tokens(text: str) -> None:
        nonlocal released_count
        released_count += len(text)

    # vLLM detokenizes, so the stream's text only counts tokens: one character for each.
    stream = AnswerStream(
        prefilled, probes, params.max_tokens, lambda _: ".", (), count_tokens, block=block
    )
    held: deque[Any] = deque()
    async with aclosing(reader.decode_answer(stream, prompt, params, **options)) as outputs:
        async for output in outputs:
            held.append(output)
            reply = stream.result.result() if stream.is_finished else None
            is_blocked = reply and reply.finish_reason == "content_filter"
            if reply:
                on_decision(reply.decision)
            while held and len(held[0].outputs[0].token_ids) <= released_count:
                if is_blocked and held[0].finished:
                    break
                released_count -= len(held[0].outputs[0].token_ids)
                yield held.popleft()
    if is_blocked:
        async for output in block_answer(prompt, params):
            yield output


async def merge_outputs(outputs: AsyncGenerator[Any], params: Any) -> AsyncGenerator[Any]:
    """Pass on `outputs`, which are deltas, or yield their sum if the request is not streamed."""
    merged: Any = None
    async with aclosing(outputs):
        async for output in outputs:
            if params.output_kind == RequestOutputKind.DELTA:
                yield output
            elif merged:
                merged.add(output, aggregate=True)
            else:
                merged = output
    if merged:
        yield merged
