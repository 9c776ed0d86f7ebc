"""Splitting rows into chunks, so that only one chunk's tokens are in memory at a time."""

from collections.abc import Sequence

from probeworthy.data import Example
from probeworthy.model.chat.rendering import Rendering
from probeworthy.utils.chunking import split_by_budget

_CHARACTERS = 2**21
_PREFIX_DISCOUNT = 16  # a system prompt and tools run once per chunk, so their size is divided


def chunk_examples(
    examples: Sequence[Example], rendering: Rendering, characters: int | None = None
) -> list[slice]:
    """Return chunks of about `characters` each. A conversation counts once per turn."""
    prefix_size = len(f"{rendering.system}{rendering.tools}") // _PREFIX_DISCOUNT
    sizes = (len(row.texts) * (prefix_size + row.size) for row in examples)
    return list(split_by_budget(sizes, characters or _CHARACTERS))
