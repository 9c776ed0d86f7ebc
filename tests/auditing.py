"""Quick audits of the tiny model, on rows whose signal is known."""

import random

from synthetic import MARKER, WORDS

import probeworthy as pw
from probeworthy.training.methods import LinearMethod

MEAN = LinearMethod([pw.ActivationSpec(0, span=None)], name="mean")
ENDING = LinearMethod([pw.ActivationSpec(0, span=2)], name="ending")  # reads the last character


def run_quick_audit(rows, model, **options):
    return pw.audit(rows, model, **{"heads": MEAN, "folds": 2, "typos": "none"} | options)


def make_source_rows(count, markers=(MARKER,), seed=0):
    """One source for each marker, which half of its rows, the positive ones, end in."""
    generator, rows = random.Random(seed), []
    for index in range(count):
        source, label = index // 2 % len(markers), index % 2
        text = " ".join(generator.choices(WORDS, k=7)) + markers[source] * label
        rows.append({"text": text, "label": label, "source": f"source{source}"})
    return rows
