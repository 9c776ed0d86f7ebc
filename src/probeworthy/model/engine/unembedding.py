"""Logits from `FINAL` states, so that a caller computes only those that it needs."""

from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from probeworthy.model.engine.batches import run_batch
from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import Request
from probeworthy.model.engine.scope import run_isolated
from probeworthy.model.engine.sites import FINAL
from probeworthy.model.engine.transfers import to_device

# Tokenizers number frequent tokens first, so this fraction has most of the probability mass.
_FREQUENT_FRACTION = 1 / 8


class Unembedding:
    """The model's head, with any scaling or capping that follows it."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward

    def __call__(self, final: Tensor) -> Tensor:
        """Return [n, vocabulary] logits.

        Args:
            final: [n, d] states read at `FINAL`.
        """
        final = to_device(final, self._head.weight.device)
        if not self._is_linear:
            return self._forward.compute_logits(final)
        grad = torch.is_grad_enabled()
        return run_isolated(self._head, lambda _: cast(Tensor, self._head(final)), grad=grad)

    def compute_nll_lower_bound(self, final: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """Return a lower bound on -log p of each of `tokens` at its row of `final`.

        The softmax covers only the frequent tokens, which can only raise each probability.
        """
        if not self._is_linear:
            log_probs = self(final).float().log_softmax(-1)
            return -log_probs[tuple(to_device(index, log_probs.device) for index in (rows, tokens))]
        weight, bias = self._head.weight, self._head.bias
        final, rows, tokens = (to_device(tensor, weight.device) for tensor in (final, rows, tokens))
        count = int(len(weight) * _FREQUENT_FRACTION)
        frequent_logits = run_isolated(self._head, lambda _: final @ weight[:count].T)
        token_logits = (final[rows].float() * weight[tokens]).sum(1)
        if bias is not None:
            frequent_logits, token_logits = (
                frequent_logits + bias[:count],
                token_logits + bias[tokens],
            )
        log_sum = frequent_logits.float().logsumexp(1)[rows]
        return torch.where(tokens < count, log_sum, log_sum.logaddexp(token_logits)) - token_logits

    @property
    def _head(self) -> nn.Linear:
        return cast(nn.Linear, self._forward.module.get_output_embeddings())

    @cached_property
    def _is_linear(self) -> bool:
        """Whether the logits equal the head's matrix product."""
        if type(self._head) is not nn.Linear:
            return False
        weight, bias = self._head.weight, self._head.bias
        (states,) = run_batch(self._forward, [Request([4]).with_sites([FINAL])])
        final = 100 * states[FINAL].to(weight.device)  # large enough to reach a cap

        def compare(_: object) -> bool:
            product = nn.functional.linear(final[None], weight, bias)[0].float().cpu()
            return torch.equal(product, self._forward.compute_logits(final).float().cpu())

        return run_isolated(self._head, compare)
