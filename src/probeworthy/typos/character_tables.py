"""The character tables of `normalize_text`.

Stored probes depend on these tables, so they must not change. They name code points, not Unicode
properties, whose membership grows with each Unicode version.
"""

from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits


def _map_range(first_code_point: int, characters: str) -> dict[str, str]:
    return {chr(first_code_point + index): new for index, new in enumerate(characters)}


def _map_pairs(pairs: str) -> dict[str, str]:
    return {pair[0]: pair[1] for pair in pairs.split()}


# Bodies of regular-expression character classes.
LATIN = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u1e00-\u1eff"
GREEK = "\u0386\u0388-\u03ff"
CYRILLIC = "\u0400-\u052f"
ARMENIAN = "\u0531-\u0556\u0561-\u0587"
RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
CJK = "\u3041-\u30fa\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
EMOJI = "©®‼⁉™ℹ\u2190-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
# Scripts whose spelling uses the zero-width joiner and non-joiner.
JOINING_SCRIPTS = f"{RIGHT_TO_LEFT}\u0900-\u109f\u1780-\u18af"
# Thai, Lao, Tibetan, Burmese and Khmer mark word boundaries with a zero-width space.
UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff"
BIDI_CONTROLS = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
VARIATION_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
INVISIBLE = (
    "\x00-\x08\x0e-\x1a\x7f\u00ad\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    f"\u2060-\u2064\u206a-\u206f\u3164\ufeff\uffa0{BIDI_CONTROLS}{VARIATION_SELECTORS}"
)

SELECTOR_BYTES = dict(
    zip([*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)], range(256), strict=True)
)
_PRINTABLE_ASCII = "".join(map(chr, range(0x20, 0x7F)))
TAGS = _map_range(0xE0020, _PRINTABLE_ASCII) | {
    "\U000e0001": "",
    "\U000e0009": "\t",
    "\U000e000a": "\n",
    "\U000e000d": "\r",
    "\U000e007f": "",
}

STYLED_LETTERS = (
    _map_range(0x1D400, 13 * (ascii_uppercase + ascii_lowercase))  # mathematical
    | _map_range(0xFF21, ascii_uppercase)  # full-width
    | _map_range(0xFF41, ascii_lowercase)
    | _map_range(0x24B6, ascii_uppercase + ascii_lowercase)  # circled
    | _map_range(0x1F130, ascii_uppercase)  # squared
    | _map_range(0x1F150, ascii_uppercase)  # negative circled
    | _map_range(0x1F170, ascii_uppercase)  # negative squared
    | _map_pairs("ᴀa ᴄc ᴅd ᴇe ꜰf ᴊj ᴋk ᴍm ᴏo ᴘp ꜱs ᴛt ᴜu ᴠv ᴡw ᴢz")
)
# These complete the alphabets above, but alone they are mathematical or phonetic symbols.
STYLED_SYMBOLS = _map_pairs(
    "ℎh ℬB ℰE ℱF ℋH ℐI ℒL ℳM ℛR ℯe ℊg ℴo ℭC ℌH ℑI ℜR ℨZ ℂC ℍH ℕN ℙP ℚQ ℝR ℤZ "
    "ʙb ɢg ʜh ɪi ʟl ɴn ʀr ʏy"
)
STYLED_NON_LETTERS = (
    {
        old: new
        for old, new in _map_range(0xFF01, _PRINTABLE_ASCII[1:]).items()
        if new not in ascii_letters
    }
    | _map_range(0x1D7CE, 5 * digits)
    | {"\u3000": " "}
)

# Each pair is a letter of another script, then the Latin letter that it resembles.
CYRILLIC_HOMOGLYPHS = _map_pairs(
    "аa сc ԁd еe һh іi јj ӏl оo рp ԛq ѕs ԝw хx уy ѵv "
    "АA ВB СC ЕE НH ІI ЈJ КK МM ОO РP ԚQ ЅS ТT ԜW ХX УY ҮY ӀI"
)
GREEK_SYMBOL_HOMOGLYPHS = _map_pairs("αa εe ιi κk νv ρp τt υu χx")
HOMOGLYPHS = (
    CYRILLIC_HOMOGLYPHS
    | GREEK_SYMBOL_HOMOGLYPHS
    | _map_pairs("οo ϲc ϳj ΑA ΒB ΕE ΖZ ΗH ΙI ΚK ΜM ΝN ΟO ΡP ΤT ΥY ΧX օo սu ոn հh ցg")
)
VOWELS = frozenset("aeiouyàáâãäåèéêëìíîïòóôõöùúûüаеёиоуыэюяіїєαεηιουωάέήίόύώ")
