"""The one description of which activations are read."""

from dataclasses import dataclass, field
from typing import Literal, SupportsIndex, get_args

from probeworthy.data.segments import Segmentation
from probeworthy.model.chat.rendering import Fork
from probeworthy.model.engine.sites import Site
from probeworthy.model.tokenization import Tokenization
from probeworthy.utils.errors import InputError

SiteKind = Literal["output", "input", "neurons"]


@dataclass(frozen=True)
class ActivationSpec:
    """Which activations of a conversation are read. The system prompt and tools are not part of it.

    Args:
        layer: The block, counted from 0.
        site: The block's "output" (before any final norm), its "input", or its MLP's "neurons".
        span: How many of a turn's last tokens are read, or None for all of them.
        fork: A suffix that follows the turn. The span then ends at the end of the suffix.
        chat_template: If False, a turn is read as raw text after one BOS token.
        segmentation: The roles that are read, and whether with their history or in windows.
        tokenization: Read a whole sequence, as transformers tokenizes it, in place of a turn.
    """

    layer: int
    site: SiteKind = "output"
    span: int | None = 1
    fork: Fork | None = None
    chat_template: bool = True
    segmentation: Segmentation = field(default_factory=Segmentation)
    tokenization: Tokenization | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layer, SupportsIndex):
            raise InputError(f"layer must be an integer, got {self.layer!r}.")
        object.__setattr__(self, "layer", int(self.layer))
        if self.site not in (kinds := get_args(SiteKind)):
            raise InputError(f"site must be one of {', '.join(kinds)}, got {self.site!r}.")
        if self.span is not None and not (isinstance(self.span, int) and self.span >= 1):
            raise InputError(f"span must be an integer >= 1 or None, got {self.span!r}.")
        if not isinstance(self.fork, Fork | None):
            raise InputError(f"fork must be a Fork, as in Fork('assistant'), got {self.fork!r}.")
        if self.fork and self.tokenization:
            raise InputError("fork and tokenization each set where a span ends; give only one.")
        if self.fork and not self.chat_template:
            raise InputError(
                "A fork is placed by the chat template, so it needs chat_template=True."
            )
        is_response = self.segmentation.scope == "response"
        if is_response and (self.fork or self.tokenization or not self.chat_template):
            raise InputError(
                "An answer is read as it is generated, so it takes no fork, no tokenization and no "
                "chat_template=False."
            )

    @property
    def engine_site(self) -> Site:
        return Site(self.layer, self.site)
