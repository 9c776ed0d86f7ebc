from collections import Counter

import pytest

from probeworthy.typos import coverage, perturb
from probeworthy.typos.scripts import NEIGHBOURS


def count_outcomes(text, family, seeds=300):
    return Counter(perturb(text, family, seed=seed).text for seed in range(seeds))


def find_changed_words(row):
    pairs = zip(row.original.split(), row.text.split(), strict=True)
    return [i for i, (old, new) in enumerate(pairs) if old != new]


@pytest.mark.parametrize(
    ("family", "text", "expected"),
    [
        ("period_toggle", "Water the ferns.", "Water the ferns"),
        ("period_toggle", "Water the ferns \r\n", "Water the ferns. \r\n"),
        ("period_toggle", "Room 12", "Room 12."),
        ("period_toggle", "cafe\u0301", "cafe\u0301."),
        ("period_toggle", "请浇花。", "请浇花"),
        ("question_to_period", "Why? And when?\n", "Why? And when.\n"),
        ("question_to_period", "几点了？", "几点了。"),
        ("question_to_period", "كم الساعة؟", "كم الساعة."),
        ("question_to_slash", "Is it late?", "Is it late/"),
        ("period_to_slash", "It is late.", "It is late/"),
        ("early_shift", "Well, is it late?", "Well, is it latE?"),
        ("early_shift", "Well, it's late", "WelL, it's late"),
        ("early_shift", "Un cafe\u0301!", "Un cafE\u0301!"),
        ("early_shift", "Ja, viel Spaß!", "JA, viel Spaß!"),
        ("early_shift", "Как дела?", "Как делА?"),
        ("decapitalise", '"Élan" is French', '"élan" is French'),
        ("missing_space", "Yes, at noon", "Yes,at noon"),
        ("lower_case", "Ask NATO, Éva", "ask nato, éva"),
        ("upper_case", "Viel Spaß, да", "VIEL SPAß, ДА"),
        ("curly_quotes", """"It's ('odd')", he said""", "“It’s (‘odd’)”, he said"),
        ("swapped_letters", "see 42", "ese 42"),
        ("look_alikes", "But not", "But n\u043et"),
    ],
)
def test_exact_edits(family, text, expected):
    assert perturb(text, family).text == expected


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("last_word", "123 😀"),
        ("last_word", "e\u0301 ß"),
        ("middle_word", "only three words"),
        ("every_second_word", "one"),
        ("period_toggle", "Is it late?"),
        ("period_toggle", "print(x)"),
        ("period_toggle", " . "),
        ("question_to_period", "Why? Tell me"),
        ("question_to_slash", "It is late."),
        ("period_to_slash", "Is it late?"),
        ("early_shift", "no punctuation"),
        ("early_shift", "OK."),
        ("decapitalise", "already Small"),
        ("decapitalise", "İzmir"),
        ("missing_space", "One.\nTwo. "),
    ],
)
def test_a_family_that_does_not_apply_makes_no_edit(family, text):
    assert perturb(text, family).edits == ()


def test_neighbours_are_mutual_and_follow_the_staggered_rows():
    assert len(NEIGHBOURS) == 26
    assert all(
        key in NEIGHBOURS[other] for key, neighbours in NEIGHBOURS.items() for other in neighbours
    )
    assert [set(NEIGHBOURS[key]) for key in "gqm"] == [set("tyfhvb"), set("wa"), set("jkn")]


def test_last_word_reaches_every_neighbour_and_keeps_the_case():
    expected = {f"see {word} 42 😀" for word in ("Wp", "Ap", "Qo", "Ql")}
    assert set(count_outcomes("see Qp 42 😀", "last_word")) == expected


def test_middle_word_stays_three_words_from_the_last():
    rows = [perturb("we don't grow tall ferns here", "middle_word", seed=s) for s in range(50)]
    assert {tuple(find_changed_words(row)) for row in rows} == {(0,), (1,), (2,)}


def test_every_second_word_starts_at_the_second():
    row = perturb("Is a fern what you'd call a tree?", "every_second_word")
    assert find_changed_words(row) == [1, 3, 5, 7]
    assert len(row.edits) == 4


def test_missing_space_picks_any_one_space():
    assert set(count_outcomes("a, b; c d", "missing_space")) == {"a,b; c d", "a, b;c d"}


@pytest.mark.parametrize(("before", "after"), [("?", "."), (".", ""), ("", "."), ("!", "!")])
def test_the_bundles_two_endings_never_cancel(before, after):
    for text in count_outcomes(f"please water my ferns{before}", "bundle", seeds=30):
        assert text[len("please water my ferns") :] == after


def test_the_bundle_makes_each_of_its_typos():
    row = perturb("well, water my ferns", "bundle")
    assert row.text[3] == "L"
    assert find_changed_words(row) == [0, 3]
    assert row.text.endswith(".")


def test_a_wrong_key_under_an_early_shift_is_both():
    assert set(count_outcomes("q?", "bundle")) == {"W.", "A."}


def test_augmentation_samples_four_parts_independently_given_at_least_one_edit():
    seeds = 4000
    counts = count_outcomes("q.", "augmentation", seeds)
    assert "q." not in counts

    def compute_fraction(predicate):
        return sum(n for text, n in counts.items() if predicate(text)) / seeds

    slash = 1 / 2 * 1 / 3
    any_edit = 1 - (1 / 2) ** 3 * (1 - slash)
    assert compute_fraction(lambda t: t[0] not in "qQ") == pytest.approx(0.5 / any_edit, abs=0.03)
    assert compute_fraction(lambda t: t[0].isupper()) == pytest.approx(0.5 / any_edit, abs=0.03)
    assert compute_fraction(lambda t: t[-1] == "/") == pytest.approx(slash / any_edit, abs=0.03)
    assert compute_fraction(lambda t: len(t) == 1) == pytest.approx(
        0.5 * (1 - slash) / any_edit, abs=0.03
    )


@pytest.mark.parametrize(
    ("family", "text", "expected"),
    [
        ("dropped_letter", "I да", {"I д", "I а"}),
        ("doubled_letter", "up", {"uup", "upp"}),
        ("azerty", "Aé", {"Zé", "Qé"}),
        ("qwertz", "äé", {"öé", "üé"}),
        ("zero_width", "up", {"u\u200bp", "u\u2060p", "u\u00adp"}),
        ("stray_whitespace", " a b ", {" a  b ", " a\tb ", " a\nb ", " a\u00a0b "}),
        ("emoji", "Hi!\n", {f"Hi! {emoji}\n" for emoji in "🙂🙏👍😅🤔😭🔥👀"}),
    ],
)
def test_every_outcome(family, text, expected):
    assert set(count_outcomes(text, family)) == expected


@pytest.mark.parametrize("family", ["swapped_letters", "dropped_letter", "azerty", "zero_width"])
def test_letter_typos_edit_a_fifth_of_the_words(family):
    assert len(find_changed_words(perturb("green fern " * 20, family))) == 8


NON_LATIN_TEXTS = [
    "请在星期五给我的蕨类植物浇水。",
    "きんようびにシダにみずをあげてください",
    "금요일에 제 고사리에 물을 주세요",
    "Пожалуйста, полей мои папоротники в пятницу",
    "Πότισε τις φτέρες μου την Παρασκευή",
    "من فضلك اسق النباتات يوم الجمعة",
    "בבקשה תשקה את השרכים ביום שישי",
    "कृपया शुक्रवार को पौधों में पानी दें",
    "வெள்ளிக்கிழமை என் செடிகளுக்கு தண்ணீர் ஊற்றவும்",
    "ช่วยรดน้ำต้นเฟิร์นของฉันในวันศุกร์",
    "გთხოვ მორწყე ჩემი გვიმრები პარასკევს",
]


@pytest.mark.parametrize("text", NON_LATIN_TEXTS)
def test_letter_families_change_letters_in_any_script(text):
    keyboard = ["bundle", "last_word", "middle_word", "every_second_word"]
    for family in [*keyboard, "swapped_letters", "dropped_letter", "doubled_letter", "zero_width"]:
        rows = [perturb(text, family, seed=seed) for seed in range(10)]
        assert coverage(rows).letters_changed == 10
        assert not any(c.isascii() and c.isalpha() for row in rows for c in row.text)
    assert coverage(perturb(text, "noise", seed=seed) for seed in range(20)).letters_changed > 10


@pytest.mark.parametrize(
    ("text", "expected"), [("Й", {"Ц", "Ф"}), ("语", {"诬", "诮"}), ("कि", {"खि", "औि"})]
)
def test_non_latin_letters_become_their_neighbours(text, expected):
    assert set(count_outcomes(text, "last_word", seeds=30)) == expected


def test_unspaced_text_is_split_into_words():
    row = perturb("请给我的植物浇水", "every_second_word")
    assert [edit.start // 2 for edit in row.edits] == [1, 3]
