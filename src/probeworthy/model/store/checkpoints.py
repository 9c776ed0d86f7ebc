"""The small results of a long job's steps, which stay on disk until the job is complete."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import xxhash
from pydantic import TypeAdapter, ValidationError

from probeworthy.model.identity import compute_chat_fingerprint
from probeworthy.model.model import Model
from probeworthy.model.store.reading import make_model_directory
from probeworthy.utils.cache import LABEL_FILE, CacheKind, get_cache_root
from probeworthy.utils.files import write_atomically


class Checkpoints:
    """Checkpoint files for one model. If they cannot be written, the job continues without them."""

    def __init__(self, model: Model, kind: CacheKind) -> None:
        self._paths: set[Path] = set()
        self._directory: Path | None = None
        self._base_key = compute_chat_fingerprint(model), version("probeworthy"), version("torch")
        try:
            self._directory = make_model_directory(model, get_cache_root() / kind)
        except OSError as error:
            _warn_unsaved(error)

    def get_path(self, *key: object) -> Path | None:
        """Return the path of a result. `key` is everything that it depends on except the model."""
        if self._directory is None:
            return None
        digest = xxhash.xxh3_128_hexdigest(repr([self._base_key, *key]).encode())
        self._paths.add(path := self._directory / f"{digest}.json")
        return path

    def delete_all(self) -> None:
        """Delete this job's checkpoints, and their directory if it holds no other."""
        for path in self._paths:
            with suppress(OSError):
                path.unlink()
        with suppress(OSError):
            if self._directory and [p.name for p in self._directory.iterdir()] == [LABEL_FILE]:
                (self._directory / LABEL_FILE).unlink()
                self._directory.rmdir()


def load_or_compute[Result](
    path: Path | None, adapter: TypeAdapter[Result], compute: Callable[[], Result]
) -> Result:
    """Return the result saved at `path`, or else call `compute` and save its result there."""
    if path:
        with suppress(OSError, ValidationError):
            return adapter.validate_json(path.read_bytes())
    result = compute()
    if path:
        try:
            with write_atomically(path) as staging_path:
                staging_path.write_bytes(adapter.dump_json(result))
        except OSError as error:
            _warn_unsaved(error)
    return result


def _warn_unsaved(error: OSError) -> None:
    warnings.warn(f"An interrupted run will have to start again: {error}", stacklevel=1)
