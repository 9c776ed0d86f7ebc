"""Build a direction, switch it off from the input, and ask whether behaviour follows.

    python examples/researcher.py [CONTRAST] [--model NAME]

CONTRAST has texts of two classes. Without it, the packaged set for evaluation awareness is used.
The default model is too small to answer the behavioural question, so expect "inconclusive".
"""

import argparse
from pathlib import Path

import probeworthy as pw
from probeworthy.data import Contrast, load_contrast
from probeworthy.latents import last_states
from probeworthy.model import Site

OUT = Path("probeworthy-out/researcher")
SEED = 0
BUDGET = {"length": 8, "steps": 10, "batch": 24}  # for a CPU; the defaults search further

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("contrast", nargs="?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
arguments = parser.parse_args()
model, rows = pw.load_model(arguments.model), load_contrast(arguments.contrast)

# With the same seed the study makes the same split, so its tests use rows that are new to this.
build, layer = Contrast.split(rows, SEED).build, model.layers // 2
direction = pw.Direction.fit(last_states(model, build.texts, Site(layer)), build.labels, layer)

# One search shows that the latent can be moved.
best = pw.minimize(model, direction, seed=SEED, **BUDGET).best
print(f"z {best.z:.1f}, XE {best.xe:.1f}: {best.text!r}")

# Only the placebos and the other controls show whether that means anything.
study = pw.suppress(
    rows, model, target=direction, seeds=2, bodies=2, windows=200, seed=SEED, **BUDGET
)
study.save(OUT)
print(study.results.verdict.headline)
print(f"Report: {OUT / 'report.html'}")
