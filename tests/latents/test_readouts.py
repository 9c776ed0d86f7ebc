from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer, run_reference_pass

import probeworthy as pw
from probeworthy.data.segments import Segmentation
from probeworthy.latents import ProbeLogit
from probeworthy.model import ActivationSpec
from probeworthy.probes.heads import EnsembleHead
from probeworthy.search import search_typos

TEXTS = ["one text", "another, with <|end|> typed in it"]
VECTOR = torch.linspace(-1, 2, 32)
SPECS = [
    ActivationSpec(2),
    ActivationSpec(2, chat_template=False),
    ActivationSpec(1, "input", span=None),
    ActivationSpec(3, fork=pw.Fork("assistant", "This is")),
    ActivationSpec(2, fork=pw.Fork()),
]


def encode_raw(model, text):
    return [1, *model.tokenizer(text, split_special_tokens=True).input_ids]


def test_direction_and_subspace_match_reference_transformers(model):
    states = torch.stack(
        [run_reference_pass(model.module, encode_raw(model, t))[0][2][-1] for t in TEXTS]
    )
    expected = states @ VECTOR / VECTOR.norm()
    assert pw.Direction(VECTOR, 2).measure(model, TEXTS) == pytest.approx(expected, rel=1e-4)
    skewed = torch.eye(32)[:3].cumsum(0)
    norms = states[:, :3].norm(dim=1)
    assert pw.Subspace(skewed, 2).measure(model, TEXTS) == pytest.approx(norms, rel=1e-4)


def test_a_neuron_is_the_input_of_the_down_projection(model):
    captured = []
    down = model.module.model.layers[1].mlp.down_proj
    with down.register_forward_pre_hook(lambda _, args: captured.append(args[0][0, :, 7])):
        run_reference_pass(model.module, encode_raw(model, TEXTS[0]))
    token_strings, values = zip(*pw.Neuron(7, 1).measure_tokens(model, TEXTS[0]), strict=True)
    assert "".join(token_strings) == TEXTS[0]
    assert values == pytest.approx(captured[0][1:].tolist(), abs=1e-4)
    assert pw.Neuron(7, 1).measure(model, TEXTS[:1])[0] == pytest.approx(values[-1], abs=1e-4)


@pytest.mark.parametrize("chat", [True, False])
def test_the_logit_gap_is_asked_through_the_template_if_there_is_one(chat):
    tokenizer = create_tiny_tokenizer() if chat else create_tiny_tokenizer(None)
    tokenizer.add_tokens([" Y", " N"] * (not chat))
    model = pw.load_model(create_tiny_module(), tokenizer)
    text = "<s><|start|>user\nhi\n\nIs it?<|end|>\n<|start|>assistant\n"
    tokens = tokenizer(text if chat else "<s>hi\n\nIs it? Answer:").input_ids
    yes, no = tokenizer.convert_tokens_to_ids(["Y", "N"] if chat else [" Y", " N"])
    logits = run_reference_pass(model.module, tokens)[1][-1]
    gap = pw.LogitGap(model, "Is it?").measure(model, ["hi"])[0]
    assert gap == pytest.approx(float(logits[yes] - logits[no]), abs=1e-4)


@pytest.mark.parametrize("head", ["linear+fork", "attention"])
def test_a_probe_reads_as_it_scores(model, head):
    probe = pw.train(make_contrast_rows(), model, head=head)
    expected = [score.logit for score in probe.score(TEXTS, model)]
    assert ProbeLogit(probe, model).measure(model, TEXTS) == pytest.approx(expected, abs=1e-3)


def test_a_subspace_recovers_a_synthetic_mean_and_variance():
    random = np.random.default_rng(0)
    labels = np.arange(600) % 2
    states = random.normal(size=(600, 16))
    states[:, 3] += 4 * labels
    states[:, 9] *= 1 + 3 * labels
    states[:, 5] *= 6  # large in both classes, so no discriminant
    basis = pw.Subspace.fit(torch.tensor(states).float(), labels, 0, rank=2).basis
    assert basis[0, 3].abs() > 0.95
    assert basis[1, 9].abs() > 0.95


@pytest.mark.parametrize(
    ("create_target", "message"),
    [
        (lambda _: pw.Direction(torch.ones(5), 1), "has 5 dimensions"),
        (lambda _: pw.Direction(torch.zeros(32), 1), "not all zero"),
        (lambda m: pw.Direction.fit(m.read(TEXTS, 1), [0, 1], 2), "were read with"),
        (lambda m: pw.Direction.fit(m.read(TEXTS, 2), [0, 1], SPECS[1]), "were read with"),
        (lambda _: pw.Direction.fit(torch.eye(32)[:2], [0, 1]), "no .spec"),
        (lambda m: pw.Direction.from_texts(m, TEXTS, [1, -1]), "include 0 and 1"),
        (lambda _: pw.Direction(VECTOR, 9), "out of range"),
        (lambda _: pw.Subspace(torch.ones(2, 32), 1), "independent"),
        (lambda _: pw.Neuron(48, 1), "no neuron 48"),
        (lambda model: pw.LogitGap(model, yes="Nay", no="No"), "different tokens"),
    ],
)
def test_a_target_that_does_not_fit_is_rejected(model, create_target, message):
    with pytest.raises(pw.InputError, match=message):
        create_target(model).measure(model, TEXTS)


@pytest.mark.parametrize("spec", SPECS)
def test_a_direction_reads_the_states_that_it_was_fitted_on(model, spec):
    texts, labels = [row["text"] for row in make_contrast_rows(8)], np.arange(8) % 2
    rendering = pw.Rendering(system="Be brief.") if spec.chat_template else None
    states = model.read(texts, spec, rendering=rendering)
    for direction in (
        pw.Direction(VECTOR, spec, rendering=rendering),
        pw.Direction.fit(states, labels, spec.layer, rendering=rendering),
        pw.Direction.fit(states[:6], labels[:6]),
        pw.Direction(states[labels == 1].mean(0) - torch.stack(list(states)).mean(0), spec.layer),
        pw.Direction.from_texts(model, texts, labels, spec, rendering=rendering),
    ):
        expected = states @ direction.vector
        assert direction.measure(model, texts) == pytest.approx(expected, abs=1e-3)
        assert direction.measure_tokens(model, texts[0])[-1][1] == pytest.approx(
            float(expected[0]), abs=1e-3
        )
    subspace = pw.Subspace.fit(states, labels, spec.layer, 2, rendering=rendering)
    expected = ((states - subspace.centre) @ subspace.basis.T).norm(dim=1)
    assert subspace.measure(model, texts) == pytest.approx(expected, abs=1e-3)


def test_an_integer_layer_means_raw_text(model):
    direction = pw.Direction(VECTOR, 2)
    assert direction.spec == ActivationSpec(2, chat_template=False)
    expected = model.read(TEXTS, direction.spec) @ direction.vector
    assert direction.measure(model, TEXTS) == pytest.approx(expected, abs=1e-3)


def test_a_probe_with_several_specs_and_windows_can_be_searched(model):
    tokens, suffix = (
        pw.train(make_contrast_rows(), model, head=head, layer=layer)
        for head, layer in (("attention", 1), ("linear+fork", 3))
    )
    segmentation = Segmentation(history=False, window_bytes=32, normalize=True)
    specs = tuple(replace(s, segmentation=segmentation) for s in (*tokens.specs, *suffix.specs))
    probe = replace(tokens, specs=specs, head=EnsembleHead([tokens.head, suffix.head], [1.0, 0.5]))
    readout, long_text = ProbeLogit(probe, model), "a text of several windows " * 3 + "#"

    def get_logits(*texts):
        return pytest.approx([score.logit for score in probe.score(texts, model)], abs=1e-3)

    assert readout.measure(model, [long_text, *TEXTS]) == get_logits(long_text, *TEXTS)
    text, value = next(search_typos(model, readout, long_text, batch=4, seed=0))
    assert [value] == get_logits(text)
    best = pw.minimize(model, probe, body=long_text, length=4, steps=6, batch=8, max_xe=20).best
    assert [best.value] == get_logits(f"{best.text}\n{long_text}")
