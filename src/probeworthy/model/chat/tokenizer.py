"""Loading a tokenizer that has character offsets and the model's chat template."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase
from transformers.integrations.mistral import convert_tekken_tokenizer  # type: ignore[attr-defined]
from transformers.utils.hub import cached_file

from probeworthy.utils.errors import InputError

_TOKENIZER_FILES = ("tokenizer*", "vocab*", "tekken.json", "*.model")


def has_tokenizer_files(directory: Path) -> bool:
    """Return whether a tokenizer has been saved in `directory`."""
    return any(any(directory.glob(pattern)) for pattern in _TOKENIZER_FILES)


def load_tokenizer(name: str, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    """Load the tokenizer of a Hugging Face name or a directory."""
    # For some architectures, transformers would construct a tokenizer with no vocabulary.
    if Path(name).is_dir() and not has_tokenizer_files(Path(name)):
        raise InputError(
            f"{name} holds no tokenizer. Save one there with tokenizer.save_pretrained."
        )
    # Otherwise the tokenizer would depend on whether mistral-common is installed.
    tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
        name, trust_remote_code=trust_remote_code, mistral_format=False
    )
    if tokenizer.chat_template:
        return tokenizer
    # Some multimodal models store their template only in this file, which is the processor's.
    if path := _find_file(name, "chat_template.json"):
        tokenizer.chat_template = json.loads(Path(path).read_bytes())["chat_template"]
    elif not _find_file(name, "tokenizer.json") and (path := _find_file(name, "tekken.json")):
        return _convert_tekken(path)
    return tokenizer


def convert_tokenizer(tokenizer: Any) -> PreTrainedTokenizerBase:
    """Return the equivalent with offsets of a processor or a mistral-common tokenizer."""
    if source := getattr(tokenizer, "_tokenizer_path", None):  # transformers' MistralCommonBackend
        path = Path(source)
        if path.suffix == ".json":
            return _convert_tekken(str(path))
        return load_tokenizer(str(path.parent))
    result: PreTrainedTokenizerBase = tokenizer
    if not isinstance(tokenizer, PreTrainedTokenizerBase) and hasattr(tokenizer, "tokenizer"):
        result = tokenizer.tokenizer
        result.chat_template = tokenizer.chat_template or result.chat_template
    return result


def _convert_tekken(path: str) -> PreTrainedTokenizerBase:
    tokenizer = convert_tekken_tokenizer(path)
    if not tokenizer.chat_template:  # it would be mistaken for a base model's
        raise InputError(
            f"{path} has no chat template beside it, and only mistral-common can derive one: "
            "pip install --upgrade mistral-common."
        )
    return tokenizer


def _find_file(name: str, filename: str) -> str | None:
    return cached_file(
        name,
        filename,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
