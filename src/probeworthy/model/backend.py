"""What probes, the monitor and the server need of a runtime. `Model` is one such backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from torch import Tensor

from probeworthy.data import Example
from probeworthy.data.segments import Segment
from probeworthy.model.activations import Activations
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.identity import ModelIdentity
from probeworthy.model.spec import ActivationSpec

type Reads = Mapping[ActivationSpec, Sequence[Segment]]
"""The segments that are read under each spec."""

type TokenStates = Mapping[ActivationSpec, Tensor]
"""One token's [hidden_size] states under each spec, on the CPU."""

type FinishReason = Literal["stop", "length", "content_filter"]


class Generation(Protocol):
    """One answer to decode. A backend calls none of its methods once `is_finished` is true."""

    prefix: Any
    """A result of `Backend.prefill_conversations`."""
    max_new_tokens: int
    specs: Sequence[ActivationSpec]
    """What is read of each generated token. It is empty unless a probe watches the answer."""

    @property
    def is_finished(self) -> bool:
        """Whether the answer has ended. `add_token` can end it, so check after each token."""

    def add_token(self, token: int, states: TokenStates | None = None) -> None:
        """Receive the next token and, unless it is an end token, its own states under `specs`.

        Those come from the decoding step after the one that sampled the token.
        """

    def finish(self, reason: FinishReason) -> None:
        """End the answer, after an end token ("stop") or `max_new_tokens` ("length")."""

    def fail(self, error: Exception) -> None:
        """End this answer with an error that does not affect the others."""


@runtime_checkable
class Backend(Protocol):
    """A runtime that turns segments of conversations into activations, and generates answers.

    A *prefix* is the backend's own record of a prefilled prompt. Callers read only its `tokens`.
    """

    name: str
    context_length: int | None
    """A longer sequence raises `ContextLengthError`. A server may lower it."""

    def verify_identity(self, identity: ModelIdentity, rendering: Rendering) -> None:
        """Raise InputError unless this runs the model that `identity` describes."""

    def extract_activations(
        self, reads: Reads, rendering: Rendering, *, quiet: bool = False, start: Any = None
    ) -> dict[ActivationSpec, Activations]:
        """Return, for each spec, one row of finite activations on the CPU for each segment.

        `quiet` hides any progress bar, and `start` is a prefix whose computation may be reused.
        """

    def prefill_conversations(
        self, examples: Sequence[Example], reads: Reads, rendering: Rendering
    ) -> tuple[list[Any], dict[ActivationSpec, Activations]]:
        """Return a prefix for each example, and `extract_activations(reads)` from those passes."""

    def generate(
        self,
        generations: Sequence[Generation],
        *,
        on_step: Callable[[], object] | None = None,
        **options: Any,
    ) -> None:
        """Decode until all `generations` are finished.

        Args:
            generations: The answers, which may be decoded in any order.
            on_step: Called between forward passes. It may call `extract_activations`.
            **options: `seed`, and sampling options under the names that transformers uses.
        """

    def count_tokens(self, text: str) -> int:
        """Return the number of tokens in `text`, without a chat template."""

    def create_detokenizer(self) -> Callable[[int], str]:
        """Return a function from an answer's successive tokens to the text that each completes."""

    def list_token_strings(
        self, segment: Segment, spec: ActivationSpec, rendering: Rendering
    ) -> list[str]:
        """Return the text of each token that `spec` reads of `segment`."""
