"""Several concepts against one: the time to train their probes, and to score prompts with them.

The one concept is that with the most labelled rows. The default data is the packaged advice set.
"""

import os
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

from harness import (
    create_parser,
    open_model,
    print_header,
    print_row,
    require_agreement,
    run_interleaved_benchmark,
    sample_rows,
)

import probeworthy as pw


def sample_concepts(concepts, row_count):
    """Return each concept's share of one sample of the rows."""
    ids = dict.fromkeys(row.id for rows in concepts.values() for row in rows)
    sample = set(sample_rows(ids, row_count or len(ids)))
    return {name: [row for row in rows if row.id in sample] for name, rows in concepts.items()}


def use_empty_store(job):
    """Return the result of `job`, which finds no stored activations."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, XDG_CACHE_HOME=directory):
        return job()


def score_separately(monitor, prompts):
    return [monitor.score([prompt])[0] for prompt in prompts]


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--label-columns", nargs="+", help="required with --data")
    parser.add_argument("--rows", type=int, help="sample this many rows")
    parser.add_argument("--no-packaged-rows", action="store_true")
    parser.add_argument("--prompts", type=int, default=16, help="scored in each round")
    parser.add_argument("--training-repeats", type=int, default=1)
    options = parser.parse_args(arguments)

    concepts = pw.load_concepts(options.data, options.label_columns)
    concepts = sample_concepts(concepts, options.rows)
    name, model = max(concepts, key=lambda name: len(concepts[name])), open_model(options)
    keywords = {"layer": options.layer, "packaged_rows": not options.no_packaged_rows}
    # The first fit and the model's fingerprint have one-time costs, which neither side should pay.
    warm_up = [{"text": f"Row {index}.", "label": index % 2} for index in range(8)]
    use_empty_store(partial(pw.train, warm_up, model, layer=options.layer, packaged_rows=False))
    print_header("job", f"{name} alone, s", f"{len(concepts)} concepts, s", "ratio")

    def compare_jobs(title, one, several, repeats):
        seconds, results = run_interleaved_benchmark({"one": one, "several": several}, repeats)
        cells = (seconds["one"], seconds["several"], seconds["several"] / seconds["one"])
        print_row(title, *(f"{cell:.2f}" for cell in cells))
        return results["one"], results["several"]

    _, probes = compare_jobs(
        f"train on {len(concepts[name]):,} rows",
        partial(use_empty_store, partial(pw.train, concepts[name], model, **keywords)),
        partial(use_empty_store, partial(pw.train_concepts, concepts, model, **keywords)),
        options.training_repeats,
    )
    prompts = [row.messages for row in sample_rows(concepts[name], options.prompts)]
    monitors = pw.Monitor(probes[name], model), pw.Monitor(probes, model)
    for title, score in (("one at a time", score_separately), ("as a batch", pw.Monitor.score)):
        jobs = (partial(score, monitor, prompts) for monitor in monitors)
        one, several = compare_jobs(f"score {len(prompts)} prompts {title}", *jobs, options.repeats)
        errors = (abs(a.score - b.probes[name].score) for a, b in zip(one, several, strict=True))
        require_agreement(f"the scores of {name}", max(errors), 1e-3)


if __name__ == "__main__":
    main()
