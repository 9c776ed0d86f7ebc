"""Normal forms for text that people and programs write in several ways."""

import re
import unicodedata
from functools import lru_cache


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def fold_case(text: str) -> str:
    """Return `text` case-folded and in Unicode form NFKC."""
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=1024)  # the same few keys and roles recur in every turn of every row
def normalize_name(name: str) -> str:
    """Return a column name, label or role in lower case, with underscores between its words."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", fold_case(name).strip())


@lru_cache(maxsize=1024)
def normalize_key(key: str) -> str:
    """As `normalize_name`, but also split camelCase: `toolUseId` becomes `tool_use_id`."""
    return normalize_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z](?:[a-z]|D\b))", "_", key))
