"""The hardware's fastest matrix product in the model's dtype, which bounds any reader's speed."""

from functools import partial

import torch
from harness import create_parser, open_model, print_header, print_row, time_call

from probeworthy.model.engine.sites import find_blocks


def measure_flop_rates(model, rows=None):
    """Return operations per second by shape: a square, and a block's weights at two row counts."""
    placement = {"device": model.module.device, "dtype": model.module.dtype}
    rows = rows or (2048 if placement["device"].type == "cpu" else 8192)
    weights = {tuple(p.shape) for p in find_blocks(model.module)[0].parameters() if p.ndim == 2}
    shapes = [(row_count, *shape) for shape in sorted(weights) for row_count in (rows // 4, rows)]
    flop_rates = {}
    for row_count, output_size, input_size in [(rows, rows, rows), *shapes]:
        left, right = (
            torch.randn(row_count, input_size, **placement),
            torch.randn(output_size, input_size, **placement),
        )
        product = partial(
            torch.mm, left, right.T, out=torch.empty(row_count, output_size, **placement)
        )
        seconds = min(time_call(partial(_call_repeatedly, product, 4))[0] for _ in range(3)) / 4
        flop_rates[row_count, output_size, input_size] = (
            2 * row_count * output_size * input_size / seconds
        )
    return flop_rates


def count_operations(model, tokens, layer):
    """Count the operations of the matrix products up to `layer`, without that layer's MLP."""
    block = find_blocks(model.module)[0]
    mlp = sum(p.numel() for name, p in block.named_parameters() if name.startswith("mlp."))
    return 2 * tokens * (model.engine.block_parameters * (layer + 1) - mlp)


def _call_repeatedly(job, times):
    for _ in range(times):
        job()


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, help="of the largest product")
    options = parser.parse_args(arguments)
    flop_rates = measure_flop_rates(open_model(options), options.rows)
    print_header("rows, outputs, inputs", "GFLOP/s")
    for shape, rate in flop_rates.items():
        print_row(shape, f"{rate / 1e9:,.0f}")
    print_row("the ceiling", f"{max(flop_rates.values()) / 1e9:,.0f}")


if __name__ == "__main__":
    main()
