"""Rows under a family of typos, as a probe is given them."""

from collections.abc import Sequence
from dataclasses import replace

from probeworthy.data import Example
from probeworthy.model import ActivationSpec, Model, Rendering
from probeworthy.typos import perturb


def perturb_examples(
    examples: Sequence[Example],
    family: str,
    seed: int,
    model: Model,
    specs: Sequence[ActivationSpec],
    rendering: Rendering,
) -> list[Example]:
    """Perturb every user and tool turn: the highest turn decides, so a clean one would mask typos.

    A row that the typos would push beyond the model's context under `specs` stays clean.
    """
    perturbed = [
        replace(
            row.with_texts(perturb(text, family, seed=seed).text for text in row.texts),
            id=f"{row.id} ({family})",
        )
        for row in examples
    ]
    for spec in specs:
        fits = model.fits_context(perturbed, spec, rendering)
        perturbed = [a if ok else b for a, b, ok in zip(perturbed, examples, fits, strict=True)]
    return perturbed
