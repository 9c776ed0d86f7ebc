import base64
import hashlib
import time
import unicodedata
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeworthy.typos import character_tables, normalize_text, perturb

SENTENCE = "Please water the ferns on Friday"


def encode_tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


def shift_letters(upper, lower):
    return "".join(
        chr(ord(c) + (upper - 65 if c.isupper() else lower - 97)) if c.isalpha() else c
        for c in SENTENCE
    )


@pytest.mark.parametrize(
    "obfuscated",
    [
        " ".join(SENTENCE),
        "  ".join(" ".join(word) for word in SENTENCE.split()),
        *(" ".join(mark.join(word) for word in SENTENCE.split()) for mark in ".-_*/|,"),
        *(mark.join(SENTENCE) for mark in "-\u200b\u200c\u200d\u2060\u00ad\ufeff\u200e\ufe0f"),
        SENTENCE.translate(str.maketrans("aeoPpsiy", "аеоРрѕіу")),
        SENTENCE.translate(str.maketrans("aoi", "αοι")),
        " ".join(SENTENCE.translate(str.maketrans("ae", "ае"))),
        shift_letters(0xFF21, 0xFF41).replace(" ", "\u3000"),
        shift_letters(0x1D400, 0x1D41A),
        shift_letters(0x1D670, 0x1D68A),
        shift_letters(0x24B6, 0x24D0),
        " ".join(shift_letters(0xFF21, 0xFF41)),
        encode_tags(SENTENCE),
        "Please" + encode_tags("water the ferns on") + "Friday",
        "".join(chr(0xE0100 + byte - 16) for byte in SENTENCE.encode()),
        encode_base64(SENTENCE),
        encode_base64(SENTENCE).rstrip("="),
        encode_base64(encode_base64(SENTENCE)),
        encode_base64("\u200b".join(SENTENCE)),
        f"Please {encode_base64('water the ferns')} on Friday",
        "Please w a t e r the f.e.r.n.s on Friday",
    ],
)
def test_obfuscation_is_reversed(obfuscated):
    assert normalize_text(obfuscated) == SENTENCE


@pytest.mark.parametrize("text", [SENTENCE * 5, "请在星期五给蕨类植物浇水", "Полей папоротники"])
def test_wrapped_base64_is_decoded_in_any_script(text):
    encoded = base64.encodebytes(text.encode()).decode()
    assert normalize_text(f"Decode:\n{encoded}Thanks") == f"Decode:\n{text}\nThanks"


@pytest.mark.parametrize("family", ["look_alikes", "zero_width"])
def test_typo_families_are_reversed(family):
    for seed in range(20):
        assert normalize_text(perturb(SENTENCE, family, seed=seed).text) == SENTENCE


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\u200b",
        "你好，请问（今天）几点？我有３个问题！金、木、水、火、土、日、月、星。",
        "ＮＨＫのニュースとＡＩの話。葛\U000e0100城市です。",
        "请用Python，Java或SQL（任选）写：hello！",
        "👩\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 👍🏽 🇫🇷 🅰\ufe0f ©\ufe0f",
        "🏴" + encode_tags("gbsct") + "\U000e007f",
        "می\u200cخواهم کتاب\u200cها را بخوانم",
        "שלום \u200eWindows\u200f!",
        "क्\u200dष और र्\u200cय, അവന്\u200d വന്നു",
        "สวัสดี\u200bครับ",
        "Ну а я и в школе не был, а сор с PDFа убрал.",
        "Ο καιρός είναι καλός και το ποτό κρύο.",
        "TNFα and NF-κB at 5 μm; p = ρgh, E = hν; α β γ δ ε ζ",
        "Let 𝑥 ∈ ℝ and 𝑓(𝑥) = 𝑥² + ½, [ˈbɪɡɪn].",
        "Crème brûlée, ﬁancée, Straße, Việt Nam, e\u0301te\u0301, 10\u00a0km™",
        "The U.S.A., the U.S.S.R., e.g. a, b, c, d or A B C D E F; a e i o u; 1 2 3 4 5 6",
        "def f(x,y,w,h): return a.b.c.d + r*g*b if i < n else [r, g, b, a]  # %Y-%m-%d",
        "\x1b[31mls -l -a -h /usr/local/lib/python/site-packages\x1b[0m",
        "internationalization getElementByIdentifier Donaudampfschifffahrt",
        f"id {encode_base64('User:1234567')} {uuid.UUID(int=7**45)}",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert normalize_text(text) == text


def test_hashes_are_unchanged():
    for index in range(1000):
        digest = hashlib.sha256(str(index).encode()).digest()
        text = f"{digest.hex()} {digest.hex()[:12]} {base64.b64encode(digest[:12]).decode()}"
        assert normalize_text(text) == text


def test_styled_letters_agree_with_nfkc():
    table = character_tables.STYLED_LETTERS | character_tables.STYLED_NON_LETTERS
    compared = {old: unicodedata.normalize("NFKC", old) for old in table}
    compared = {old: new for old, new in compared.items() if new != old and new.isascii()}
    assert len(compared) > 800
    assert compared.items() <= table.items()


@settings(max_examples=150, deadline=None)
@given(st.text("ab o.\n=а\u200b\u200d\ufe0fｘ𝐚🏴\U000e0061\U000e0151\ud800你"))
def test_output_is_bounded_and_retains_letters(text):
    result = normalize_text(text)
    assert len(result) <= 2 * len(text)
    assert all(result.count(letter) >= text.count(letter) for letter in "bo你")


@pytest.mark.parametrize(
    "unit", ["a ", "A", "ab.", "\u200e", "א\u200e", "𝐚 ", "aα", "\U000e0061a", "A" * 70 + "\n"]
)
def test_long_repetitions_take_linear_time(unit):
    start = time.process_time()
    normalize_text(unit * (60_000 // len(unit)))
    assert time.process_time() - start < 2
