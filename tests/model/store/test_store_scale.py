"""The store when a read is long, large or interrupted."""

import errno
import os
import pickle
import shutil
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from tiny import assert_same, run_reference_pass

from probeworthy.model import ActivationStore, Request, Site, StoredStates
from probeworthy.model.engine import tree
from probeworthy.model.store import jobs
from probeworthy.utils.errors import InputError

REQUESTS = [Request([1, 2, *row]) for row in np.random.default_rng(0).integers(3, 300, (40, 20))]


@pytest.fixture(autouse=True)
def small_jobs(monkeypatch):
    monkeypatch.setattr(jobs, "_MAX_COMPUTED_TOKENS", 80)


def read_shards(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*.safetensors")}


def test_any_range_of_positions_comes_from_one_entry(model, pass_token_counts, tmp_path):
    tokens = REQUESTS[0].tokens
    runs = [range(5, 9), range(3, 12), range(3, 12), range(11, 12), range(15, 17), range(10, 16)]
    actual = ActivationStore(model, tmp_path).read([Request(tokens, run) for run in runs], [2])[2]
    assert pass_token_counts[1:] == [17]
    assert len(np.unique(actual.locations[[1, 2], 1])) == 1
    outputs, _ = run_reference_pass(model.module, tokens)
    for run, states, tail in zip(runs, actual, actual.last(3), strict=True):
        assert_same(states, outputs[2][run])
        assert torch.equal(tail, states[-3:])
    with pytest.raises(InputError, match="consecutive"):
        ActivationStore(model).read([Request(tokens, [1, 3])], [2])


def test_states_can_be_selected_and_sent(model):
    actual = ActivationStore(model).read(REQUESTS, [1])[1]
    sent = pickle.loads(pickle.dumps(actual[np.array([7, 2, 30])][1:]))
    assert torch.equal(torch.cat(list(sent)), torch.cat([actual[2], actual[np.int64(-10)]]))
    assert not ActivationStore(model).read([], [1])[1]


def test_batched_loads_match_individual_loads(model, monkeypatch):
    monkeypatch.setattr("probeworthy.model.store.states._BLOCK_BYTES", 10_000)
    requests = [request.last(1 + i % 20) for i, request in enumerate(REQUESTS)]
    actual = ActivationStore(model).read(requests, [1])[1][[*range(40), 3, 3]]
    individual = [actual[i] for i in range(len(actual))]
    assert all(torch.equal(*pair) for pair in zip(actual, individual, strict=True))
    assert torch.equal(actual.load_flat(), torch.cat(individual))


def test_states_that_were_read_do_not_stay_resident(tmp_path):
    with (path := tmp_path / "sparse").open("wb") as file:
        file.truncate(2**28)
    locations = np.array([[0, 2**20 * i, 256] for i in range(256)])
    actual = StoredStates([path], locations, 1024, torch.float32)
    before = psutil.Process().memory_info().rss
    assert sum(states.sum() for states in actual) == 0
    assert psutil.Process().memory_info().rss - before < 2**26
    os.truncate(path, 2**20 + 5)
    with pytest.raises(OSError, match="truncated while in use"):
        actual[1]


@pytest.mark.parametrize("offset", [0, 12, 40, 300, 400, 1000, -1])
def test_a_flipped_bit_is_repaired(model, tmp_path, offset):
    store = ActivationStore(model, tmp_path)
    before = torch.cat(list(store.read(REQUESTS[:5], [1])[1]))
    (path,) = tmp_path.rglob("*.safetensors")
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x40
    path.write_bytes(content)
    assert torch.equal(torch.cat(list(store.read(REQUESTS[:5], [1])[1])), before)


def test_deleted_shards_are_recomputed_identically(model, tmp_path):
    store = ActivationStore(model, tmp_path)
    store.read(REQUESTS, [1, 3])
    expected = read_shards(tmp_path)
    assert len(expected) == 16
    for path in sorted(expected)[::3]:
        (tmp_path / path).unlink()
    store.read(REQUESTS[::-1], [1, 3])
    assert read_shards(tmp_path) == expected


@pytest.mark.parametrize(
    ("failure", "message"),
    [(OSError(errno.ENOSPC, "No space left"), "is full. Free some"), (KeyboardInterrupt(), None)],
)
def test_a_failed_write_keeps_the_earlier_ones(model, tmp_path, monkeypatch, failure, message):
    write = Path.write_bytes

    def write_or_fail(path, content):
        if len(read_shards(tmp_path / "interrupted")) == 3:
            write(path, content[:100])
            raise failure
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_or_fail)
        with pytest.raises(type(failure), match=message):
            ActivationStore(model, tmp_path / "interrupted").read(REQUESTS, [1])
    assert len(list((tmp_path / "interrupted").glob("*/layer-1/*"))) == 3
    for name in ("interrupted", "complete"):
        ActivationStore(model, tmp_path / name).read(REQUESTS, [1])
    assert read_shards(tmp_path / "interrupted") == read_shards(tmp_path / "complete")


def test_a_long_read_prints_its_cost_or_is_rejected(
    model, tmp_path, monkeypatch, capsys, pass_token_counts
):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
        with pytest.raises(InputError, match=r"would store 113\.9 kB.* has 100\.0 kB free"):
            ActivationStore(model, tmp_path).read(REQUESTS, [1])
    assert len(pass_token_counts) == 1
    ActivationStore(model, tmp_path).read(REQUESTS, [1])
    assert f"{sum(pass_token_counts[-8:])} tokens will store 113.9 kB" in capsys.readouterr().err


def test_many_requests_run_as_several_trees(model, monkeypatch, pass_token_counts):
    expected = model.engine.run(REQUESTS, [Site(1)])
    monkeypatch.setattr(tree, "_MAX_TREE_SIZE", 200)
    pass_token_counts.clear()
    for one, other in zip(model.engine.run(REQUESTS, [Site(1)]), expected, strict=True):
        assert_same(one[Site(1)], other[Site(1)])
    assert max(pass_token_counts) < 200


def test_a_request_takes_about_four_bytes_a_token():
    tracemalloc.start()
    requests = [Request(np.arange(1000), range(10, 1000)) for _ in range(100)]
    requests += [request.last(16) for request in requests]
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 5 * 1000 * 100
