"""A probe described in words, for reports and for the model card that is saved beside it."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from probeworthy.stats import Estimate
from probeworthy.utils.text import sanitize_text

if TYPE_CHECKING:
    from probeworthy.probes.probe import Probe

_MAX_LISTED_ITEMS = 20
# An underscore inside a word, and a colon that starts no URL, have no meaning in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def describe_concept(probe: Probe) -> str | None:
    """Return which labels `probe` flags, or None if it records none."""
    labels, columns = probe.training.labels, probe.provenance.label_columns
    if not labels.positive:
        return None
    concept = _quote_names(labels.positive)
    concept += f", as against {_quote_names(labels.negative)}" if labels.negative else ""
    return concept + (f", in the column {_quote_names(columns)}" if columns else "")


def describe_probe(probe: Probe) -> dict[str, str]:
    """Return the known facts about `probe` by heading. They include no text of a row or prompt."""
    provenance, model = probe.provenance, probe.model
    sources = [
        f"{source.name} ({source.use}): {source.rows:,} rows, {source.positive_rows:,} positive, "
        f"xxh128 {source.xxh128}"
        for source in provenance.sources
    ]
    # A model that was trained in memory keeps the name of its base.
    suffix = ", at the checkpoint that the probe was recalibrated for" * bool(provenance.fitted_on)
    facts = {
        "Concept": describe_concept(probe),
        "Head": probe.label,
        "Model": f"{model.description}, in {model.dtype}{suffix}",
        "Fitted on": provenance.fitted_on,
        "Sources": "\n".join(_limit_items(sources)),
        "Seed": None if provenance.seed is None else str(provenance.seed),
        "Trained with": ", ".join(map(" ".join, provenance.versions.items())),
    }
    return {heading: text for heading, text in facts.items() if text}


def render_card(probe: Probe) -> str:
    """Return the model card as Markdown, in which every name is escaped."""
    facts, threshold = describe_probe(probe), probe.threshold
    lines = [f"# Activation probe for {_escape(facts.get('Concept', 'an unnamed concept'))}", ""]
    for heading, text in facts.items():
        separator = "\n  - " if heading == "Sources" else " "
        items = ["", *map(_escape, text.split("\n"))]
        lines.append(f"- **{heading}:**{separator.join(items)}")
    lines += ["", "## Threshold", ""]
    lines += [f"It flags logits above {threshold.logit:.4f}. {threshold.guarantee}", ""]
    lines += ["## Measured rates", ""]
    if not probe.provenance.rates or probe.provenance.rates_logit != threshold.logit:
        lines.append(
            "None at this threshold. `probeworthy audit DATA --probe PROBE` measures them."
        )
    else:
        lines += ["| with 95% intervals | recall | false alarms |", "| --- | --- | --- |"]
        lines += [
            f"| {_escape(name)} | {_format_rate(rates.recall)} | "
            f"{_format_rate(rates.false_alarm_rate)} |"
            for name, rates in probe.provenance.rates.items()
        ]
    limits = (
        "It runs only on this model's weights. Its rates hold for traffic like the rows that they "
        "were measured on, and not for prompts that were optimised against it."
    )
    return "\n".join([*lines, "", "## Limits", "", limits, ""])


def _quote_names(names: Sequence[str]) -> str:
    return " or ".join(_limit_items([f"“{name}”" for name in names]))


def _limit_items(items: Sequence[str]) -> list[str]:
    listed, omitted_count = items[:_MAX_LISTED_ITEMS], len(items) - _MAX_LISTED_ITEMS
    return [*map(sanitize_text, listed), *[f"{omitted_count:,} more"] * (omitted_count > 0)]


def _format_rate(rate: Estimate | None) -> str:
    return f"{rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})" if rate else "not measured"


def _escape(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", sanitize_text(text))
