"""The time of the commands that need no model, on a small file and in a new process."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness import (
    COMMAND,
    create_parser,
    print_header,
    print_row,
    run_interleaved_benchmark,
    sample_rows,
)

import probeworthy as pw


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=20, help="in the file")
    options = parser.parse_args(arguments)
    examples = sample_rows(pw.load_data(options.data, labels="ignored"), options.rows)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.jsonl")
        path.write_text("".join(json.dumps({"text": example.text}) + "\n" for example in examples))
        commands = {"--help": [], "data": [path], "typos": [path]}
        run = partial(subprocess.run, check=True, capture_output=True)
        jobs = {
            name: partial(run, [*COMMAND, name, *arguments]) for name, arguments in commands.items()
        }
        seconds, _ = run_interleaved_benchmark(jobs, options.repeats)
    print()
    print_header("command", "seconds", "target")
    for name, median in seconds.items():
        print_row(f"`probeworthy {name}`", f"{median:.2f}", "under 1")


if __name__ == "__main__":
    main()
