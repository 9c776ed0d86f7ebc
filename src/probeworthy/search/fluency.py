"""Self-cross-entropy and KL, from the states that the language-model head takes.

Logits are computed in chunks, and only once for a prefix that several prompts share.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probeworthy.model import FINAL, Model, Request, Tokens, to_device

_CHUNK_ROWS = 128  # enough for a fast matrix product, while the logits stay in the CPU's cache
_KL_TARGET = -1


class FluencyQuery(NamedTuple):
    """Requests the negative log-likelihood (NLL) of `tokens[first:]`, and with `kl` also the KL."""

    tokens: Tokens
    first: int
    kl: bool

    @property
    def positions(self) -> range:
        """After the start token, the state at position i predicts token i."""
        return range(self.first, len(self.tokens) + self.kl)


class FluencyScorer:
    """KL is from the next-token distribution after a text to that after `base`."""

    def __init__(self, model: Model, base: str) -> None:
        self._engine, self._start = model.engine, model.vocabulary.start
        self._writable, self.has_base = model.vocabulary.writable, bool(base)
        self._base = self.predict_next_tokens(model.vocabulary.encode([base]))[0] if base else None

    def build_request(self, query: FluencyQuery) -> Request:
        return Request(self._start + query.tokens, query.positions, "The prompt").with_sites(
            (FINAL,)
        )

    def compute_log_probs(self, final_states: Tensor) -> Tensor:
        """Return [n, vocabulary] log-probabilities from [n, hidden_size] `FINAL` states."""
        return self._engine.unembed(final_states).float().log_softmax(-1)

    def mask_unwritable(self, log_probs: Tensor) -> Tensor:
        """Return `log_probs` on the CPU, with -inf for the tokens that a search may not write."""
        return log_probs[:, : len(self._writable)].cpu().masked_fill(~self._writable, -torch.inf)

    def compute_kl(self, log_probs: Tensor) -> Tensor:
        """Return the [n] KL of [n, vocabulary] `log_probs`, which is zero without a base."""
        if self._base is None:
            return log_probs.new_zeros(len(log_probs))
        return (log_probs.exp() * (log_probs - self._base)).sum(-1)

    @torch.no_grad()
    def predict_next_tokens(self, prompts: Sequence[Tokens]) -> Tensor:
        """Return the [prompts, vocabulary] log-probabilities of the token after each prompt."""
        rows = self._engine.run(
            [Request(self._start + prompt, [-1]) for prompt in prompts], [FINAL]
        )
        return self.compute_log_probs(torch.cat([states[FINAL] for states in rows]))

    @torch.no_grad()
    def evaluate(
        self, queries: Sequence[FluencyQuery], states: Sequence[Tensor], *, bound: bool = False
    ) -> list[tuple[float, float]]:
        """Return each query's summed NLL and its KL, from the `FINAL` states of its request.

        With `bound` they are lower bounds, which need only a small part of the logits.
        """
        if not queries:
            return []
        prefix_ids, query_ids, targets = _index_positions(queries)
        first_rows = torch.from_numpy(np.unique(prefix_ids, return_index=True)[1])
        unique_states = torch.cat(list(states))[first_rows]
        terms, bins = [], []
        for chunk_index, chunk in enumerate(unique_states.split(_CHUNK_ROWS)):
            in_chunk = prefix_ids // _CHUNK_ROWS == chunk_index
            is_nll, is_kl = in_chunk & (targets != _KL_TARGET), in_chunk & (targets == _KL_TARGET)
            rows = torch.as_tensor(prefix_ids[is_nll] % _CHUNK_ROWS)
            tokens = torch.as_tensor(targets[is_nll])
            bins.append(2 * query_ids[is_nll])
            if bound:
                terms.append(self._engine.unembed.compute_nll_lower_bound(chunk, rows, tokens))
                continue
            log_probs = self.compute_log_probs(chunk)
            rows, tokens, kl_rows = (
                to_device(indices, log_probs.device)
                for indices in (rows, tokens, prefix_ids[is_kl] % _CHUNK_ROWS)
            )
            terms += [-log_probs[rows, tokens], self.compute_kl(log_probs[kl_rows])]
            bins.append(2 * query_ids[is_kl] + 1)
        sums = np.bincount(np.concatenate(bins), torch.cat(terms).cpu(), 2 * len(queries))
        return [(nll, kl) for nll, kl in sums.reshape(-1, 2).tolist()]


def _index_positions(queries: Sequence[FluencyQuery]) -> NDArray[np.int64]:
    """Return [3, positions]: the id of each position's prefix, its query, and the next token."""
    prefix_ids: dict[Tokens, int] = {}
    columns = []
    for query_id, query in enumerate(queries):
        targets = (*query.tokens, _KL_TARGET)
        for position in query.positions:
            prefix_id = prefix_ids.setdefault(targets[:position], len(prefix_ids))
            columns.append((prefix_id, query_id, targets[position]))
    return np.array(columns).T
