"""How many tokens an audit runs when the store holds those of an earlier one."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import (
    create_parser,
    open_model,
    print_header,
    print_row,
    require_agreement,
    sample_rows,
    time_call,
)

import probeworthy as pw


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=120, help="at most")
    options = parser.parse_args(arguments)
    model = open_model(options)
    examples = sample_rows(pw.load_data(options.data, labels="required"), options.rows)
    counts = []
    embedding = model.module.get_input_embeddings()
    embedding.register_forward_hook(lambda _, args, out: counts.append(args[0].numel()))

    def run_audit(name, store, head, seed):
        counts.clear()
        with patch.dict(os.environ, XDG_CACHE_HOME=str(store)):
            seconds, result = time_call(
                lambda: pw.audit(examples, model, heads=head, layer=options.layer, seed=seed)
            )
        tokens = sum(counts)
        print_row(name, f"{tokens:,}", f"{seconds:.1f}")
        return tokens, np.array([score.score for score in result.probe.score(examples[:8], model)])

    print_header("audit", "tokens run", "seconds")
    with tempfile.TemporaryDirectory() as directory:
        warm_store, empty_store = Path(directory, "used"), Path(directory, "empty")
        run_audit("the first", warm_store, "linear", 0)
        fixed, _ = run_audit(
            "the same again, which only identifies the model", warm_store, "linear", 0
        )
        other_head, _ = run_audit("another head", warm_store, "mlp", 0)
        warm, scores = run_audit("another seed, and so other typos", warm_store, "linear", 1)
        cold, expected = run_audit("that seed, with an empty store", empty_store, "linear", 1)
    if not fixed == other_head < warm < cold:
        raise SystemExit("An audit read what the store held already.")
    limit = 0.01 if model.dtype == "float32" else 0.2
    require_agreement("the probe's scores", abs(scores - expected).max(), limit)


if __name__ == "__main__":
    main()
