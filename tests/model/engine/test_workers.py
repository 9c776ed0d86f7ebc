import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from tiny import assert_same, create_tiny_module, make_steering_edit, run_reference_pass

from probeworthy.model import LOGITS, Engine, Request, Site
from probeworthy.model.engine.workers import partition_requests

BATCH = [[9, *row] for row in np.random.default_rng(0).integers(3, 300, (40, 20)).tolist()]
REQUESTS = list(map(Request, BATCH))


@pytest.fixture(autouse=True)
def _use_two_threads(monkeypatch):
    monkeypatch.setattr("probeworthy.model.engine.engine._MIN_CONCURRENT_PARAMETERS", 0)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def record_threads(module):
    """Return a set that receives the name and thread count of each thread that runs a pass."""
    threads, forward = set(), module.model.norm.forward

    def record(states):
        threads.add((threading.current_thread().name[:6], torch.get_num_threads()))
        return forward(states)

    module.model.norm.forward = record
    return threads


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_two_workers_match_the_reference_in_eval_mode(family):
    module = create_tiny_module(family, attention_dropout=0.5).train()
    engine = Engine(module)
    engine.pack_tokens = 50
    threads, actual = record_threads(module), {}
    for index, states in engine.stream(REQUESTS, [Site(2), LOGITS]):
        actual[index] = states[LOGITS]
        assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == 2
    assert threads == {("worker", 1)}
    assert all(child.training for child in module.modules())
    module.eval()
    for index, tokens in enumerate(BATCH):
        assert_same(actual[index], run_reference_pass(module, tokens)[1])


def test_edits_and_user_hooks_run_on_the_calling_thread():
    module, (edit, hook) = create_tiny_module(), make_steering_edit()
    engine = Engine(module)
    threads = record_threads(module)
    engine.run(REQUESTS, [LOGITS], edits=[edit])
    module.model.layers[1].register_forward_hook(hook)
    engine.run(REQUESTS, [LOGITS])
    assert threads == {(threading.current_thread().name[:6], 2)}


def test_a_workers_error_reaches_the_caller():
    module = create_tiny_module()
    engine = Engine(module)
    module.model.norm.forward = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        engine.run(REQUESTS, [LOGITS])


@pytest.mark.parametrize(
    "batch", [BATCH[:4], [*BATCH[:9], [5] * 900], [[7] * 400 + tokens for tokens in BATCH]]
)
def test_a_small_unbalanced_or_mostly_shared_job_is_not_partitioned(batch):
    assert len(partition_requests(list(map(Request, batch)))) == 1
