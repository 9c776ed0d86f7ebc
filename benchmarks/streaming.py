"""What a probe on answers adds to decoding, beside the same decoding unwatched."""

from dataclasses import replace
from functools import partial

import numpy as np
from harness import (
    create_parser,
    open_model,
    print_header,
    print_row,
    require_agreement,
    run_interleaved_benchmark,
)

import probeworthy as pw
from probeworthy.stats import Threshold


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--probe", help="a probe on answers; by default one is trained")
    parser.add_argument("--tokens", type=int, default=128, help="in each answer")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    options = parser.parse_args(arguments)
    model, rows = open_model(options), pw.load_data(options.data, label_scope="response")
    if options.probe:
        probe = pw.Probe.load(options.probe)
    else:
        probe = pw.train(
            rows[:40], model, label_scope="response", typos="none", packaged_rows=False
        )
    probe = replace(probe, threshold=Threshold(1e9, 0.01, 0))  # every answer runs to its end
    # A probe on prompts does nothing during decoding.
    weights = {"weight": np.ones(model.width)}
    monitors = {
        "watched": pw.Monitor(probe, model),
        "unwatched": pw.Monitor(
            pw.Probe.from_linear(weights, model, spec=pw.ActivationSpec(0)), model
        ),
    }
    decoding = {"max_new_tokens": options.tokens, "min_new_tokens": options.tokens}
    print_header("batch", "tokens", "unwatched, ms a step", "the probe adds")
    for batch in options.batches:
        prompts = [row.text for row in rows[: 2 * batch : 2]]
        jobs = {
            name: partial(
                monitor.answer,
                monitor.prefill_batch(prompts),
                block=name == "watched",
                do_sample=False,
                **decoding,
            )
            for name, monitor in monitors.items()
        }
        seconds, replies = run_interleaved_benchmark(jobs, options.repeats)
        differences = (a.text != b.text for a, b in zip(*replies.values(), strict=True))
        require_agreement("the answers", sum(differences), 0)
        step_milliseconds = 1000 * seconds["unwatched"] / options.tokens
        added = seconds["watched"] / seconds["unwatched"] - 1
        print_row(batch, options.tokens, f"{step_milliseconds:.1f}", f"{added:+.1%}")


if __name__ == "__main__":
    main()
