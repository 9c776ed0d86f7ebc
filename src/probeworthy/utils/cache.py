"""The user's cache directory: its layout, and listing and deleting its entries."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from probeworthy.utils.files import STAGING_PATTERN

type CacheKind = Literal["activations", "scores", "searches"]

LABEL_FILE = "model.txt"
"""In each model's directory: its name, and on a second line its dtype and device."""

_PATTERNS: dict[CacheKind, tuple[str, ...]] = {
    "activations": ("layer-*/*.safetensors", f"layer-*/{STAGING_PATTERN}"),
    "scores": ("*.json",),
    "searches": ("*.json",),
}


def get_cache_root() -> Path:
    return user_cache_path("probeworthy")


def get_store_root() -> Path:
    """Return the directory of stored activations and of large temporary files."""
    return get_cache_root() / "activations"


def make_private_directory(directory: Path) -> Path:
    """Create a directory that only its owner can read, since prompts can be inferred from it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory.absolute()


@dataclass(frozen=True)
class CacheEntry:
    """One model's files of one kind. Nothing else in their directory is counted or removed."""

    kind: CacheKind
    directory: Path
    model: str
    configuration: str
    sizes: dict[Path, int]

    @property
    def layers(self) -> list[int]:
        numbers = {
            path.parent.name.removeprefix("layer-").split("-")[0]
            for path in self.sizes
            if path.parent != self.directory
        }
        return sorted(int(number) for number in numbers if number.isdecimal())

    def clear(self) -> None:
        for path in self.sizes:
            path.unlink(missing_ok=True)
        for directory in [*self.directory.glob("layer-*"), self.directory]:
            with suppress(OSError):  # it is not empty
                directory.rmdir()


def list_cache_entries() -> Iterator[CacheEntry]:
    for kind, patterns in _PATTERNS.items():
        for directory in sorted((get_cache_root() / kind).glob(f"*{'[0-9a-f]' * 32}/")):
            sizes, label = {}, "unknown"
            for pattern in (*patterns, LABEL_FILE, STAGING_PATTERN):
                for path in directory.glob(pattern):
                    with suppress(FileNotFoundError):  # a concurrent run renamed it
                        sizes[path] = path.stat().st_size
            with suppress(FileNotFoundError):
                label = (directory / LABEL_FILE).read_text(encoding="utf-8", errors="replace")
            model, _, configuration = label.partition("\n")
            if sizes:
                yield CacheEntry(kind, directory, model, configuration, sizes)
