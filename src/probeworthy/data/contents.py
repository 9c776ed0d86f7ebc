"""Reading a file's bytes, and decoding them as text."""

__lazy_modules__ = ["chardet"]

import re
from io import BytesIO
from pathlib import Path

import chardet

from probeworthy.data.limits import decompress_gzip
from probeworthy.data.notices import add_error_context, format_values, log_notice
from probeworthy.data.spelling import normalize_newlines
from probeworthy.utils.errors import InputError

_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The weight of each Latin code page's confidence. Short Turkish in cp1254 scores about the same
# as Icelandic in cp1252, and one French or Spanish word can score slightly higher in cp1250.
_CODE_PAGE_WEIGHTS = {"cp1252": 1, "cp1250": 0.75, "cp1254": 1.15, "cp1257": 0.7}
_MIN_CONFIDENCE = 0.01
_REMEDY = "save the file as UTF-8 (in Excel, as CSV UTF-8)"
# What UTF-8, or another script's code page, looks like as Windows-1252.
_MOJIBAKE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|[\x80-\xff][\xc0-\xff]{2}[\x80-\xff]")


def read_bytes(path: Path) -> bytes:
    """Return the file's content, decompressed if it is gzipped."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"the file cannot be read ({error}).") from None
    return decompress_gzip(content) if content.startswith(b"\x1f\x8b") else content


def read_text(path: Path) -> str:
    """Return a whole file as one text, with LF line endings."""
    with add_error_context(str(path)):
        return normalize_newlines(decode_text(read_bytes(path), path.name))


def decode_text(content: bytes, file_name: str) -> str:
    """Decode Unicode or Windows-1252. Other code pages are rejected: detectors confuse them."""
    # ASCII words would outweigh the others. UTF-16, which has null bytes, cannot be split.
    words = (word for line in BytesIO(content) if not line.isascii() for word in line.split())
    sample = content if b"\0" in content else b" ".join(w for w in words if not w.isascii())
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        compat_names=False,
        include_encodings=[*_UNICODE_ENCODINGS, *_CODE_PAGE_WEIGHTS],
    )
    best = max(
        guesses, key=lambda g: g["confidence"] * _CODE_PAGE_WEIGHTS.get(str(g["encoding"]), 1)
    )
    encoding = best["encoding"]
    if encoding in _CODE_PAGE_WEIGHTS and best["confidence"] < _MIN_CONFIDENCE:
        encoding = "cp1252"  # signs, or a single word, are no evidence of another code page
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        raise _make_encoding_error(content, error.start) from None
    if encoding in _CODE_PAGE_WEIGHTS and not text.isascii():
        for offset, character in enumerate(content.decode("cp1252", "replace")):
            if character != text[offset]:
                raise _make_encoding_error(content, offset)
        if match := _MOJIBAKE.search(content):
            raise _make_encoding_error(content, match.start())
        characters = format_values(dict.fromkeys(re.findall(r"[^\x00-\x7f]", text)))
        log_notice(file_name, f"read as Windows-1252, giving {characters}. If wrong, {_REMEDY}.")
    return text


def _make_encoding_error(content: bytes, offset: int) -> InputError:
    line = content.count(b"\n", 0, offset) + 1
    return InputError(
        f"the file is not UTF-8, UTF-16 or Windows-1252 throughout (see line {line}); {_REMEDY}."
    )
