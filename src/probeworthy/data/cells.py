"""Validation and conversion of single values."""

import math
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

from probeworthy.utils.errors import InputError

MAX_CHARACTERS = 10_000_000
MAX_DEPTH = 64
TOO_LONG = f"it is longer than the limit of {MAX_CHARACTERS:,} characters."
TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep, which is the limit."


def validate_cell(value: Any) -> Any:
    """Return a copy in JSON's types, with NaN as None. Check its size, depth and Unicode."""
    if value is None or (type(value) is str and len(value) <= MAX_CHARACTERS):
        return value and _validate_unicode(value)  # fast path for nearly every cell
    size = 0

    def copy_item(item: Any, depth: int) -> Any:
        nonlocal size
        # Counting other values too bounds the work on lists that hold no text.
        size += len(item) if isinstance(item, str) else 1
        if size > MAX_CHARACTERS:
            raise InputError(TOO_LONG)
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        if hasattr(item, "tolist"):  # NumPy arrays and scalars from pandas
            item = item.tolist()
        if isinstance(item, str):
            return _validate_unicode(item)
        if isinstance(item, float):
            return None if math.isnan(item) else item
        if item is None or isinstance(item, int):
            return item
        if isinstance(item, Mapping):
            return {copy_item(str(key), depth): copy_item(item[key], depth + 1) for key in item}
        if isinstance(item, list | tuple):
            return [copy_item(element, depth + 1) for element in item]
        if isinstance(item, date | Decimal | UUID):
            return str(item)
        raise InputError(f"it holds a value of type {type(item).__name__}; convert it to text.")

    return copy_item(value, 0)


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list):
        return all(item is None for item in value)
    return value is None or (isinstance(value, dict) and not value)


def parse_name(value: Any, role: str) -> str | None:
    """Return a label, source, group or id as a stripped string, or None for an empty cell.

    A list stands for the one value that its items agree on.
    """
    value = validate_cell(value)
    if isinstance(value, list):
        names = {parse_name(item, role) for item in value} - {None}
        if len(names) <= 1:
            return next(iter(names), None)
    if isinstance(value, list | dict):
        raise InputError(f"the {role} must be one word or number, not several or an object.")
    # One empty cell makes pandas convert a whole column of integers to floats.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if is_blank(value) else str(value).strip()


def _validate_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"character {error.start + 1} is half of a surrogate pair ({text[error.start]!a}), "
            "which is not valid Unicode; remove it."
        ) from None
    return text
