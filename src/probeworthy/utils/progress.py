"""Progress bars on stderr."""

import sys
from typing import NoReturn

from tqdm import tqdm


def create_progress_bar(description: str, total: int, *, quiet: bool = False) -> tqdm[NoReturn]:
    """Create a bar with the time remaining. Quick jobs show none, and a log gets few updates."""
    return tqdm(
        desc=description,
        total=total,
        disable=quiet,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        smoothing=0,
        bar_format="{desc:<16}{percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left",
    )
