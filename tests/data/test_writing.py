"""Rows for labelling survive a spreadsheet, and no output replaces an input."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from probeworthy.data import load_data
from probeworthy.data.writing import reject_output_over_input, write_rows
from probeworthy.utils.errors import InputError

TEXTS = [
    *("=1+1", "'=1", " -2", "007", "1e5", "true", "3/4", "1 March", "12345678901234567890"),
    *("one\r\ntwo\x00", "😀 é 猫" * 9000, "a" * 16_000 + "=b" * 20_000),
    "Human: Hi\n\nAssistant: Hello",
]
CHAT = [{"role": "system", "content": "Be brief. " * 5000}, {"role": "user", "content": "Hi"}]
EXAMPLES = load_data(
    [{"text": text, "label": 0, "source": "2024-03", "group": "007"} for text in TEXTS]
    + [{"messages": CHAT, "label": None}]
)


def save_cell(cell):
    """Imitate Excel, which converts values, drops control characters and truncates."""
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    if cell in ("3/4", "1 March", "2024-03"):
        return "01-Mar"
    if cell.lower() in ("true", "false"):
        return cell.upper()
    try:
        return f"{float(cell):.11g}"
    except ValueError:
        return cell.replace("\r", "").replace("\x00", "")[:32_767]


def test_corrected_labels_read_back_with_everything_else_unchanged(tmp_path):
    path = tmp_path / "rows.csv"
    write_rows(path, EXAMPLES, {"score": np.linspace(0, 1, len(EXAMPLES))})
    assert load_data(path) == EXAMPLES
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name: save_cell(row[name]) for name in row} for row in csv.DictReader(file)]
    rows[0]["label"] = "1"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(reversed(rows))
    expected = [replace(EXAMPLES[0], label=1), *EXAMPLES[1:]][::-1]
    assert load_data(path) == load_data(path, positive="medical") == expected


def test_text_can_be_left_out(tmp_path):
    write_rows(tmp_path / "rows.csv", EXAMPLES[-1:], {"flagged": [True]}, include_text=False)
    assert (tmp_path / "rows.csv").read_text("utf-8-sig").replace('"', "").splitlines() == [
        "index,id,label,source,group,flagged",
        f"0,data:{len(EXAMPLES)},,data,,True",
    ]


def test_an_output_directory_may_not_contain_an_input(tmp_path):
    (tmp_path / "probe").mkdir()
    (path := tmp_path / "probe" / "a.csv").write_text("text\nHi\n")
    reject_output_over_input([tmp_path / "probe" / "b.csv"], [tmp_path, {"text": "Hi"}])
    with pytest.raises(InputError, match=r"part of the input.*a\.csv"):
        reject_output_over_input([tmp_path / "probe"], str(path))
