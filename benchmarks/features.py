"""`score`, `trace` and `suppress`, from Python and as commands, beside the hardware's ceiling.

The fraction of the ceiling counts the products that the model's own layers made, so it shows what
else takes time, and not whether each product was needed.
"""

import json
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ceiling import measure_flop_rates
from harness import (
    COMMAND,
    create_parser,
    open_model,
    print_header,
    print_row,
    sample_rows,
    time_call,
)

import probeworthy as pw
from probeworthy.data import LONG_PROMPTS
from probeworthy.model.engine.sites import find_blocks

SIZES = {
    "score": {"small": {"prompts": 16}, "large": {"prompts": 512}},
    "trace": {"small": {"prompts": 2}, "large": {"prompts": 40}},
    "suppress": {"small": {"seeds": 1, "bodies": 0, "windows": 50, "batch": 8}, "large": {}},
}


def prepare_score(model, options, directory, prompts):
    """A feature's call from Python, and the same as a command's arguments."""
    if not (probe := directory / "probe").exists():
        rows = sample_rows(pw.load_data(), options.training_rows)
        pw.train(rows, model, head="committee", layer=options.layer).save(probe)
    path = write_prompts(
        sample_rows(pw.load_data(options.data, labels="ignored"), prompts), directory
    )
    return lambda: pw.Monitor(probe, model).score(pw.load_data(path)), [probe, path]


def prepare_trace(model, options, directory, prompts):
    examples = pw.load_data(options.data or LONG_PROMPTS, labels="ignored")
    path = write_prompts(sample_rows(examples, prompts), directory)
    return partial(pw.trace, path, model), [path, "--out", directory / "trace"]


def prepare_suppress(model, options, directory, **settings):
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return partial(pw.suppress, None, model, **settings), [*flags, "--out", directory / "suppress"]


FEATURES = {"score": prepare_score, "trace": prepare_trace, "suppress": prepare_suppress}


def write_prompts(examples, directory):
    path = directory / "prompts.jsonl"
    path.write_text("".join(json.dumps({"text": example.text}) + "\n" for example in examples))
    return path


def run_command(arguments):
    subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)


@contextmanager
def count_operations(model):
    """The operations in each product with a weight. A pass with gradients makes it twice."""
    operations = []

    def record_product(layer, inputs, output):
        rows = output.shape[:-1].numel()
        operations.append(2 * rows * layer.weight.numel() * (1 + output.requires_grad))

    with ExitStack() as hooks:
        for layer in [*find_blocks(model.module).modules(), model.module.get_output_embeddings()]:
            if getattr(getattr(layer, "weight", None), "ndim", 0) == 2:
                hooks.enter_context(layer.register_forward_hook(record_product))
        yield operations


def main(arguments=None):
    parser = create_parser(__doc__)
    add = parser.add_argument
    add("--features", nargs="+", choices=SIZES, default=list(SIZES))
    add("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    add("--commands", nargs="*", default=["small"], help="the sizes that also run as a command")
    add("--training-rows", type=int, default=200, help="of the probe that scores")
    add("--ceiling-rows", type=int, help="of the ceiling's largest product")
    options = parser.parse_args(arguments)
    model = open_model(options)
    ceiling = max(measure_flop_rates(model, options.ceiling_rows).values())
    loading = ["--model", options.model, f"--device={model.module.device}", "--dtype", model.dtype]

    print_header(
        "feature", "size", "from Python, s", "of the ceiling", "its report, s", "command, s"
    )
    with tempfile.TemporaryDirectory() as name:
        for feature in options.features:
            for size in options.sizes:
                directory, sizes = Path(name), SIZES[feature][size]
                call, command_arguments = FEATURES[feature](model, options, directory, **sizes)
                with count_operations(model) as operations:
                    seconds, result = time_call(call)
                cells = [f"{seconds:.1f}", f"{sum(operations) / ceiling / seconds:.0%}", "", ""]
                if feature != "score":
                    cells[2] = f"{time_call(partial(result.save, directory / feature))[0]:.1f}"
                if size in options.commands and not options.llama_8b:
                    command = [feature, *command_arguments, *loading]
                    cells[3] = f"{time_call(partial(run_command, command))[0]:.1f}"
                print_row(
                    feature, ", ".join(f"{n} {k}" for k, n in sizes.items()) or "default", *cells
                )


if __name__ == "__main__":
    main()
