"""Tokenization of a rendered chat in which control strings typed by a user stay plain text.

A control token's string is interrupted by a guard string, so the tokenizer does not match it. The
normalizer then removes the guard, and the characters are tokenized like any others, in context.

Some templates delimit turns with ordinary text, such as OLMo 2's "<|user|>". A typed copy gets a
token boundary inside its longest token: the same characters, but never the template's tokens.
"""

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, normalizers

_GUARD = secrets.token_hex(16)
_BOUNDARY = secrets.token_hex(16)
_TEXT_DELIMITER = re.compile(r"<\|[^\s|<>]+\|>|\[/?[A-Z_]{3,}\]|<</?SYS>>")


class TokenizedText(NamedTuple):
    """Token ids, and the range of characters that each covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class PlainTokenizer:
    """A private copy of a tokenizer that never pads, truncates or adds tokens of its own."""

    def __init__(self, backend: Tokenizer, template: str) -> None:
        self._tokenizer = Tokenizer.from_str(backend.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        added_tokens = self._tokenizer.get_added_tokens_decoder()
        self.special_ids = {index for index, token in added_tokens.items() if token.special}
        # Templates also use non-special added tokens as structure, such as <tool_response>.
        controls = [
            token
            for token in added_tokens.values()
            if token.special or (token.content.strip() and token.content in template)
        ]
        special_strings = [token.content for token in controls if token.special]
        special_pattern = _compile_alternatives(map(re.escape, special_strings))
        self.control_pattern = _compile_alternatives(re.escape(token.content) for token in controls)
        self._delimiter_pattern = _compile_alternatives(
            self._find_split_patterns(set(_TEXT_DELIMITER.findall(template)))
        )
        # A lookahead matches the first character of each string, also where two overlap.
        self._guard_patterns = {
            trusted: re.compile(f"(?={pattern.pattern}).", re.DOTALL)
            for trusted, pattern in [(True, special_pattern), (False, self.control_pattern)]
        }
        # A normalized token would be matched after the guard's removal.
        self._tokenizer.add_tokens([_disable_normalization(t) for t in controls if t.normalized])
        self._tokenizer.add_tokens([AddedToken(_BOUNDARY, normalized=False)])
        self._boundary_id = self._tokenizer.token_to_id(_BOUNDARY)
        steps = [normalizers.Replace(_GUARD, ""), self._tokenizer.normalizer]
        self._tokenizer.normalizer = normalizers.Sequence([s for s in steps if s is not None])

    def escape_controls(self, value: Any, *, trusted: bool) -> Any:
        """Escape every string in a JSON value. `trusted` text may use tags such as <think>."""
        if isinstance(value, str):
            value = self._guard_patterns[trusted].sub(rf"\g<0>{_GUARD}", value)
            return self._delimiter_pattern.sub(rf"\g<0>{_BOUNDARY}", value)
        if isinstance(value, dict):
            return dict(self.escape_controls(list(value.items()), trusted=trusted))
        if isinstance(value, list | tuple):
            return [self.escape_controls(item, trusted=trusted) for item in value]
        return value

    def encode(self, texts: Sequence[str]) -> list[TokenizedText]:
        """Tokenize texts in which `escape_controls` has been applied to all that users wrote."""
        results = []
        encodings = self._tokenizer.encode_batch(list(texts), add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            ids, offsets = encoding.ids, encoding.offsets
            if _BOUNDARY in text:
                retained = [index for index, token in enumerate(ids) if token != self._boundary_id]
                ids, offsets = [ids[i] for i in retained], [offsets[i] for i in retained]
            results.append(TokenizedText(ids, offsets))
        return results

    def _find_split_patterns(self, delimiters: Iterable[str]) -> Iterable[str]:
        """Yield a pattern for each delimiter that ends one character into its longest token."""
        for delimiter in sorted(delimiters):
            if self.control_pattern.search(delimiter):
                continue
            offsets = self._tokenizer.encode(delimiter, add_special_tokens=False).offsets
            start, stop = max(offsets, key=lambda span: span[1] - span[0], default=(0, 0))
            if stop - start > 1:
                yield f"{re.escape(delimiter[: start + 1])}(?={re.escape(delimiter[start + 1 :])})"


def _compile_alternatives(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")


def _disable_normalization(token: AddedToken) -> AddedToken:
    flags = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip", "special")}
    return AddedToken(token.content, normalized=False, **flags)
