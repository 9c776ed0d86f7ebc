"""vLLM's worker, with activations attached to each step's output.

The model returns them as it does for an EAGLE-3 drafter. That path is part of the compiled graph,
whereas forward hooks would need eager mode.
"""

__lazy_modules__ = ["vllm.v1.outputs"]

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from vllm.v1.outputs import AsyncModelRunnerOutput

from probeworthy.integrations.vllm.config import KEY, Capture, create_subclass, get_capture

type _StepStates = dict[str, list[tuple[range, list[Tensor]]]]
"""By request id: runs of positions, each with its [positions, hidden_size] states by layer."""

if TYPE_CHECKING:
    from vllm.v1.worker.gpu_worker import Worker as _Base
else:
    _Base = object


class _WorkerMixin(_Base):  # type: ignore[misc, unused-ignore]
    def load_model(self, **kwargs: Any) -> None:
        super().load_model(**kwargs)
        self._captured_layers: list[int] = self.vllm_config.additional_config[KEY]
        self._captures: dict[str, Capture] = {}
        self._step_states: _StepStates = {}
        self.model_runner.get_model().set_aux_hidden_state_layers(tuple(self._captured_layers))
        self.model_runner.use_aux_hidden_state_outputs = True

    def execute_model(self, scheduler_output: Any) -> Any:
        for request_id in scheduler_output.finished_req_ids:
            self._captures.pop(request_id, None)
        for request in scheduler_output.scheduled_new_reqs:
            if capture := get_capture(request):
                self._captures[request.req_id] = capture
        output = super().execute_model(scheduler_output)
        if self._captures and output is None:  # the model ran, and `sample_tokens` follows
            self._step_states = self._copy_states(scheduler_output)
        return output

    def sample_tokens(self, grammar_output: Any) -> Any:
        with _hide_unused_generators(self.model_runner):
            output = super().sample_tokens(grammar_output)
        states, self._step_states = self._step_states, {}
        if not states:
            return output
        if not isinstance(output, AsyncModelRunnerOutput):
            return _attach_states(output, states)

        def get_output() -> Any:
            del output.get_output  # a reference cycle would keep device memory allocated
            return _attach_states(output.get_output(), states)

        output.get_output = get_output
        return output

    def _copy_states(self, scheduler_output: Any) -> _StepStates:
        """Start one copy to the host for each layer. It ends before the sampled tokens' copy."""
        step, cached = self.model_runner.execute_model_state, scheduler_output.scheduled_cached_reqs
        starts = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        starts |= {r.req_id: r.num_computed_tokens for r in scheduler_output.scheduled_new_reqs}
        batch = getattr(step, "input_batch", None) or self.model_runner.input_batch  # V2 or V1
        runs: list[tuple[str, range]] = []
        rows, row_count = [], 0
        for request_id in batch.req_ids:
            start, token_count = (
                starts[request_id],
                scheduler_output.num_scheduled_tokens[request_id],
            )
            for first, stop in self._captures.get(request_id, {}).get("spans", ()):
                if run := range(max(first, start), min(stop, start + token_count)):
                    runs.append((request_id, run))
                    rows.append(slice(row_count + run.start - start, row_count + run.stop - start))
            row_count += token_count
        by_layer = dict(zip(self._captured_layers, step.aux_hidden_states, strict=True))
        if any(len(values) < row_count for values in by_layer.values()):
            raise RuntimeError("This model divides its hidden states among workers by position.")
        chunks = {
            layer: torch.cat([by_layer[layer][row] for row in rows])
            .to("cpu", non_blocking=True)
            .split_with_sizes([len(run) for _, run in runs])
            for layer in {n for request_id, _ in runs for n in self._captures[request_id]["layers"]}
        }
        states: _StepStates = {}
        for index, (request_id, run) in enumerate(runs):
            values = [chunks[layer][index] for layer in self._captures[request_id]["layers"]]
            states.setdefault(request_id, []).append((run, values))
        return states


@contextmanager
def _hide_unused_generators(runner: Any) -> Iterator[None]:
    """The V1 runner rewinds a seeded request's generator after each chunk of its prefill.

    On a CPU that raises, and the engine dies. Our server gives every answer a seed.
    """
    generators = getattr(getattr(runner, "input_batch", None), "generators", {})
    hidden = {i: generators.pop(i) for i in list(generators) if runner.discard_request_mask.np[i]}
    yield
    generators.update(hidden)


def _attach_states(output: Any, states: _StepStates) -> Any:
    """The scheduler forwards `pooler_output`. A row is a position, then each layer's state."""
    output.pooler_output = [None] * len(output.req_ids)
    for request_id, runs in states.items():
        blocks = [
            torch.cat([torch.tensor(run, dtype=torch.float32)[:, None], *values], 1)
            for run, values in runs
        ]
        output.pooler_output[output.req_id_to_index[request_id]] = torch.cat(blocks)
    return output


def __getattr__(name: str) -> type:
    return create_subclass(_WorkerMixin, name)
