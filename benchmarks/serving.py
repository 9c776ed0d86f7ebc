"""`probeworthy serve` under load. The server is a child process on loopback.

throughput: moderations from concurrent clients, beside offline scoring of the same prompts.
conversation: turn 21 after turn 20, beside the same request under a key with an empty cache.
fairness: the latency of short requests, beside a long input and on an idle server.
soak: mixed valid, invalid and abandoned requests, and the server's memory.
"""

import argparse
import json
import os
import random
import re
import secrets
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException

import numpy as np
from harness import COMMAND, print_header, print_row, require_agreement, time_call

import probeworthy as pw
from probeworthy.server import API_KEY_VARIABLE, Settings

MODERATIONS_PATH, CHAT_PATH = "/v1/moderations", "/v1/chat/completions"
API_KEYS = secrets.token_hex(), secrets.token_hex()
JOBS = ("throughput", "conversation", "fairness", "soak")
MAX_PROMPT_CHARACTERS = 160
OVERSIZED_BODY = b" " * (Settings.max_body_bytes + 1)


@contextmanager
def start_server(*arguments):
    """Yield the port of a server that is ready."""
    command = [*COMMAND, "serve", *arguments]
    options = {
        "env": {**os.environ, API_KEY_VARIABLE: " ".join(API_KEYS)},
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with subprocess.Popen([*command, "--port", "0"], **options) as server:
        try:
            for line in server.stderr:
                if match := re.match(r"Serving at http://127\.0\.0\.1:(\d+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("The server did not start.")
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr]).start()
            yield int(match[1])
        finally:
            server.terminate()
            server.wait()


class ClientPool:
    """Threads with a connection each, which send a request as soon as their last is answered."""

    def __init__(self, port, count):
        self._port, self._local = port, threading.local()
        self.map = ThreadPoolExecutor(count).map

    def open_connection(self):
        return HTTPConnection("127.0.0.1", self._port, timeout=120)

    def call_route(self, path, body=None, key=API_KEYS[0]):
        """Return the status and body. The status is None if the response was incomplete."""
        connection = self._local.connection = getattr(
            self._local, "connection", self.open_connection()
        )
        try:
            send_request(connection, path, body, key)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError, HTTPException:
            connection.close()
            return None, ""

    @contextmanager
    def abandon_request(self, path, body):
        """Send a request, and disconnect on exit."""
        with closing(self.open_connection()) as connection:
            send_request(connection, path, body, API_KEYS[0])
            yield

    def get_logit(self, path, prompt, key=API_KEYS[0]):
        status, reply = self.call_route(path, build_body(path, prompt), key)
        if status != 200:
            sys.exit(f"{path} answered {status}: {reply}")
        fields = json.loads(reply)
        return (fields["probeworthy"] if path == CHAT_PATH else fields["results"][0])["logit"]

    def get_gauge(self, name):
        match = re.search(rf"^{name} (.+)$", self.call_route("/metrics")[1], re.MULTILINE)
        return float(match[1]) if match else np.nan


def send_request(connection, path, body, key):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, headers)


def build_body(path, prompt):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return {"messages": messages, "max_tokens": 1} if path == CHAT_PATH else {"input": prompt}


def build_conversation(texts, turn_count, seed):
    """A user turn is one of `texts`, and an answer is three."""
    sample, turns = partial(random.Random(seed).choices, texts), []
    for _ in range(turn_count):
        turns.append({"role": "user", "content": " ".join(sample(k=1))})
        turns.append({"role": "assistant", "content": " ".join(sample(k=3))})
    return turns[:-1]


def require_equal_logits(monitor, first, second):
    limit = 1e-2 if monitor.model.dtype == "float32" else 0.5
    require_agreement("the logits", np.abs(np.subtract(first, second)).max(), limit)


def measure_throughput(monitor, clients, texts, rounds):
    get_logit = partial(clients.get_logit, MODERATIONS_PATH)
    scorers = {
        "offline": lambda texts: [decision.logit for decision in monitor.score(texts)],
        "served": lambda texts: list(clients.map(get_logit, texts)),
    }
    for scorer in scorers.values():
        scorer(texts[:32])
    print_header("round", "offline, prompts/s", "served, prompts/s", "ratio")
    ratios = []
    for round_index in range(rounds):
        prompts = [f"{text} {round_index}" for text in texts]  # so that none is cached
        rates, logits = {}, {}
        for name in sorted(scorers, reverse=round_index % 2 == 1):
            seconds, logits[name] = time_call(partial(scorers[name], prompts))
            rates[name] = len(prompts) / seconds
        require_equal_logits(monitor, *logits.values())
        ratios.append(rates["served"] / rates["offline"])
        print_row(round_index + 1, *(f"{rates[name]:.1f}" for name in scorers), f"{ratios[-1]:.2f}")
    print(f"\nMedian ratio: {np.median(ratios):.2f} (target: at least 0.90)\n")


def measure_conversation(monitor, clients, texts):
    print_header("route", "characters", "turn 21 cold, s", "after turn 20, s", "ratio (target: 5)")
    for path in (MODERATIONS_PATH, CHAT_PATH):
        turns = build_conversation(texts, 21, seed=path)
        clients.get_logit(path, turns[:-2])
        (warm, warm_logit), (cold, cold_logit) = (
            time_call(partial(clients.get_logit, path, turns, key)) for key in API_KEYS
        )
        require_equal_logits(monitor, warm_logit, cold_logit)
        size = sum(len(turn["content"]) for turn in turns)
        print_row(path, f"{size:,}", f"{cold:.2f}", f"{warm:.2f}", f"{cold / warm:.1f}")
    print()


def measure_fairness(monitor, clients, texts):
    """A long input fills most of the context, or of a body if the probe reads in windows."""

    def measure_max_seconds():
        prompts = [f"{text} {secrets.token_hex(2)}" for text in texts[:3]]
        return [
            f"{max(time_call(partial(clients.get_logit, path, p + path))[0] for p in prompts):.2f}"
            for path in (MODERATIONS_PATH, CHAT_PATH)
        ]

    corpus = " ".join(random.Random(0).choices(texts, k=40_000))[: Settings.max_body_bytes // 2]
    tokenizer, context_length = monitor.model.tokenizer, monitor.model.context_length or 8192
    tokens = tokenizer.encode(corpus[: 8 * context_length], add_special_tokens=False, verbose=False)
    long_inputs = [(CHAT_PATH, tokenizer.decode(tokens[: int(0.7 * context_length)]))]
    rules = {probe.specs[0].segmentation for probe in monitor.probes.values()}
    has_windows = all(rule.window_bytes and not rule.history for rule in rules)
    long_inputs.append((MODERATIONS_PATH, corpus if has_windows else f"1 {long_inputs[0][1]}"))
    print_header("beside", "slowest moderation, s", "slowest chat, s", "it was still running")
    print_row("nothing", *measure_max_seconds(), "")
    for path, text in long_inputs:
        with clients.abandon_request(path, build_body(path, text)):
            time.sleep(0.1)
            cells = *measure_max_seconds(), clients.get_gauge("probeworthy_queue") > 0
        print_row(f"{len(text):,} characters to {path}", *cells)
    print("\nTarget: at most 2 s more than beside nothing\n")


def list_request_kinds(text, conversation, context_length):
    """Return the weight, expected status (None: the client disconnects), path and body of each."""
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 4}
    long_turn = {"role": "user", "content": "word " * (context_length or 0)}
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    return [
        (45, 200, MODERATIONS_PATH, {"input": text}),
        (2, 200, MODERATIONS_PATH, {"input": [text, text.upper()]}),
        (2, 200, MODERATIONS_PATH, {"input": conversation}),
        (1, 200, CHAT_PATH, chat),
        (1, 200, CHAT_PATH, {**chat, "messages": conversation}),
        (1, 200, CHAT_PATH, {**chat, "tools": [{"type": "function", "function": {"name": "f"}}]}),
        (1, 200, CHAT_PATH, {**chat, "stream": True}),
        (1, None, CHAT_PATH, {**chat, "stream": True, "max_tokens": 200}),
        (1, None, MODERATIONS_PATH, {"input": text}),
        (1, None, MODERATIONS_PATH, {"input": [f"{index} {text}" for index in range(500)]}),
        (10, 400, MODERATIONS_PATH, json.dumps({"input": text})[:-2]),
        (8, 400, MODERATIONS_PATH, {"input": [image]}),
        (8, 400, CHAT_PATH, {**chat, "n": 2}),
        (5, 400, CHAT_PATH, {"messages": [{"role": "user"}]}),
        (2 if context_length else 0, 400, CHAT_PATH, {"messages": [long_turn]}),
        (5, 404, "/v1/embeddings", {"input": text}),
        (1, 413, MODERATIONS_PATH, OVERSIZED_BODY),
    ]


def run_soak_test(clients, texts, count, context_length):
    """Return the number of requests with a wrong response or none, and each tenth's memory."""

    def send_random_request(seed):
        generator = random.Random(seed)
        text, conversation = f"{generator.choice(texts)} {seed}", build_conversation(texts, 2, seed)
        kinds = list_request_kinds(text, conversation, context_length)
        ((_, expected, path, body),) = generator.choices(kinds, [kind[0] for kind in kinds])
        if expected is None:
            with clients.abandon_request(path, body):
                time.sleep(0.2 * generator.random())
            return "abandoned"
        status, reply = clients.call_route(path, body, generator.choice(API_KEYS))
        if status is None or (reply.startswith("data:") and not reply.endswith("[DONE]\n\n")):
            return "unanswered"
        return (
            "wrong status" if status != expected else "succeeded" if status == 200 else "rejected"
        )

    columns = ["succeeded", "rejected", "abandoned", "wrong status", "unanswered"]
    print_header("requests", *columns, "server RSS, MiB")
    outcomes, memory = Counter(), []
    for seeds in [[], *np.array_split(range(count), 10)]:
        outcomes.update(clients.map(send_random_request, map(int, seeds)))
        memory.append(clients.get_gauge("process_resident_memory_bytes") / 2**20)
        cells = [outcomes.total(), *(outcomes[name] for name in columns), memory[-1]]
        print_row(*(f"{cell:,.0f}" for cell in cells))
    return outcomes["wrong status"] + outcomes["unanswered"], memory


def load_short_texts():
    return sorted({row.text for row in pw.load_data() if len(row.text) <= MAX_PROMPT_CHARACTERS})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("probe")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--prompts", type=int, default=192, help="scored in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=5000, help="sent in the soak")
    options = parser.parse_args()

    monitor, short_texts = pw.Monitor(pw.Probe.load(options.probe)), load_short_texts()
    texts = random.Random(0).sample(short_texts, min(options.prompts, len(short_texts)))
    # With --observe, a flagged chat costs as much as any other.
    with start_server(options.probe, "--observe") as port:
        clients = ClientPool(port, options.clients)
        length = np.mean([len(ids) for ids in monitor.model.tokenizer(texts).input_ids])
        print(monitor.model, *monitor.probes.values(), sep="\n")
        print(f"{options.clients} clients, {len(texts)} prompts of {length:.0f} tokens (mean)\n")
        if "throughput" in options.jobs:
            measure_throughput(monitor, clients, texts, options.rounds)
        if "conversation" in options.jobs:
            measure_conversation(monitor, clients, short_texts)
        if "fairness" in options.jobs:
            measure_fairness(monitor, clients, short_texts)
        if "soak" in options.jobs:
            context_length = monitor.model.context_length
            if failure_count := run_soak_test(
                clients, short_texts, options.requests, context_length
            )[0]:
                sys.exit(f"{failure_count} requests got a wrong answer, or none.")


if __name__ == "__main__":
    main()
