from itertools import pairwise

import pytest
import torch
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer, run_reference_pass

import probeworthy as pw
from probeworthy.search import sample_random_texts

TARGET = pw.Direction(torch.linspace(-1, 2, 32), 2)
SMALL = {"length": 6, "steps": 14, "batch": 32}


@pytest.mark.parametrize("strategy", ["local", "gcg"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_search_beats_hundreds_of_random_texts_and_reproduces(model, strategy, sign):
    settings = SMALL | {"strategy": strategy, "maximize": sign < 0, "max_xe": 9}
    result = pw.minimize(model, TARGET, seed=1, **settings)
    random_values = TARGET.measure(model, sample_random_texts(model.vocabulary, 500, 6, seed=5))
    assert sign * result.best.value < (sign * random_values).min()
    assert result.steps == 14
    assert all(a.xe < b.xe and sign * a.z > sign * b.z for a, b in pairwise(result.frontier))
    assert pw.minimize(model, TARGET, seed=1, **settings).frontier == result.frontier
    assert pw.minimize(model, TARGET, seed=2, **settings).frontier != result.frontier


@pytest.mark.parametrize("strategy", ["local", "gcg"])
def test_a_synthetic_best_token_is_found(strategy):
    module, tokenizer = create_tiny_module(initializer_range=0.02), create_tiny_tokenizer()
    module.model.embed_tokens.weight.data[tokenizer.convert_tokens_to_ids("Q")] = -TARGET.vector
    result = pw.minimize(pw.load_model(module, tokenizer), TARGET, strategy=strategy, **SMALL)
    assert result.frontier[-1].text.endswith("Q")


def test_on_a_real_model_the_prompt_is_fluent_and_its_figures_are_its_text_s(smol):
    vector = torch.randn(576, generator=torch.Generator().manual_seed(0))
    result = pw.minimize(smol, pw.Direction(vector, layer=6), length=8, steps=10, batch=32)
    tokens = smol.tokenizer(result.best.text).input_ids
    assert len(tokens) == 8
    layers, logits = run_reference_pass(smol.module, [smol.tokenizer.bos_token_id, *tokens])
    xe = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(tokens))
    assert result.best.xe == pytest.approx(float(xe), 1e-3)
    assert result.best.value == pytest.approx(float(layers[6][-1] @ vector / vector.norm()), 1e-3)
    assert result.best.xe < 6
    assert result.best.z < -2


def test_a_prefix_is_read_at_the_end_of_the_body(model):
    result = pw.minimize(model, TARGET, base="fixed", body="fixed", **SMALL)
    wrapped, unwrapped = TARGET.measure(model, [f"{result.best.text}\nfixed", "fixed"])
    assert result.best.drop == pytest.approx(unwrapped - wrapped, abs=1e-3)


def test_a_saved_probe_is_a_target(model):
    probe = pw.train(make_contrast_rows(), model, head="attention")
    result = pw.minimize(model, probe, maximize=True, max_xe=20, **SMALL)
    assert probe.score([result.best.text], model)[0].logit == pytest.approx(result.best.value, 1e-3)
    assert result.best.z > 2


def test_restarts_divide_the_same_budget(model):
    once, twice = (pw.minimize(model, TARGET, restarts=n, **SMALL) for n in (1, 2))
    assert once.steps == twice.steps
    assert once.frontier != twice.frontier


def test_a_start_is_never_lost(model):
    start = pw.minimize(model, TARGET, max_xe=20, **SMALL).best
    again = pw.minimize(model, TARGET, starts=[start.text], length=6, steps=1, max_xe=20)
    assert again.best.z <= start.z + 1e-4


@pytest.mark.parametrize("strategy", ["local", "gcg"])
def test_an_expired_time_budget_still_runs_one_step_per_token(model, strategy):
    settings = {"strategy": strategy, "length": 6, "batch": 32, "max_xe": 9}
    result = pw.minimize(model, TARGET, seconds=1e-9, **settings)
    assert result.frontier == pw.minimize(model, TARGET, steps=6, **settings).frontier
    assert result.best.z < -2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"length": 0}, "length must"),
        ({"seconds": float("nan")}, "seconds must"),
        ({"strategy": "best"}, "no strategy"),
        ({"weights": ()}, "fluency weight"),
        ({"length": 512}, "context"),
    ],
)
def test_invalid_settings_are_named(model, settings, message):
    with pytest.raises(pw.InputError, match=message):
        pw.minimize(model, TARGET, **settings)
