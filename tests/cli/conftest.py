import sys

import pandas as pd
import pytest
from synthetic import make_cued_rows

from probeworthy.cli import main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function from arguments to (status, stdout, stderr), in a directory with rows.csv."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(make_cued_rows(45)).to_csv("rows.csv", index=False)

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["probeworthy", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_cli
