"""Time and peak memory of a real command, with its default options, on more and more rows.

    python benchmarks/scale.py audit 17000 170000
    python benchmarks/scale.py score 170000 --characters 1000

Each size runs in a process of its own, with an empty store. The model is a narrow random Llama
with a real tokenizer, which is read at its first block, so this measures all but the model.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from probeworthy.data import load_data
from probeworthy.utils import defaults

SOURCES = 3
LOG_LENGTH_DEVIATION = (
    0.7  # of the logarithm of a prompt's length: one in 200 is over five times the mean
)
LLAMA = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "max_position_embeddings": 131_072,
}


def generate_prompts(count, characters, seed=0):
    """Distinct rows: chains of word pairs from the packaged prompts of one class and source."""
    rng, packaged = random.Random(seed), load_data()
    names = sorted({row.source for row in packaged})
    words = defaultdict(list)
    for row in packaged:
        words[row.label, names.index(row.source) % SOURCES] += ["", *row.text.split()]
    successors = defaultdict(list)
    for kind, chain in words.items():
        for word, after in pairwise([*chain, ""]):
            successors[kind, word].append(after)
    seen = set()
    while len(seen) < count:
        label, source = kind = int(rng.random() < 0.4), rng.randrange(SOURCES)
        remaining, chain = (
            characters * rng.lognormvariate(-(LOG_LENGTH_DEVIATION**2) / 2, LOG_LENGTH_DEVIATION),
            [""],
        )
        while remaining > 0:
            chain.append(rng.choice(successors[kind, chain[-1]]))
            remaining -= len(chain[-1]) + 1
        text = " ".join(filter(None, chain))
        if (key := "".join(text.casefold().split())) not in seen:
            seen.add(key)
            yield {"text": text, "label": label, "source": f"source {source}"}


def write_rows(path, rows):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def save_model(directory, tokenizer):
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    loaded_tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    loaded_tokenizer.save_pretrained(directory)
    LlamaForCausalLM(LlamaConfig(vocab_size=len(loaded_tokenizer), **LLAMA)).save_pretrained(
        directory
    )
    return directory


def run_command(arguments, cache):
    """Seconds, seconds of CPU and peak bytes of one command."""
    command = [sys.executable, "-c", "from probeworthy.cli import main; main()", *arguments]
    start_time = time.perf_counter()
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} ended with status {os.waitstatus_to_exitcode(status)}.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, peak


def measure_command(command, count, characters, model, directory):
    """What `run` gives, and the bytes of the store and of the report."""
    rows, out, cache = generate_prompts(count, characters), directory / "out", directory / "cache"
    options = ["--model", model, "--out", out]
    if command == "calibrate":
        rows = (row | {"label": 0} for row in rows)
    if command in ("calibrate", "score"):
        run_command(
            ["train", write_rows(directory / "few.jsonl", generate_prompts(500, 200, 1)), *options],
            directory / "few",
        )
        options = [out / "probe"]
    costs = run_command([command, *options, write_rows(directory / "rows.jsonl", rows)], cache)
    files = cache.rglob("*.safetensors"), out.glob("report.html")
    return *costs, *(sum(path.stat().st_size for path in paths) for paths in files)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["audit", "train", "calibrate", "score"])
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument("--characters", type=int, default=150, help="a prompt's mean length")
    parser.add_argument("--tokenizer", default=defaults.SMALL_MODEL)
    options = parser.parse_args(arguments)
    print("| rows | seconds | of CPU | times the first | peak GB | store GB | report MB |")
    print("| --- " * 7 + "|", flush=True)
    first = math.nan
    with tempfile.TemporaryDirectory() as name:
        model = save_model(Path(name), options.tokenizer)
        for count in options.rows:
            with tempfile.TemporaryDirectory() as directory:
                costs = measure_command(
                    options.command, count, options.characters, model, Path(directory)
                )
            seconds, cpu, peak, store, report = costs
            first = seconds if math.isnan(first) else first
            print(
                f"| {count:,} | {seconds:.0f} | {cpu:.0f} | {seconds / first:.1f} | "
                f"{peak / 1e9:.2f} | {store / 1e9:.2f} | {report / 1e6:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
