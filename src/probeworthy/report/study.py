"""The base class of a study's results and report."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel
from rich.console import Group

from probeworthy.report.page import embed_page
from probeworthy.report.redaction import without_quotes
from probeworthy.utils.files import write_atomically
from probeworthy.utils.output_directory import open_output_directory


@dataclass(frozen=True, repr=False)
class Study[Results: BaseModel](ABC):
    """Displays as its report in a notebook, and as its summary in Rich."""

    OPTIONAL_FILES: ClassVar[tuple[str, ...]] = ()
    """Files that only some runs write. `save` moves those of an earlier run to the backup."""

    results: Results

    def save(self, folder: str | Path) -> Path | None:
        """Write report.html, results.json and the study's other files: all of them, or none.

        Returns the directory under `folder/backups` that holds the replaced files, if any.

        Args:
            folder: The output directory, which is created if it is missing.
        """
        directory = Path(folder)
        with open_output_directory(directory) as output:
            with write_atomically(directory / "report.html") as staging_path:
                staging_path.write_text(self._render_page(), encoding="utf-8")
                write_json(directory / "results.json", self.results)
                self._save_other_files(directory)
            output.remove_stale_files(directory / name for name in self.OPTIONAL_FILES)
        return output.backup

    def without_quotes(self) -> Self:
        """Return a copy whose results and report contain no prompt text."""
        return replace(self, results=without_quotes(self.results))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._get_headline()!r})"

    def _repr_html_(self) -> str:
        return embed_page(self._render_page())

    @abstractmethod
    def __rich__(self) -> Group: ...

    @abstractmethod
    def _render_page(self) -> str: ...

    @abstractmethod
    def _get_headline(self) -> str: ...

    def _save_other_files(self, directory: Path) -> None:
        return


def write_json(path: Path, results: BaseModel) -> None:
    with write_atomically(path) as staging_path:
        staging_path.write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")
