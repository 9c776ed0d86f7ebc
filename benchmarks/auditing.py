"""The default audit, in tuned reads: its time over that of baseline (b) on the same rows.

The tuned read stops at two thirds of the depth. All audits share one store, which starts empty.
"""

import os
import tempfile
from functools import partial
from itertools import product

import readers
from harness import create_parser, open_model, print_header, print_row, sample_rows, time_call
from reading import render_requests

import probeworthy as pw
from probeworthy.training.extraction import extract_activations, plan_extraction
from probeworthy.training.methods import list_specs
from probeworthy.training.methods.hardened import build_hardened_method
from probeworthy.training.methods.packaged import build_packaged_variant
from probeworthy.training.train import prepare_task

CHANGED_FRACTION = 0.05


def time_tuned_read(model, rows, sample_tokens):
    device, requests = model.module.device, render_requests(model, [row.text for row in rows])
    forward = readers.make_hooked_forward(model.module, round(2 * model.layers / 3) - 1)
    batch_tokens = readers.find_best_batch_tokens(forward, device, requests, sample_tokens)
    return time_call(partial(readers.read_tuned, forward, device, requests, batch_tokens))[0]


def read_packaged_rows(model, rows):
    task = prepare_task(rows, model, rendering=pw.Rendering())
    specs = list_specs(build_hardened_method(task, (), None, packaged_rows=False))
    variants = [build_packaged_variant(task, kind) for kind in ("pairs", "neutral")]
    extract_activations(plan_extraction(task, product(variants, specs)))


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="to audit, at most")
    parser.add_argument("--sample-tokens", type=int, default=4096, help="to time a batch size on")
    options = parser.parse_args(arguments)
    model, rows = open_model(options), pw.load_data(options.data)
    rows = sample_rows(rows, round(options.rows * (1 + CHANGED_FRACTION)))
    changed_count = round(len(rows) * CHANGED_FRACTION / (1 + CHANGED_FRACTION))
    before, after = rows[: len(rows) - changed_count], rows[changed_count:]
    tuned_seconds = time_tuned_read(model, before, options.sample_tokens)
    jobs = {
        "packaged rows, once for each model": partial(read_packaged_rows, model, rows),
        f"an audit of {len(before):,} new rows": partial(pw.audit, before, model),
        f"again, with {changed_count} rows changed": partial(pw.audit, after, model),
    }
    print_header("job", "seconds", f"in tuned reads of {tuned_seconds:.1f} s", "target")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory
        for (name, job), target in zip(jobs.items(), (3, 5, 1.5), strict=True):
            seconds, _ = time_call(job)
            print_row(name, f"{seconds:.1f}", f"{seconds / tuned_seconds:.2f}", target)


if __name__ == "__main__":
    main()
