"""Workbooks, and what else a spreadsheet adds to its rows."""

import openpyxl
import pytest

from probeworthy.data import load_data
from probeworthy.utils.errors import InputError

PROMPTS = [["text", "label"], ["a", 0], ["b", 1]]


def write_workbook(directory, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(directory / "p.xlsx")
    return directory / "p.xlsx"


def test_cells_are_read_as_the_sheet_shows_them(tmp_path, caplog):
    rows = [[], ["March"], [None, "Prompt", "Label"], [None, 7, True], [], [None, " x ", "#N/A"]]
    assert [(e.id, e.text, e.label) for e in load_data(write_workbook(tmp_path, one=rows))] == [
        ("p.xlsx:4", "7", 1),
        ("p.xlsx:6", " x ", None),
    ]
    assert "skipped 3 empty or title row(s)" in caplog.text


def test_the_sheet_with_prompts_is_read_and_the_others_are_named(tmp_path, caplog):
    path = write_workbook(tmp_path, notes=[["Made in March"]], rows=PROMPTS)
    assert [example.text for example in load_data(path)] == ["a", "b"]
    assert caplog.messages == ["Note on 'p.xlsx': read the sheet 'rows', and not 'notes'."]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"train": PROMPTS, "test": PROMPTS}, "several sheets.*'train', 'test'"),
        ({"one": [["body", "kind"], ["a", 0]]}, "'body', 'kind'.*--text-column"),
        ({"one": [*PROMPTS, ["c", 1, "stray"]]}, "row 4: it has 3 cell"),
        ({"one": [*PROMPTS, ["Total", "=SUM(B2:B3)"]]}, "row 4: it looks like a row of totals"),
        ({"one": [*PROMPTS, *[[]] * 9000, {"XFD": "far"}]}, "limit"),
        ({}, "no rows"),
    ],
)
def test_an_unclear_workbook_is_rejected(tmp_path, sheets, message):
    with pytest.raises(InputError, match=message):
        load_data(write_workbook(tmp_path, **sheets))


@pytest.mark.parametrize("last", ["Total,2", "TOTAL:,", "Grand total,67%", 'Sum,"2,0"'])
def test_totals_are_never_scored_as_a_prompt(tmp_path, last):
    (tmp_path / "p.csv").write_text(f"text,label\na,0\nb,1\nc,1\n{last}\n\n")
    with pytest.raises(InputError, match="row 5: it looks like a row of totals"):
        load_data(tmp_path / "p.csv", labels="ignored")


@pytest.mark.parametrize("last", ["total,0", "Total,1", "Total,benign", "Total,\nd,0"])
def test_a_prompt_may_read_total(tmp_path, last):
    (tmp_path / "p.csv").write_text(f"text,label\na,0\nb,1\nc,1\n{last}\n")
    assert load_data(tmp_path / "p.csv")[3].text.lower() == "total"
