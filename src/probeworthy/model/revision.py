"""The commit of a model's repository. transformers resolves it while loading, but discards it."""

from pathlib import Path
from weakref import WeakKeyDictionary

from huggingface_hub import try_to_load_from_cache
from torch import nn

from probeworthy.model.checksums import compute_change_key

_revisions: WeakKeyDictionary[nn.Module, tuple[str, object]] = WeakKeyDictionary()


def record_revision(module: nn.Module, name: str) -> None:
    """Record the commit of the repository `name`, whose default branch `module` was loaded from."""
    for file in () if Path(name).is_dir() else ("config.json", "adapter_config.json"):
        if isinstance(path := try_to_load_from_cache(name, file), str):
            _revisions[module] = Path(path).parent.name, compute_change_key(module)


def get_revision(module: nn.Module) -> str | None:
    """Return the recorded commit, unless `module` has been modified since it was loaded."""
    revision, change_key = _revisions.get(module, (None, None))
    return revision if revision and change_key == compute_change_key(module) else None
