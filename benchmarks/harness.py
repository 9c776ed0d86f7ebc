"""What the benchmarks share: options, the model, the data, timing and tables."""

import argparse
import random
import statistics
import sys
import time
from functools import partial

import torch
import transformers

import probeworthy as pw
from probeworthy.model.loading import select_default_dtype
from probeworthy.utils import defaults

COMMAND = [sys.executable, "-c", "from probeworthy.cli import main; main()"]
LLAMA_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}


def create_parser(description):
    """Return a parser of the options that `make bench` passes to every benchmark."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--data", nargs="+", help="files or directories, or else the packaged prompts"
    )
    parser.add_argument("--model", default=defaults.SMALL_MODEL, help="a name or a directory")
    parser.add_argument(
        "--llama-8b",
        action="store_true",
        help="random weights in the shape of Llama 3.1 8B, with the tokenizer of --model",
    )
    parser.add_argument("--device")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--layer", type=int)
    parser.add_argument("--repeats", type=int, default=3, help="rounds, whose median counts")
    return parser


def open_model(options):
    """Load the model that all sides run, and print the hardware and library versions."""
    if options.llama_8b:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device = torch.device(options.device or accelerator or "cpu")
        torch.manual_seed(0)
        with device:
            module = transformers.AutoModelForCausalLM.from_config(
                transformers.LlamaConfig(**LLAMA_8B),
                dtype=options.dtype or select_default_dtype(device),
            )
        model = pw.load_model(module, transformers.AutoTokenizer.from_pretrained(options.model))
    else:
        model = pw.load_model(options.model, device=options.device, dtype=options.dtype)
    device = model.module.device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(
        f"\n{model}: {hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"transformers {transformers.__version__}\n"
    )
    return model


def get_layer(model, options):
    return model.default_layer if options.layer is None else options.layer


def sample_rows(rows, count):
    """Return the same `count` rows in every run, or all if there are fewer."""
    return random.Random(0).sample(list(rows), min(count, len(rows)))


def time_call(job):
    """Return the seconds of `job`, including queued GPU work, and its result."""
    start_time = time.perf_counter()
    result = job()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start_time, result


def run_interleaved_benchmark(jobs, repeats):
    """Return durations job's median seconds and its result. The order rotates, so drift cancels."""
    names, seconds, results = list(jobs), {name: [] for name in jobs}, {}
    for repeat in range(repeats):
        first = repeat % len(names)
        for name in names[first:] + names[:first]:
            duration, results[name] = time_call(jobs[name])
            seconds[name].append(duration)
    return {name: statistics.median(durations) for name, durations in seconds.items()}, results


def find_fastest_setting(settings, job):
    """Return the setting at which `job(setting)` is fastest, after one warm-up call."""
    job(settings[0])
    return min(settings, key=lambda setting: time_call(partial(job, setting))[0])


def require_agreement(what, error, limit):
    """Exit if `error` exceeds `limit`: a ratio between different computations is meaningless."""
    if not error <= limit:
        raise SystemExit(f"The sides disagree on {what}: by {error:.2g}, and {limit:g} is allowed.")


def get_tolerance(model):
    """Return the relative error that rounding explains."""
    return 1e-3 if model.dtype == "float32" else 0.1


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
