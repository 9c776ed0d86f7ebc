"""The interface of every target: a differentiable scalar function of a text's activations."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from torch import Tensor

from probeworthy.model import Edit, Model, Request, Site, Tokens
from probeworthy.readouts.inputs import build_raw_inputs, stream_inputs
from probeworthy.stats import Floats
from probeworthy.utils.errors import InputError


class Readout(ABC):
    """Maps a text to one or more inputs, and the states of those inputs to a scalar."""

    site: Site
    """The site that is read, or the deepest of several."""
    description: str
    floor: float | None = None
    """The lower bound of the scalar, at which it is inactive, if it has one."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.description!r})"

    @abstractmethod
    def build_inputs(self, model: Model, texts: Sequence[str]) -> list[list[Request]]:
        """Return each text's inputs: requests for one site each, in any number."""

    @abstractmethod
    def __call__(self, *states: Tensor) -> Tensor:
        """Return the scalar, from the float32 [positions, hidden_size] states of each input."""

    def compute_surrogate(self, *states: Tensor) -> Tensor:
        """Return what a search optimises: the scalar, or a substitute where it has no gradient."""
        return self(*states)

    @property
    def axes(self) -> Tensor | None:
        """[k, hidden_size] vectors that span all that is read, if such vectors exist."""
        return None

    def stream_states(
        self, model: Model, texts: Sequence[str], edits: Sequence[Edit] = ()
    ) -> Iterator[tuple[int, list[Tensor]]]:
        """Yield each text's index and the states of its inputs, in any order."""
        if isinstance(texts, str):
            raise InputError("texts must be a list of strings; for one text, pass [text].")
        return stream_inputs(model, self.build_inputs(model, texts), edits=edits)

    def measure(self, model: Model, texts: Sequence[str], edits: Sequence[Edit] = ()) -> Floats:
        """Return the scalar for each text.

        Args:
            model: The model to run.
            texts: The texts to read.
            edits: Interventions that apply during the forward pass.
        """
        values = np.empty(len(texts))
        for index, states in self.stream_states(model, texts, edits):
            values[index] = float(self(*states))
        return values

    def measure_tokens(self, model: Model, text: str) -> list[tuple[str, float]]:
        """Return each token's string, with the scalar of the text up to that token.

        Args:
            model: The model to run.
            text: The text to read.
        """
        strings = _split_token_strings(model, text)
        prefixes = [prefix if prefix.strip() else "." for prefix in accumulate(strings)]
        return list(zip(strings, self.measure(model, prefixes).tolist(), strict=True))


class Latent(Readout):
    """A readout with a value at each token of the raw text. Its scalar is the last token's."""

    max_pooled = False
    """Whether the scalar is the maximum over all tokens instead."""

    @abstractmethod
    def activity(self, states: Tensor) -> Tensor:
        """Return [n] values of [n, hidden_size] states."""

    def get_prefix(self, model: Model) -> Tokens:
        """Return the tokens that precede the text and are not read."""
        return model.vocabulary.bos

    def build_inputs(self, model: Model, texts: Sequence[str]) -> list[list[Request]]:
        span = None if self.max_pooled else 1
        return build_raw_inputs(model, texts, self.site, span, self.get_prefix(model))

    def __call__(self, *states: Tensor) -> Tensor:
        return self.activity(*states).max()

    def measure_tokens(self, model: Model, text: str) -> list[tuple[str, float]]:
        inputs = build_raw_inputs(model, [text], self.site, None, self.get_prefix(model))
        ((_, (states,)),) = stream_inputs(model, inputs)
        values = self.activity(states).tolist()
        return list(zip(_split_token_strings(model, text), values, strict=True))


class Unit(Latent):
    """A neuron or a feature, which can be ablated inside the model."""

    @abstractmethod
    def ablate(self, states: Tensor) -> Tensor:
        """Return [n, hidden_size] `states` without this unit's contribution."""


def match_states(weights: Tensor, states: Tensor) -> Tensor:
    """Return [..., hidden_size] `weights` with the device and dtype of `states`."""
    if weights.shape[-1] != states.shape[-1]:
        raise InputError(
            f"The target has {weights.shape[-1]} dimensions, but this model's states have "
            f"{states.shape[-1]}."
        )
    return weights.to(states)


def _split_token_strings(model: Model, text: str) -> list[str]:
    return list(map(model.chat.create_detokenizer(), model.vocabulary.encode([text])[0]))
