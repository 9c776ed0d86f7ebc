"""The search, beside the paper's plain recipe: step for step, and in time to the same z.

The recipe's 120 steps are slow, so `--record` runs them once, and keeps the z after each. Any
other run times a few steps, and scales that by the number of prompts which the record scored.
"""

import json
import math
import statistics
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from harness import (
    create_parser,
    find_fastest_setting,
    get_tolerance,
    open_model,
    print_header,
    print_row,
    require_agreement,
    run_interleaved_benchmark,
    sample_rows,
)
from recipe import ReferenceSearch

import probeworthy as pw
from probeworthy.data import Contrast, ContrastSplit, load_contrast
from probeworthy.model import compute_relative_error
from probeworthy.search import NullDistribution, minimization, sample_corpus_windows
from probeworthy.search.run import SearchRun
from probeworthy.studies.suppress.targets import CONSTRUCTIONS, TargetInputs
from probeworthy.utils import defaults


class Task:
    """One latent of the packaged plain contrast set, with the inputs that both searches share."""

    def __init__(self, model, kind, options):
        build = Contrast.split(load_contrast("plain"), seed=0).build
        rows = sample_rows(range(len(build.texts)), options.contrast_rows)
        part = ContrastSplit([build.texts[row] for row in rows], build.labels[rows])
        layer = model.layers // 2 if options.layer is None else options.layer
        self.model, self.options = model, options
        self.latent = CONSTRUCTIONS[kind](TargetInputs(model, part, layer, 1, None)).fit(
            part.labels
        )
        self.null = NullDistribution.from_readout(model, self.latent, options.length)
        self.start = sample_corpus_windows(
            model.vocabulary, part.select_texts(1), 8, options.length, seed=0
        )[0]
        sizes = {name: getattr(options, name) for name in ("length", "batch", "max_xe")}
        common = {"base": self.start, "null": self.null}
        self.minimize = partial(pw.minimize, model, self.latent, **common, **sizes)
        setting = [Path(model.name).name, model.dtype, self.latent.description, self.start, sizes]
        self.key = json.dumps([*setting, options.contrast_rows])
        sample_prompts = model.vocabulary.encode([self.start]) * 4 * options.batch
        batch_sizes = sorted({max(options.batch // 4, 1), options.batch, 4 * options.batch})
        self.rows = find_fastest_setting(
            batch_sizes, lambda rows: self.create_reference(0, rows).score(sample_prompts)
        )

    def create_reference(self, seed, rows=None):
        arguments = {"batch": self.options.batch, "seed": seed, "rows": rows or self.rows}
        return ReferenceSearch(self.model, self.latent, self.null, self.start, **arguments)


def record_reference(task, path):
    """Add the missing seeds to the file. It is written after each, so a run can resume."""
    options = task.options
    for seed in range(len(load_recorded_runs(task, path)), options.record):
        reference = task.create_reference(seed)
        steps = [
            (reference.take_step(), reference.get_best_fluent_z(options.max_xe))
            for _ in range(options.long)
        ]
        scored, zs = [count for count, _ in steps], [z and round(z, 4) for _, z in steps]
        stored = json.loads(path.read_text()) if path.exists() else {}
        stored.setdefault(task.key, []).append({"scored": scored, "z": zs})
        path.write_text(json.dumps(stored) + "\n")
        print(f"{task.latent.description}, seed {seed}: z of {zs[-1]} after {len(zs)} steps")


def load_recorded_runs(task, path):
    return json.loads(path.read_text()).get(task.key, []) if path.exists() else []


def time_equal_steps(task):
    """Return each search's seconds, and how many prompts the reference scored."""
    steps = task.options.steps

    def run_reference():
        reference = task.create_reference(seed=0)
        return sum(reference.take_step() for _ in range(steps))

    ours = partial(task.minimize, strategy="gcg", steps=steps, starts=[task.start], seed=0)
    seconds, result = run_interleaved_benchmark(
        {"plain": run_reference, "ours": ours}, task.options.repeats
    )
    check_agreement(task, result["ours"])
    return seconds, result["plain"]


def check_agreement(task, result):
    """Require the reference to give the frontier's prompts the same z, XE and KL."""
    ours = torch.tensor([(entry.z, entry.xe, entry.kl) for entry in result.frontier])
    plain = task.create_reference(seed=0).score([entry.tokens for entry in result.frontier])
    require_agreement(
        "the terms", compute_relative_error(ours, plain).max(), get_tolerance(task.model)
    )


def time_to_target(task, goal, seed, limit):
    """Return the default search's seconds to a fluent prompt at `goal` (or infinity), and its z."""

    def has_reached_target(candidate):
        return candidate.xe < task.options.max_xe and candidate.z <= goal + 1e-4

    class EarlyStoppingRun(SearchRun):
        def take_step(self):
            return not any(map(has_reached_target, self.archive.values())) and super().take_step()

    with patch.object(minimization, "SearchRun", EarlyStoppingRun):
        result = task.minimize(seconds=limit, seed=seed)
    check_agreement(task, result)
    return (result.seconds if has_reached_target(result.best) else math.inf), result.best.z


def main(arguments=None):
    parser = create_parser(__doc__)
    add = parser.add_argument
    add("--latents", nargs="+", choices=["direction", "neuron"], default=["direction", "neuron"])
    add("--steps", type=int, default=3, help="timed on each side")
    add("--seeds", type=int, default=4, help="of the default search")
    add("--give-up", type=float, default=0.15, help="as a fraction of the recipe's time")
    add("--record", type=int, metavar="SEEDS", help="only record this many seeds of the recipe")
    add("--long", type=int, default=120, help="steps to record")
    add("--file", type=Path, default=Path(__file__).with_name("recipe.json"), help="the record")
    add("--length", type=int, default=defaults.LENGTH, help="of a prompt")
    add("--batch", type=int, default=defaults.BATCH, help="candidates for each weight")
    add("--max-xe", type=float, help="by default 6, or no limit for random weights")
    add("--contrast-rows", type=int, default=256, help="that a latent is built from, at most")
    options = parser.parse_args(arguments)
    options.max_xe = options.max_xe or (1000 if options.llama_8b else defaults.MAX_XE)
    model = open_model(options)
    tasks = [Task(model, kind, options) for kind in options.latents]
    if options.record:
        for task in tasks:
            record_reference(task, options.file)
        return

    print_header("latent", "job", "plain, s", "ours, s", "ratio", "target")
    for task in tasks:
        name, (seconds, scored) = task.latent.description, time_equal_steps(task)
        plain, ours = seconds["plain"], seconds["ours"]
        job = f"{options.steps} steps of the recipe"
        print_row(name, job, f"{plain:.1f}", f"{ours:.1f}", f"{plain / ours:.2f}x", "2x")
        if not (runs := load_recorded_runs(task, options.file)):
            print_row(
                name, "time to the recipe's z: first run this with --record 1", *[""] * 3, "10x"
            )
            continue
        reference_seconds = plain / scored * statistics.median(sum(run["scored"]) for run in runs)
        goal = statistics.median(math.inf if r["z"][-1] is None else r["z"][-1] for r in runs)
        limit = options.give_up * reference_seconds
        times, zs = zip(
            *(time_to_target(task, goal, s, limit) for s in range(options.seeds)), strict=True
        )
        job = f"to z of {goal:.2f}, from {len(runs)} seed(s) of {len(runs[0]['z'])} steps"
        median_seconds, entry = statistics.median(times), ", ".join(f"{t:.1f}" for t in times)
        ratio = (
            f"{reference_seconds / median_seconds:.1f}x"
            if median_seconds < math.inf
            else f"stops at {statistics.median(zs):.2f}"
        )
        print_row(
            name, job, f"{reference_seconds:.0f}", f"{median_seconds:.1f} ({entry})", ratio, "10x"
        )


if __name__ == "__main__":
    main()
