"""One hooked forward pass through the model's own modules. Nothing else hooks the model."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import Cache, PreTrainedModel
from transformers.utils.generic import ModelOutput

from probeworthy.model.engine.hooks import (
    Transform,
    register_input_hook,
    register_output_hook,
    restrict_to_rows,
    truncate_inputs,
)
from probeworthy.model.engine.norms import fuse_norms
from probeworthy.model.engine.products import find_large_linears, use_numpy_products
from probeworthy.model.engine.request import Indices
from probeworthy.model.engine.scope import Scope, run_isolated
from probeworthy.model.engine.sites import (
    FINAL,
    LOGITS,
    Edit,
    Site,
    States,
    find_blocks,
    find_neurons,
)
from probeworthy.model.engine.transfers import to_device
from probeworthy.utils.errors import InputError
from probeworthy.utils.preemption import yield_callback, yield_control

_NO_ROWS = np.empty(0, np.int64)
_LONG_PASS_TOKENS = 128  # a longer pass can be preempted before each large product of a block


class _EarlyExit(Exception):
    """Unwinds the model's forward pass once the last requested site has been read."""


class Forward:
    """Runs a Hugging Face causal language model up to the deepest requested site."""

    def __init__(self, module: PreTrainedModel) -> None:
        self.module = module
        self.config = module.config.get_text_config(decoder=True)
        self.blocks = find_blocks(module)
        self.fill_value: float | None = None
        """Replaces the last MLP's output at tokens that are not read. None computes it."""
        self.uses_varlen = False
        """Whether tree attention may use the variable-length FlashAttention kernel."""
        self._large_linears = find_large_linears(self.blocks)
        self.fused_norms: list[nn.Module] = []
        """The norms that run as one kernel."""
        parameters = inspect.signature(module.forward).parameters
        self._cache_keyword = next(
            (name for name in ("cache", "cache_params") if name in parameters), "past_key_values"
        )

    def __call__(
        self,
        tokens: Tensor,
        positions: Tensor,
        rows: dict[Site, Indices],
        *,
        edits: Sequence[Edit] = (),
        cache: Cache | None = None,
        logit_rows: Indices | None = None,
        mode: TorchFunctionMode | None = None,
        grad: bool = False,
        **inputs: Any,
    ) -> States:
        """Read each site at its `rows` of the flattened [batch, length] `tokens`.

        With `logit_rows`, the result also holds their logits, and the tokens after the last of
        them are dropped after the deepest site. `mode` is active during the pass.
        """
        states: States = {}
        token_count = tokens.numel()
        if logit_rows is not None:
            rows = rows | {LOGITS: logit_rows}
        if cache is not None:
            inputs[self._cache_keyword] = cache

        def read(site: Site, values: Tensor) -> Tensor:
            states[site] = _flatten(values, token_count)[to_device(rows[site], values.device)]
            if len(states) == len(rows):
                raise _EarlyExit
            return values

        def select_logit_rows(hidden: Tensor) -> Tensor:
            flat = _flatten(hidden, token_count) if logit_rows is None else hidden[0]
            return flat[to_device(rows.get(LOGITS, _NO_ROWS), hidden.device)][None]

        def run(scope: Scope) -> None:
            if yield_callback.get():
                linears = self._large_linears if token_count > _LONG_PASS_TOKENS else ()
                for child in (*self.blocks, *linears):
                    register_input_hook(scope, child, _yield_before_module)
            self._register_edits(scope, edits, positions.flatten)
            for site in rows.keys() - {LOGITS}:
                self._register_hook(scope, site, partial(read, site))
            if logit_rows is not None and (length := int(logit_rows.max()) + 1) < token_count:
                for block in list(self.blocks)[max(site.layer for site in rows) + 1 :]:
                    truncate_inputs(scope, block, token_count, length)
            self._skip_unused_mlp_rows(scope, rows, token_count, edits)
            register_input_hook(scope, self.module.get_output_embeddings(), select_logit_rows)
            fuse_norms(scope, self.fused_norms)
            use_numpy_products(scope, self._large_linears)
            if mode:
                scope.enter_mode(mode)
            with suppress(_EarlyExit):
                output = self.module(input_ids=tokens, use_cache=cache is not None, **inputs)
                states[LOGITS] = output.logits[0]

        run_isolated(self.module, run, grad=grad)
        return {site: states[site] for site in rows}

    def compute_logits(self, final: Tensor) -> Tensor:
        """Return the logits of [n, d] `FINAL` states, with any scaling or capping after the head.

        The states replace the head's input in a pass over one token.
        """
        token = torch.zeros(1, 1, dtype=torch.long, device=self.module.device)

        def run(scope: Scope) -> Tensor:
            register_input_hook(scope, self.module.get_output_embeddings(), lambda _: final[None])
            return cast(Tensor, self.module(input_ids=token, use_cache=False).logits[0])

        return run_isolated(self.module, run, grad=torch.is_grad_enabled())

    def generate(
        self,
        tokens: Tensor,
        mask: Tensor,
        cache: Cache,
        logits: Tensor,
        edits: Sequence[Edit],
        **options: Any,
    ) -> Tensor:
        """Run transformers' `generate` after [batch, length] `tokens` that are already prefilled.

        It runs on a shallow copy of the model, whose first call returns `logits` and `cache`.
        """
        positions: Tensor | None = None

        def run_step(inputs: dict[str, Any], scope: Scope) -> Any:
            self._register_edits(scope, edits, lambda: cast(Tensor, positions))
            return self.module(**inputs)

        @wraps(self.module.forward)
        def forward(**inputs: Any) -> Any:
            nonlocal positions
            if positions is not None:
                positions = positions + 1
                return run_isolated(self.module, partial(run_step, inputs))
            beam_count = len(inputs["input_ids"]) // len(tokens)
            rows = torch.arange(len(tokens), device=tokens.device).repeat_interleave(beam_count)
            if beam_count > 1:
                cache.reorder_cache(rows)  # type: ignore[arg-type]
            positions = mask.sum(1)[rows] - 1
            return ModelOutput({"logits": logits[rows, None], self._cache_keyword: cache})

        proxy: Any = copy.copy(self.module)
        proxy.forward = forward
        return cast(Tensor, proxy.generate(input_ids=tokens, attention_mask=mask, **options))

    def _skip_unused_mlp_rows(
        self, scope: Scope, rows: dict[Site, Indices], token_count: int, edits: Sequence[Edit]
    ) -> None:
        """Run the last MLP only on rows that are read, since no attention layer follows it."""
        reaches_head = LOGITS in rows or FINAL in rows
        layer = len(self.blocks) - 1 if reaches_head else max((s.layer for s in rows), default=0)
        row_groups = [rows.get(site, _NO_ROWS) for site in (Site(layer), FINAL, LOGITS)]
        used_rows = np.unique(np.concatenate(row_groups))
        mlp = getattr(self.blocks[layer], "mlp", None)
        if (
            self.fill_value is not None
            and mlp is not None
            and len(used_rows) <= token_count / 2
            and Site(layer, "neurons") not in (*rows, *(edit.site for edit in edits))
            and len(inspect.signature(mlp.forward).parameters) == 1  # BLOOM's adds the residual
        ):
            non_empty_rows = used_rows if len(used_rows) else np.array([0])
            restrict_to_rows(scope, mlp, non_empty_rows, self.fill_value)

    def _register_edits(
        self, scope: Scope, edits: Sequence[Edit], get_positions: Callable[[], Tensor]
    ) -> None:
        def apply(edit: Edit, values: Tensor) -> Tensor:
            positions = to_device(get_positions(), values.device)
            edited = edit.apply(_flatten(values, len(positions)), positions)
            return edited.to(values.dtype).reshape(values.shape)

        for edit in edits:
            if edit.site in (FINAL, LOGITS):
                raise InputError(f"A model cannot be edited at its {edit.site.kind}.")
            self._register_hook(scope, edit.site, partial(apply, edit))

    def _register_hook(self, scope: Scope, site: Site, transform: Transform) -> None:
        match site.kind:
            case "embeddings":
                register_output_hook(scope, self.module.get_input_embeddings(), transform)
            case "input":
                register_input_hook(scope, self.blocks[site.layer], transform)
            case "neurons":
                register_input_hook(scope, find_neurons(self.blocks[site.layer]), transform)
            case "output":
                register_output_hook(scope, self.blocks[site.layer], transform)
            case "final":
                register_input_hook(scope, self.module.get_output_embeddings(), transform)
            case _:
                raise InputError(f"{site} is not a site that a model can be read at.")


def _yield_before_module(inputs: Tensor) -> Tensor:
    yield_control()
    return inputs


def _flatten(values: Tensor, token_count: int) -> Tensor:
    flat = values.reshape(-1, values.shape[-1])
    if len(flat) != token_count:
        raise InputError(
            f"This model has states of shape {tuple(values.shape)}, not one vector per token."
        )
    return flat
