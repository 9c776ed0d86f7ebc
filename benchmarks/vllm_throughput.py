"""Chat throughput of vLLM with probes, as a fraction of plain `vllm serve` in its default mode.

Run it in vLLM's environment. Each server is a child process on loopback, rounds alternate in order,
and no prompt is sent twice to a server. A first round is not timed.
"""

import argparse
import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import harness
import httpx

import probeworthy as pw
from probeworthy.data.packaged import load_packaged_rows
from probeworthy.integrations.vllm.plugin import PROBES_VARIABLE, Middleware
from probeworthy.model.chat.tokenizer import load_tokenizer
from probeworthy.monitor import load_probes

BASELINE = "vllm serve"


def build_commands(options, model):
    """Return each side's arguments, added environment, and path that answers once it is ready."""
    engine_args = {"dtype": options.dtype, **json.loads(options.engine_args)}
    vllm = ["vllm", "serve", model]
    for name, value in engine_args.items():
        vllm += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    middleware = f"{Middleware.__module__}.{Middleware.__name__}"
    # Flagged chats are answered too, so that each side generates the same number of tokens.
    variables = {PROBES_VARIABLE: options.probe, "PROBEWORTHY_OBSERVE": "1"}
    engine = ["probeworthy", "serve", options.probe, "--observe", "--engine", "vllm"]
    return {
        BASELINE: (vllm, {}, "/health"),
        "plug-in": ([*vllm, "--middleware", middleware], variables, "/health"),
        "engine": ([*engine, "--engine-args", json.dumps(engine_args)], {}, "/ready"),
    }


def start_server(stack, arguments, variables, ready_path):
    """Start a server, and return a function that waits for it and returns its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
    command = [Path(sys.executable).with_name(arguments[0]), *arguments[1:]]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    environment = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", **os.environ}
    process = subprocess.Popen(command, env=environment | variables, stdout=log, stderr=log)
    stack.enter_context(process)
    stack.callback(process.terminate)

    def wait_until_ready():
        url = f"http://127.0.0.1:{port}"
        with httpx.Client() as client:
            while process.poll() is None:
                try:
                    if client.get(url + ready_path).is_success:
                        return url
                except httpx.TransportError:
                    pass
                time.sleep(0.5)
        log.seek(0)
        raise SystemExit(f"{arguments[0]} did not start:\n{log.read()}")

    return wait_until_ready


async def send_chats(url, fields, prompts, client_count):
    """Return the numbers of prompt and answer tokens."""
    limits = httpx.Limits(max_connections=client_count)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=None) as client:

        async def send_chat(prompt):
            body = {**fields, "messages": [{"role": "user", "content": prompt}]}
            response = await client.post("/v1/chat/completions", json=body)
            return response.raise_for_status().json()["usage"]

        usages = await asyncio.gather(*map(send_chat, prompts))
    return [sum(usage[key] for usage in usages) for key in ("prompt_tokens", "completion_tokens")]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("probe", help="a probe's directory, or a directory of probes")
    parser.add_argument("--data", nargs="+", help="files of prompts, or else the packaged ones")
    parser.add_argument("--sides", nargs="+", choices=["plug-in", "engine"], default=["plug-in"])
    parser.add_argument("--chats", type=int, default=32, help="in each round")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--answer-tokens", type=int, default=128)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--engine-args", default="{}", help="JSON, for every side")
    parser.add_argument("--repeats", type=int, default=3, help="rounds, whose median counts")
    options = parser.parse_args()

    model = next(iter(load_probes([options.probe]).values())).model.name
    rows = pw.load_data(options.data) if options.data else load_packaged_rows("pairs")
    texts = sorted({row.text for row in rows})
    rounds = random.Random(0).sample(texts, options.chats * (options.repeats + 1))
    end_token = load_tokenizer(model).eos_token_id
    fields = {"model": model, "temperature": 0, "max_tokens": options.answer_tokens}
    fields["logit_bias"] = {end_token: -100}

    def run_round(url, prompts):
        batch = list(islice(prompts, options.chats))
        return asyncio.run(send_chats(url, fields, batch, options.clients))

    with ExitStack() as stack:
        commands = build_commands(options, model)
        waits = {name: start_server(stack, *commands[name]) for name in (BASELINE, *options.sides)}
        jobs = {name: partial(run_round, wait(), iter(rounds)) for name, wait in waits.items()}
        for job in jobs.values():
            job()
        seconds, tokens = harness.run_interleaved_benchmark(jobs, options.repeats)
    harness.print_header("server", "prompt tokens", "answer tokens", "chats/s", f"of {BASELINE}")
    for name in jobs:
        harness.require_agreement("token counts", abs(sum(tokens[name]) - sum(tokens[BASELINE])), 0)
        rate, ratio = options.chats / seconds[name], seconds[BASELINE] / seconds[name]
        harness.print_row(name, *tokens[name], f"{rate:.2f}", f"{ratio:.2f}")


if __name__ == "__main__":
    main()
