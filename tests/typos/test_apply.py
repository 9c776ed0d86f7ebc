import pytest

from probeworthy.typos import FAMILIES, Edit, describe_family, get_family, perturb, register
from probeworthy.utils.errors import InputError

TEXT = "Hello, could you water my ferns on Friday?"


def test_typos_are_the_same_in_every_process():
    assert perturb(TEXT).text == "Hello, could ylu water my ferns on VridaY."


def test_the_seed_the_text_and_the_family_each_change_the_draw():
    def first_family(text, rng):
        return [Edit(0, len(text), str(rng.random()))]

    def second_family(text, rng):
        return first_family(text, rng)

    rows = [
        perturb("a", first_family),
        perturb("a", first_family, seed=-1),
        perturb("b", first_family),
        perturb("a", second_family),
    ]
    assert len({row.text for row in rows}) == 4


@pytest.mark.parametrize("name", FAMILIES)
def test_a_name_and_its_function_are_one_family(name):
    assert perturb(TEXT, name, seed=3) == perturb(TEXT, get_family(name), seed=3)
    assert describe_family(name).endswith(".")


def test_one_definition_adds_a_family(request):
    @register
    def doubled_space(text, rng):
        """Each space is typed twice.

        More detail.
        """
        return (Edit(i, i, " ") for i, char in enumerate(text) if char == " ")

    request.addfinalizer(lambda: FAMILIES.pop("doubled_space"))
    assert perturb("a b c", "doubled_space").text == "a  b  c"
    assert describe_family("doubled_space") == "Each space is typed twice."


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"'bundel'.*last_word.*bundle"):
        perturb(TEXT, "bundel")
