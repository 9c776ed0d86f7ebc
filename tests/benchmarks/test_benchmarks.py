"""Each benchmark runs at a toy size, where its sides must agree. No time is asserted."""

import ceiling
import features
import fitting
import harness
import pytest
import readers
import reading
import searching
import torch
import transformers
from tiny import COMMON, GATED, get_blocks

from probeworthy.model import Request, Site

READING = "--audit 2 --short 3 --mixed 3 --longest 90 --ceiling-rows 16"


@pytest.fixture
def run(model_directory, capsys):
    def run(benchmark, options, *more):
        benchmark.main([*options.split(), *more, "--model", str(model_directory), "--repeats", "1"])
        return capsys.readouterr().out

    return run


def test_every_reader_gives_the_same_states(run):
    assert [line.split()[1] for line in run(reading, READING).splitlines()[-3:]] == [
        *reading.PROMPT_COUNTS
    ]


def test_a_reader_that_disagrees_gets_no_ratio(run, monkeypatch):
    hooked = readers.make_hooked_forward
    monkeypatch.setattr(
        readers, "make_hooked_forward", lambda module, layer: hooked(module, layer + 1)
    )
    with pytest.raises(SystemExit, match="disagree on the states of tuned"):
        run(reading, READING)


def test_a_record_serves_only_its_own_settings(run, tmp_path):
    sizes = "--latents neuron --length 4 --batch 4 --contrast-rows 12 --steps 1 --seeds 1"
    file = ["--file", str(tmp_path / "record.json"), "--max-xe", "99"]
    run(searching, f"{sizes} --record 1 --long 2", *file)
    assert "from 1 seed(s) of 2 steps" in run(searching, sizes, *file)
    assert "first run this with --record" in run(searching, f"{sizes} --batch 5", *file)


def test_linear_fits_are_as_good_as_scikit_learns(run):
    assert "| ours |" in run(fitting, "--rows 60")


def test_a_features_products_are_counted_once_and_twice_with_gradients(model):
    weights = sum(p.numel() for p in get_blocks(model.module)[0].parameters() if p.ndim == 2)
    request, site = Request(range(5, 12)), Site(0)
    with features.count_operations(model) as operations:
        model.engine.run([request], [site])
        assert sum(operations) == 2 * 7 * weights
        model.engine.gradients([request], [site], lambda _, states: states[site].sum())
        assert sum(operations) == 3 * 2 * 7 * weights


def test_the_random_llama_has_the_shape_of_the_8b(run, monkeypatch):
    with torch.device("meta"):
        module = transformers.LlamaForCausalLM(transformers.LlamaConfig(**harness.LLAMA_8B))
    assert module.num_parameters() == 8_030_261_248
    monkeypatch.setattr(harness, "LLAMA_8B", COMMON | GATED | {"intermediate_size": 40})
    assert "(16, 40, 32)" in run(ceiling, "--llama-8b --rows 16")
