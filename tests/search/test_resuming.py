from dataclasses import replace

import pytest
import torch

from probeworthy.latents import Direction
from probeworthy.search import NullDistribution, SearchConfig, SearchRunner, SearchTask
from probeworthy.utils.cache import get_cache_root

TASK = SearchTask(
    Direction(torch.arange(32), 1),
    SearchConfig(length=2, steps=3, batch=4),
    NullDistribution(0, 1),
    0,
)


def run_search(model, task=TASK):
    (result,) = SearchRunner(model).run([task])
    return result


def test_only_an_identical_search_is_loaded_from_disk(model):
    first = run_search(model)
    assert run_search(model) == first  # down to the seconds that it took
    changes = {"target": Direction(-torch.arange(32), 1), "seed": 1, "body": "Hi", "base": "Hi"}
    for name, value in changes.items():
        assert run_search(model, replace(TASK, **{name: value})) != first
    model.module.lm_head.weight.data[5] += 1
    assert run_search(model) != first


def test_a_corrupt_checkpoint_is_recomputed(model):
    first = run_search(model)
    (path,) = get_cache_root().rglob("*.json")
    path.write_bytes(path.read_bytes()[:50])
    assert run_search(model).frontier == first.frontier


def test_searches_need_no_cache_directory(model, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="will have to start again"):
        assert run_search(model).frontier
