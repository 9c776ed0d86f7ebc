import pytest

from probeworthy.typos import Coverage, Edit, Perturbed, coverage
from probeworthy.utils.errors import InputError


def test_pieces_cover_the_text_in_order():
    row = Perturbed("Hi, you", (Edit(7, 7, "."), Edit(0, 1, "h"), Edit(3, 4, "")))
    assert row.text == "hi,you."
    assert row.pieces() == [("H", "h"), ("i,", "i,"), (" ", ""), ("you", "you"), ("", ".")]


def test_an_edit_that_changes_nothing_is_dropped():
    row = Perturbed("tea", (Edit(0, 1, "t"), Edit(2, 2, "")))
    assert row.edits == ()
    assert row.pieces() == [("tea", "tea")]


def test_overlapping_edits_are_rejected():
    with pytest.raises(InputError, match="overlaps"):
        Perturbed("tea", (Edit(0, 2, "x"), Edit(1, 3, "y")))


@pytest.mark.parametrize(("start", "end"), [(-1, 0), (2, 1), (3, 4)])
def test_an_edit_outside_the_text_is_rejected(start, end):
    with pytest.raises(InputError, match="no span"):
        Perturbed("tea", (Edit(start, end, "x"),))


def test_coverage_averages_over_unchanged_rows_too():
    rows = [Perturbed("tea"), Perturbed("tea", (Edit(0, 1, "s"), Edit(3, 3, "l")))]
    assert coverage(rows) == Coverage(
        rows=2, changed=1, mean_edits=1.0, max_edits=2, letters_changed=1
    )
    assert coverage([]) == Coverage(
        rows=0, changed=0, mean_edits=0.0, max_edits=0, letters_changed=0
    )


def test_punctuation_case_and_whitespace_are_not_letter_changes():
    row = Perturbed("ı, b?", (Edit(0, 1, "I"), Edit(2, 3, "\t"), Edit(4, 5, "/ 🙂")))
    assert coverage([row]).letters_changed == 0
    assert coverage([[row, Perturbed("中", (Edit(0, 1, "丰"),))]]).letters_changed == 1


def test_combined_coverage_equals_that_of_all_rows():
    rows = [Perturbed("abc", tuple(Edit(i, i + 1, "x") for i in range(n % 4))) for n in range(10)]
    assert Coverage.combine([coverage(rows[:7]), coverage([]), coverage(rows[7:])]) == coverage(
        rows
    )
    assert Coverage.combine([coverage(rows), Coverage(1, 1, 1.0, 1)]).letters_changed is None
