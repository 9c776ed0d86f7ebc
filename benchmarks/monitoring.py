"""What a forked probe adds to a prefill, beside plain transformers in one run."""

from harness import create_parser, open_model

from probeworthy.studies.reproduce.overhead import measure_overhead


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[75, 235, 560, 1500])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--prompts", type=int, default=32, help="timed in each cell")
    options = parser.parse_args(arguments)

    overhead = measure_overhead(
        open_model(options),
        lengths=options.lengths,
        batches=options.batches,
        prompts=options.prompts,
        layer=options.layer,
    )
    print("| tokens | batch | pairs | plain, ms | monitor adds | of a separate pass |")
    print("| --- " * 6 + "|")
    for length, timings in overhead.timings.items():
        for batch, timing in timings.items():
            interval = " ({:+.1%} to {:+.1%})".format(*timing.interval) if timing.interval else ""
            fraction = "" if timing.of_separate_pass is None else f"{timing.of_separate_pass:.2f}"
            cells = f"{timing.plain_ms:,.0f} | {timing.added:+.1%}{interval} | {fraction}"
            print(f"| {length} | {batch} | {timing.pairs} | {cells} |")


if __name__ == "__main__":
    main()
