"""Tokenization of raw text, without a chat template, and the tokens that a search may use."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from probeworthy.model.chat.plaintext import PlainTokenizer

type Tokens = tuple[int, ...]

_INVALID_UTF8_BYTES = (0xC0, 0xC1, *range(0xF5, 0x100))


class Vocabulary:
    """A model's tokens and their embeddings. Control strings in a text are tokenized as text."""

    def __init__(self, module: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self._module, self._backend = module, tokenizer.backend_tokenizer
        self._plain = PlainTokenizer(self._backend, str(tokenizer.chat_template))
        bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        self.bos: Tokens = () if bos is None else (bos,)
        """The tokens that precede a text whose latents are read."""
        self.start: Tokens = self.bos or (eos or 0,)
        """The context from which a text's first token is predicted."""

    def encode(self, texts: Iterable[str]) -> list[Tokens]:
        """Tokenize each of `texts`, adding no special token."""
        escaped = [self._plain.escape_controls(text, trusted=False) for text in texts]
        return [tuple(tokens.ids) for tokens in self._plain.encode(escaped)]

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        """Return the text of each of `sequences`, special tokens included."""
        batch = [list(tokens) for tokens in sequences]
        return list(self._backend.decode_batch(batch, skip_special_tokens=False))

    @cached_property
    def token_strings(self) -> list[str]:
        """Each token's string, decoded in isolation."""
        size = min(self._backend.get_vocab_size(), self._module.config.get_text_config().vocab_size)
        return self.decode([token] for token in range(size))

    @cached_property
    def embeddings(self) -> Tensor:
        """[tokens, d] outputs of the embedding module, which may scale its weights."""
        embed = self._module.get_input_embeddings()
        with torch.no_grad():
            table: Tensor = embed(torch.arange(len(self.token_strings), device=self._module.device))
        return table

    @cached_property
    def writable(self) -> Tensor:
        """[tokens] mask of the tokens that are printable, trained and not added tokens."""
        mask = torch.tensor(
            [
                text.isprintable() and text != "" and "\ufffd" not in text
                for text in self.token_strings
            ]
        )
        mask[[token for token in self._backend.get_added_tokens_decoder() if token < len(mask)]] = 0
        return mask & ~self._find_untrained_tokens().cpu()

    def _find_untrained_tokens(self) -> Tensor:
        """Return a mask of tokens with a small input embedding or an untrained output embedding.

        Weight decay shrinks the input rows of untrained tokens, and their output rows all move in
        one direction, which is estimated from the bytes that are invalid in UTF-8.
        """
        norms: Tensor = self.embeddings.norm(dim=1).float()
        is_small = norms < norms.median() / 4
        names = (name for byte in _INVALID_UTF8_BYTES for name in (chr(byte), f"<0x{byte:02X}>"))
        byte_ids = (token for token in map(self._backend.token_to_id, names) if token is not None)
        untrained_ids = [token for token in byte_ids if self.token_strings[token] == "\ufffd"]
        if not untrained_ids:
            return is_small
        rows: Tensor = self._module.get_output_embeddings().weight.detach()[: len(is_small)]
        centered = rows - rows.mean(0)
        similarity = cosine_similarity(centered, centered[untrained_ids].mean(0))
        return is_small | (similarity > 0.8).to(is_small)
