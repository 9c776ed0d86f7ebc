"""Data sets on the Hugging Face Hub, and local copies of them, read through `datasets`."""

import os
import re
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from tempfile import TemporaryDirectory
from typing import Any

from probeworthy.data.cells import is_blank
from probeworthy.data.notices import add_error_context, format_values
from probeworthy.data.spelling import normalize_name
from probeworthy.data.table import Row, Table
from probeworthy.utils.errors import InputError

_ADDRESS = re.compile(r"hf://?(?P<name>[^:@]+)(?::(?P<subset>[^@]+))?(?:@(?P<split>.+))?")
_TIMEOUT_SECONDS = 5


class UnreachableError(InputError):
    """The Hub does not respond, so further requests would only time out too."""


@dataclass(frozen=True)
class Address:
    """A repository or a directory of the same shape, with a subset and a split."""

    name: str
    subset: str | None = None
    split: str | None = None

    @property
    def source(self) -> str:
        return f"{self.name}:{self.subset}" if self.subset else self.name

    def __str__(self) -> str:
        return f"hf://{self.source}@{self.split}" if self.split else f"hf://{self.source}"


def parse_hub_address(path: object) -> Address | None:
    """Parse `hf://NAME[:SUBSET][@SPLIT]`, or return None for any other path."""
    # Commands receive a Path, which collapses the two slashes into one.
    text = path.as_posix() if isinstance(path, PurePath) else path
    if not isinstance(text, str) or not (text.startswith("hf:/") or text == "hf:"):
        return None
    match = _ADDRESS.fullmatch(text)
    if match is None or not match["name"].strip("/"):
        raise InputError(f"{text[:200]!r} is not of the form hf://NAME[:SUBSET][@SPLIT].")
    name = os.path.expanduser(match["name"])  # noqa: PTH111
    # An absolute directory has lost its own slash too. No repository's name has two.
    if name.count("/") > 1 and not _is_local(name) and _is_local(f"/{name}"):
        name = f"/{name}"
    return Address(name, match["subset"], match["split"])


def read_hub_table(
    address: Address, prompt_names: Collection[str], max_rows: int | None = None
) -> Table:
    """Return the rows that have a prompt. The user cannot remove the others from the Hub."""
    with add_error_context(str(address)):
        rows = read_hub_rows(address, max_rows)
        retained = {
            n: row for n, row in enumerate(rows, 1) if not _has_blank_prompt(row, prompt_names)
        }
        if not retained:
            raise InputError("it has no rows with a text.")
    return Table(retained, len(rows) - len(retained), name=str(address), source=address.source)


def read_hub_rows(address: Address, max_rows: int | None = None, **options: Any) -> list[Row]:
    """Return every row, or the first `max_rows`, which are streamed.

    `options` are passed to `load_dataset`.
    """
    try:
        # From version 4, which the extra asks for, it refuses to run a repository's script.
        import datasets
    except ModuleNotFoundError:
        raise InputError(
            "reading it needs the hub extra: pip install 'probeworthy[hub]'."
        ) from None
    if int(datasets.__version__.partition(".")[0]) < 4:
        raise InputError("reading it needs datasets 4 or later: pip install 'probeworthy[hub]'.")
    local, offline = _is_local(address.name), datasets.config.HF_HUB_OFFLINE
    if not (local or offline):
        _check_repository(address.name)
    try:
        # A directory is already on disk, and needs no lasting second copy in the cache.
        with TemporaryDirectory(ignore_cleanup_errors=True) if local else nullcontext() as cache:
            loaded = datasets.load_dataset(
                address.name,
                address.subset,
                split=address.split,
                streaming=max_rows is not None,
                cache_dir=cache,
                **options,
            )
            split = _choose_default_split(loaded) if isinstance(loaded, dict) else loaded
            rows = list(islice(split, max_rows))
    except InputError:
        raise
    except Exception as error:  # each of its file readers and HTTP clients has errors of its own
        raise InputError(_describe_error(error, address.name, offline=offline)) from None
    for column, feature in (split.features or {}).items():
        # Class 1 is only whichever name came second, so the name is what counts.
        if isinstance(feature, datasets.ClassLabel):
            names = dict(enumerate(feature.names))  # -1 marks a row without a label
            for row in rows:
                row[column] = names.get(row[column])
    return rows


def _check_repository(name: str) -> None:
    """One request without retries: `datasets` takes minutes to give up on a silent host."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import DisabledRepoError, HFValidationError, RepositoryNotFoundError

    try:
        HfApi().dataset_info(name, timeout=_TIMEOUT_SECONDS)
    except HFValidationError:
        raise InputError("this is neither a directory nor a name such as OWNER/NAME.") from None
    except RepositoryNotFoundError, DisabledRepoError:
        raise InputError(_describe_access_error(name)) from None
    except Exception as error:
        raise UnreachableError(
            f"the Hub cannot be reached ({type(error).__name__}). Check the connection, or set "
            "HF_HUB_OFFLINE=1 to use earlier downloads."
        ) from None


def _choose_default_split(splits: dict[str, Any]) -> Any:
    if "train" not in splits and len(splits) != 1:
        raise InputError(
            f"choose one of its splits with @SPLIT: {format_values(map(str, splits))}."
        )
    return splits["train" if "train" in splits else next(iter(splits))]


def _describe_error(error: Exception, name: str, *, offline: bool) -> str:
    from datasets.exceptions import DatasetNotFoundError

    if isinstance(error, DatasetNotFoundError):
        return _describe_access_error(name)
    if offline and isinstance(error, ConnectionError):
        return "offline mode is on, and the cache has no copy. Unset HF_HUB_OFFLINE to download."
    if "scripts are no longer supported" in str(error):
        return "it is built by a script, which is never run. Use a copy in Parquet, JSON or CSV."
    # A failed download of rows says only that it failed, and its cause says why.
    detail = " ".join(f"{error} {error.__cause__ or ''}".split())
    return f"it could not be loaded ({detail[:500] or type(error).__name__})."


def _describe_access_error(name: str) -> str:
    return (
        "it is gated, private or missing. Ask for access at "
        f"https://huggingface.co/datasets/{name}, then run `hf auth login` or set HF_TOKEN."
    )


def _is_local(name: str) -> bool:
    return os.path.isdir(name)  # noqa: PTH112  (Path's method raises on a very long name)


def _has_blank_prompt(row: Row, prompt_names: Collection[str]) -> bool:
    prompts = [cell for column, cell in row.items() if normalize_name(column) in prompt_names]
    return bool(prompts) and all(map(is_blank, prompts))
