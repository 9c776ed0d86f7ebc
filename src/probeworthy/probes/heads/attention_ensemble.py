"""The `committee` head: an ensemble of small attention heads, and a sliding-window head."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from probeworthy.model import Activations
from probeworthy.probes.heads.attention import MASK_VALUE
from probeworthy.probes.heads.base import ATTENTION_HEADS, MLP_SIZE, Head
from probeworthy.probes.heads.windows import compute_window_means

MEMBER_COUNT = 3
WINDOW_TOKENS = 12
LONG_TURN_TOKENS = 160
"""In a longer turn, attention over all tokens can dilute a short positive span."""

_WINDOW_STRIDE = 4
_INPUT_DROPOUT = 0.2


class BatchedAttentionHeads(nn.Module):
    """Independent attention heads with one hidden layer each, computed in one matrix product.

    With `windowed`, they pool each window separately. Otherwise the turn is one window.
    """

    def __init__(self, hidden_size: int, member_count: int, *, windowed: bool = False) -> None:
        super().__init__()
        self.hidden = nn.Linear(hidden_size, member_count * MLP_SIZE)
        self.outputs = nn.ModuleList(
            nn.Linear(MLP_SIZE, 2 * ATTENTION_HEADS) for _ in range(member_count)
        )
        self.windowed = windowed

    def forward(self, batch: Activations, *, dropout: bool = False) -> Tensor:
        """Return [rows, windows, members] logits."""
        weight, member_count = self.hidden.weight, len(self.outputs)
        if dropout:  # masking a weight column is far cheaper than masking that of every token
            mask = batch.beside(torch.rand(member_count, 1, weight.shape[1]) > _INPUT_DROPOUT)
            weight = (weight.view(member_count, MLP_SIZE, -1) * mask).flatten(0, 1)
            weight = weight / (1 - _INPUT_DROPOUT)
        features = linear(batch.values, weight, self.hidden.bias).relu_().chunk(member_count, 1)
        outputs = [layer(x).chunk(2, 1) for layer, x in zip(self.outputs, features, strict=True)]
        scores, values = (torch.cat(chunks, dim=1) for chunks in zip(*outputs, strict=True))
        pool = _pool_windows if self.windowed else _pool_turns
        means = pool(batch, scores, values * batch.gate)
        return means.reshape(*means.shape[:2], member_count, ATTENTION_HEADS).sum(-1)


class AttentionEnsemble(Head):
    """The members' mean logit or, for a long turn, the highest window's logit if that is higher."""

    def __init__(self, hidden_size: int, member_count: int = MEMBER_COUNT) -> None:
        super().__init__(hidden_size)
        self.members = BatchedAttentionHeads(hidden_size, member_count)
        self.scanner = BatchedAttentionHeads(hidden_size, 1, windowed=True)

    def logits(self, batch: Activations) -> Tensor:
        mean_logits: Tensor = self.members(batch).mean((1, 2))
        is_long = batch.lengths > LONG_TURN_TOKENS
        if not is_long.any():
            return mean_logits
        max_logits = torch.maximum(mean_logits, self.scanner(batch).amax((1, 2)))
        return torch.where(batch.beside(is_long), max_logits, mean_logits)


def _pool_turns(batch: Activations, scores: Tensor, values: Tensor) -> Tensor:
    """Return [rows, 1, heads] attention-weighted means, without padding: lengths differ widely."""
    rows = batch.beside(batch.row_indices)
    zeros = scores.new_zeros(len(batch), scores.shape[1])
    index = rows[:, None].expand_as(scores)
    max_scores = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    weights = (scores - max_scores.index_select(0, rows)).exp()
    return (zeros.index_add(0, rows, weights * values) / zeros.index_add(0, rows, weights))[:, None]


def _pool_windows(batch: Activations, scores: Tensor, values: Tensor) -> Tensor:
    """Return [rows, windows, heads] attention-weighted means, masked past a row's last window."""
    means = compute_window_means(batch, scores, values, WINDOW_TOKENS, _WINDOW_STRIDE)
    return means.pad(means.values, MASK_VALUE / (2 * ATTENTION_HEADS))
