"""The sampling options of OpenAI's API that transformers' `generate` lacks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class AnswerLogitsProcessor:
    """Adjusts logits by each row's answer so far. The prompt's tokens are not penalised.

    Args:
        frequency_penalty: Subtracted from a token's logit for each time it occurs in the answer.
        presence_penalty: Subtracted from a token's logit if it occurs in the answer.
        logit_bias: Added to the logits of these tokens.
        answer_prefixes: Token sequences, one of which the answer must start with.
    """

    def __init__(
        self,
        frequency_penalty: float,
        presence_penalty: float,
        logit_bias: Mapping[int, float],
        answer_prefixes: Sequence[list[int]],
    ) -> None:
        self._frequency_penalty, self._presence_penalty = frequency_penalty, presence_penalty
        self._logit_bias, self._answer_prefixes = logit_bias, answer_prefixes
        self._previous_ids: Tensor | None = None
        self._prompt_length = 0

    def __call__(self, input_ids: Tensor, logits: Tensor) -> Tensor:
        if self._previous_ids is None or not torch.equal(input_ids[:, :-1], self._previous_ids):
            self._prompt_length = input_ids.shape[1]  # the first step of a batch
        self._previous_ids, answers = input_ids, input_ids[:, self._prompt_length :]
        counts = torch.zeros_like(logits).scatter_add_(1, answers, logits.new_ones(answers.shape))
        logits = logits - self._frequency_penalty * counts - self._presence_penalty * counts.sign()
        logits[:, list(self._logit_bias)] += logits.new_tensor(list(self._logit_bias.values()))
        for row, answer in zip(logits, answers.tolist(), strict=True):
            remainders = [
                prefix[len(answer) :]
                for prefix in self._answer_prefixes
                if prefix[: len(answer)] == answer
            ]
            if remainders and all(remainders):
                mask = torch.full_like(row, -torch.inf)
                mask[[remainder[0] for remainder in remainders]] = 0
                row += mask
        return logits
