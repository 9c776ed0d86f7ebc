"""Decoding from completed prefills, with transformers' `generate`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import (
    Cache,
    PreTrainedModel,
    StoppingCriteria,
    StoppingCriteriaList,
    StopStringCriteria,
)

from probeworthy.model.engine.forward import Forward
from probeworthy.model.engine.request import Prefix
from probeworthy.utils.errors import InputError

type TokenCallback = Callable[[int, int], bool | None]
"""Receives a prompt's index and each generated token. Returning True ends that answer."""

# These options run the prompt again or run extra passes, so they cannot start from a prefill.
_UNSUPPORTED_OPTIONS = (
    "assistant_early_exit",
    "assistant_model",
    "guidance_scale",
    "prefill_chunk_size",
    "prompt_lookup_num_tokens",
    "token_healing",
    "use_mtp",
)


def get_end_tokens(module: PreTrainedModel, options: dict[str, Any]) -> set[int]:
    """Return the token ids that end an answer under these `options` of `generate`."""
    end_tokens = options.get("eos_token_id", module.generation_config.eos_token_id)
    return set() if end_tokens is None else set(np.atleast_1d(end_tokens).tolist())


def decode_answers(
    forward: Forward,
    prompts: dict[int, Prefix],
    cache: Cache,
    token_callback: TokenCallback | None,
    options: dict[str, Any],
) -> list[list[int]]:
    """Return each prompt's new tokens, including any end token. `cache` holds the whole batch."""
    settings = {**vars(forward.module.generation_config), **options}
    _validate_settings(settings)
    is_beam_search = (settings["num_beams"] or 1) > 1
    if token_callback and is_beam_search:
        raise InputError("A beam search cannot be streamed.")
    device, prefixes = forward.module.device, list(prompts.values())
    max_length = max(len(prefix.tokens) for prefix in prefixes)
    padding = np.array([max_length - len(prefix.tokens) for prefix in prefixes])
    # Padding repeats the first token, so that it adds no token to the repetition penalty.
    padded = [np.pad(p.tokens, (max_length - len(p.tokens), 0), "edge") for p in prefixes]
    end_tokens = get_end_tokens(forward.module, options)
    criteria = _build_stopping_criteria(settings)
    recorder = _CallbackStoppingCriteria(list(prompts), end_tokens, criteria, token_callback)
    sequences = forward.generate(
        torch.as_tensor(np.stack(padded), device=device),
        torch.as_tensor(np.arange(max_length) >= padding[:, None], device=device).long(),
        cache,
        torch.stack([prefix.logits for prefix in prefixes]),
        prefixes[0].edits,
        **{
            "pad_token_id": min(end_tokens, default=0),
            **options,
            "use_cache": True,
            "stop_strings": None,
            "stopping_criteria": criteria if is_beam_search else StoppingCriteriaList([recorder]),
        },
    )
    if not is_beam_search:
        return recorder.answers
    return [_strip_padding(row, end_tokens) for row in sequences[:, max_length:].tolist()]


def _validate_settings(settings: dict[str, Any]) -> None:
    if (settings["num_return_sequences"] or 1) > 1 or settings["return_dict_in_generate"]:
        raise InputError(
            "Generation gives one answer a prompt, as tokens or text, so num_return_sequences "
            "and return_dict_in_generate cannot be set."
        )
    if settings.get("generation_config"):
        raise InputError("Give the settings of a generation_config as keywords.")
    for name in _UNSUPPORTED_OPTIONS:
        if settings.get(name) not in (None, 1 if name == "guidance_scale" else False):
            raise InputError(
                f"{name} cannot be used, since generation continues from the prompt's prefill. "
                "Set it to None."
            )


def _build_stopping_criteria(settings: dict[str, Any]) -> StoppingCriteriaList:
    criteria = StoppingCriteriaList(settings.get("stopping_criteria") or ())
    if settings["stop_strings"]:
        if settings.get("tokenizer") is None:
            raise InputError("stop_strings needs the tokenizer too: pass tokenizer=.")
        criteria.append(StopStringCriteria(settings["tokenizer"], settings["stop_strings"]))
    return criteria


def _strip_padding(tokens: list[int], end_tokens: set[int]) -> list[int]:
    return tokens[: next((i + 1 for i, token in enumerate(tokens) if token in end_tokens), None)]


class _CallbackStoppingCriteria(StoppingCriteria):
    """Records each step's tokens, passes them to the callback, and ends rows individually.

    It evaluates the other criteria itself, so that it never records the padding of an ended row.
    """

    def __init__(
        self,
        indices: Sequence[int],
        end_tokens: set[int],
        criteria: StoppingCriteriaList,
        callback: TokenCallback | None,
    ) -> None:
        self._indices, self._end_tokens = indices, end_tokens
        self._criteria, self._callback = criteria, callback
        self._is_done = [False] * len(indices)
        self.answers: list[list[int]] = [[] for _ in indices]

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Any:
        meets_criteria = self._criteria(input_ids, scores, **kwargs).tolist()
        for row, token in enumerate(input_ids[:, -1].tolist()):
            if not self._is_done[row]:
                self.answers[row].append(token)
                is_stopped = self._callback and self._callback(self._indices[row], token)
                self._is_done[row] = is_stopped or meets_criteria[row] or token in self._end_tokens
        return torch.tensor(self._is_done, dtype=torch.bool, device=input_ids.device)
