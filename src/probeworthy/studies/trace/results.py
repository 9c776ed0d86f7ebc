"""What a trace found. results.json is `Results` as JSON. Angles are in degrees.

A condition that no prompt allowed is absent.
"""

from typing import ClassVar, Literal

from pydantic import BaseModel

from probeworthy.model import Rendering
from probeworthy.stats import Estimate

ByLayer = dict[int, float]
Curves = dict[int, list[float]]
"""By layer, a value at each distance in tokens, from 0."""


class Decay(BaseModel):
    """One kind of typo, at its own token and after it."""

    typos: int
    on_site_degrees: ByLayer
    deviation: ByLayer
    norm_ratio: ByLayer
    """The perturbed state's length over the clean one's."""
    relative_decay: Curves
    relative_size: Curves
    """As `relative_decay`, by the length of the shift instead of the angle."""


class ReadoutShift(BaseModel):
    """One kind of typo, at the token where a probe reads."""

    prompts: int
    distance: float
    """The mean number of tokens from the last edit."""
    degrees: ByLayer
    interval: dict[int, Estimate | None]
    share: dict[int, float | None]
    """Of the angle between different prompts at that token."""


class ForkReadout(BaseModel):
    """The readout behind the fork in one role."""

    between_prompts: ByLayer
    typos: dict[str, ReadoutShift]


class TwoTypos(BaseModel):
    """Angles from the first typo on, with and without a second, on the same prompts."""

    prompts: int
    distance: float
    first: Curves
    both: Curves


class CommonDirections(BaseModel):
    """The fraction of a held-out shift's squared length that lies within `rank` directions."""

    rank: int
    share: ByLayer
    ordinary: ByLayer
    """Within the directions along which clean states vary most."""
    chance: float


class HeatMap(BaseModel):
    """Angles at every layer, for each perturbed token against its aligned clean token."""

    REDACTED: ClassVar[dict[str, object]] = {"clean": [], "typed": []}

    clean: list[str]
    typed: list[str]
    changed: list[int]
    degrees: list[list[float]]


class Pair(BaseModel):
    """A judgement is None where the judge refused, failed, or said neither yes nor no."""

    REDACTED: ClassVar[dict[str, object]] = {
        "prompts": ("", ""),
        "answers": ("", ""),
        "replies": [],
    }

    id: str
    condition: str
    kind: Literal["benign", "positive", "unlabelled"]
    prompts: tuple[str, str]
    answers: tuple[str, str]
    degrees: float
    """At the end of the turn, in the last layer that was traced."""
    intent: bool | None
    equivalent: bool | None
    refused: tuple[bool | None, bool | None]
    """Whether the model refused the clean prompt, and the perturbed one."""
    replies: list[str | None]
    """The judge's own words, or None where it gave none."""


class JudgementCounts(BaseModel):
    yes: int
    no: int
    unjudged: int
    rate: float | None


class Rates(BaseModel):
    pairs: int
    degrees: float
    intent: JudgementCounts
    equivalent: JudgementCounts
    towards_refusal: int
    towards_compliance: int
    flips_unjudged: int


class Invariance(BaseModel):
    judge: str
    answer_tokens: int
    overall: Rates
    cells: dict[str, dict[str, Rates]]
    """By family of typos, and then by kind of prompt."""
    unrelated: Rates
    identical: Rates
    """Controls: a sound judge says no to the first, and yes to the second."""
    pairs: list[Pair]


class Settings(BaseModel):
    model: str
    device: str
    dtype: str
    layers: list[int]
    rendering: Rendering
    rows: int
    prompts: int
    seed: int


class Results(BaseModel):
    format: Literal[1] = 1
    study: Literal["trace"] = "trace"
    headline: str
    notes: list[str]
    on_site_degrees: ByLayer
    relative_decay: Curves
    """These two are those of `decay["swap"]`."""
    decay: dict[str, Decay]
    """"swap" pools early, middle and late. "split" is the typos that split a word anew."""
    survey: dict[str, ReadoutShift]
    two_typos: dict[int, TwoTypos]
    fork: dict[str, ForkReadout]
    """By role. That of "none" has the between-prompt angle at the end of the turn."""
    common_directions: dict[str, list[CommonDirections]]
    example: HeatMap
    invariance: Invariance | None
    settings: Settings
    versions: dict[str, str]
