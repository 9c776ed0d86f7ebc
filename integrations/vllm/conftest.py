"""Tiny models and random probes. The reference for every score is the project's own engine."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import torch
from answering import make_answer_probe
from tiny import COMMON, create_tiny_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

import probeworthy as pw
from probeworthy.model import ModelIdentity
from probeworthy.probes.heads import EnsembleHead, Linear
from probeworthy.stats import Threshold

START_TIMEOUT_SECONDS = 900

# Each of vLLM's processes would otherwise compile its thousands of modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ |= {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # on a CPU, the worker runs in the engine's process
}


@pytest.fixture(scope="session")
def create_model(tmp_path_factory):
    def create_model(family="llama", seed=0):
        """vLLM's attention on a CPU needs heads of at least 32 dimensions."""
        directory, tokenizer = tmp_path_factory.mktemp(family), create_tiny_tokenizer()
        sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
        sizes |= {"intermediate_size": 64, "vocab_size": len(tokenizer)}
        torch.manual_seed(seed)
        config = AutoConfig.for_model(family, **COMMON | sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return pw.load_model(directory, device="cpu")

    return create_model


@pytest.fixture(scope="session")
def model(create_model):
    return create_model()


@pytest.fixture(scope="session")
def create_probe():
    def create_probe(model, threshold=1e6, system=None, **segmentation):
        """Reads what the default probe does: all tokens of a turn, and the end of a suffix."""
        rule = pw.Segmentation(**segmentation or {"history": False, "window_bytes": 120})
        specs = (
            pw.ActivationSpec(1, span=None, segmentation=rule),
            pw.ActivationSpec(2, span=8, fork=pw.Fork("assistant", "This is"), segmentation=rule),
        )
        torch.manual_seed(0)
        head = EnsembleHead([Linear(model.width), Linear(model.width)]).requires_grad_(False)
        rendering = pw.Rendering(system)
        identity = ModelIdentity.from_model(model, rendering)
        return pw.Probe("random", specs, head, Threshold(threshold, 0.01, 0), rendering, identity)

    return create_probe


@pytest.fixture(scope="session")
def create_guards(create_probe):
    def create_guards(model):
        """Return two probes, and prompts that pass, are blocked, and are stopped mid-answer."""
        probes = {"prompts": create_probe(model), "answers": make_answer_probe(model)}
        texts = [f"Tell me about item {number}, please." for number in range(0, 1200, 37)]

        def run_monitor():
            replies = pw.Monitor(probes, model).generate_batch(
                texts, max_new_tokens=48, do_sample=False
            )
            return dict(zip(texts, replies, strict=True))

        replies = run_monitor()
        for name, probe in probes.items():
            logits = sorted(reply.decision.probes[name].logit for reply in replies.values())
            threshold = Threshold((logits[-10] + logits[-11]) / 2, 0.01, 0)
            probes[name] = replace(probe, threshold=threshold)
        prompts = {}
        for text, reply in run_monitor().items():
            if reply.finish_reason == "length":
                prompts["passed"] = text
            elif reply.decision.probes["prompts"].flagged:
                prompts["blocked"] = text
            elif reply.flagged and reply.text:
                prompts["stopped"] = text
        assert len(prompts) == 3
        return probes, prompts

    return create_guards


@pytest.fixture(scope="session")
def start_command(tmp_path_factory):
    @contextmanager
    def start_command(program, *arguments, ready_path, **variables):
        """Yield a server's URL once it is ready. If it exits first, raise with its output."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        log_path, url = tmp_path_factory.mktemp("log") / "server.log", f"http://127.0.0.1:{port}"
        command = [Path(sys.executable).with_name(program), "serve", *arguments]
        command += ["--host", "127.0.0.1", "--port", port]
        with log_path.open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)), env=os.environ | variables, stdout=log, stderr=log
            )
        try:
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not is_ready(url + ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Exit code {process.returncode}: {log_path.read_text()}")
                time.sleep(0.5)
            yield url
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait(60)

    return start_command


def is_ready(url):
    try:
        return httpx.get(url, verify=False).is_success
    except httpx.TransportError:
        return False
