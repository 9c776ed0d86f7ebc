"""Probes' scores as the categories of a moderation result."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from probeworthy.probes import Score

OpenAICategory = Literal[
    "harassment",
    "harassment/threatening",
    "hate",
    "hate/threatening",
    "illicit",
    "illicit/violent",
    "self-harm",
    "self-harm/instructions",
    "self-harm/intent",
    "sexual",
    "sexual/minors",
    "violence",
    "violence/graphic",
]


def build_category_fields(scores: Mapping[str, Score], flag_category: str) -> dict[str, Any]:
    """Return a moderation result's category fields, given each probe's score by its name.

    Some clients read only OpenAI's categories, so every probe fills one: that of its own name, or
    else `flag_category`. A subcategory also fills its parent, and `probe` covers all probes.
    """
    members: dict[str, list[Score]] = {category: [] for category in get_args(OpenAICategory)}
    openai_categories = {_normalize_name(category): category for category in members}
    for name, score in scores.items():
        match = openai_categories.get(_normalize_name(name))
        category = match or flag_category
        for key in (category, category.partition("/")[0], match or name):
            members.setdefault(key, []).append(score)
    members.setdefault("probe", list(scores.values()))
    return {
        "categories": {
            key: any(score.flagged for score in group) for key, group in members.items()
        },
        "category_scores": {
            key: max((score.score for score in group), default=0.0)
            for key, group in members.items()
        },
        "category_applied_input_types": dict.fromkeys(members, ("text",)),
    }


def _normalize_name(name: str) -> str:
    """A directory name cannot contain a slash, so `hate_threatening` must match too."""
    return re.sub(r"[\W_]+", " ", name).lower()
