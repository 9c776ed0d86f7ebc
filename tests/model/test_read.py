import copy
from dataclasses import replace

import pytest
import torch
from tiny import assert_same, get_blocks, run_reference_pass

import probeworthy as pw

TEXTS = ["Is it late?", "Hi"]


def compute_expected(model, template, layer):
    passes = (
        run_reference_pass(model.module, model.tokenizer(template % t).input_ids) for t in TEXTS
    )
    return torch.stack([outputs[layer][-1] for outputs, _ in passes])


def test_several_layers_come_from_one_pass(model, pass_token_counts):
    states = model.read(TEXTS, layer=[0, 3])
    assert len(pass_token_counts) == 1
    for layer in (0, 3):
        assert_same(states[layer], compute_expected(model, "<s><|start|>user\n%s<|end|>", layer))


@pytest.mark.parametrize(
    ("spec", "template", "layer"),
    [
        (pw.ActivationSpec(2, chat_template=False), "<s>%s", 2),
        (pw.ActivationSpec(2, "input", span=None), "<s><|start|>user\n%s<|end|>", 1),
        (
            pw.ActivationSpec(1, fork=pw.Fork("assistant", "So")),
            "<s><|start|>user\n%s<|end|>\n<|start|>assistant\nSo",
            1,
        ),
    ],
)
def test_a_spec_gives_its_last_position(model, spec, template, layer):
    states = model.read(TEXTS, spec)
    assert_same(states, compute_expected(model, template, layer))
    assert states.spec == replace(spec, span=1)


def test_neurons_are_the_input_of_the_down_projection(model):
    inputs = []
    projection = get_blocks(model.module)[1].mlp.down_proj
    with projection.register_forward_pre_hook(lambda _, args: inputs.append(args[0][0, -1])):
        compute_expected(model, "<s><|start|>user\n%s<|end|>", 1)
    assert_same(model.read(TEXTS, pw.ActivationSpec(1, "neurons")), torch.stack(inputs))


@pytest.mark.parametrize(
    "fields", [{"layer": 1.5}, {"layer": 0, "span": 0}, {"layer": 0, "site": "logits"}]
)
def test_an_invalid_spec_is_rejected(fields):
    with pytest.raises(pw.InputError, match=list(fields)[-1]):
        pw.ActivationSpec(**fields)


def test_activations_are_indexed_by_row():
    rows = [torch.randn(length, 4) for length in (2, 5, 1)]
    activations = pw.Activations.from_rows(rows)
    assert activations.offsets.tolist() == [0, 2, 7, 8]
    assert torch.equal(activations[-2], rows[1])
    assert torch.equal(activations[::2].values, torch.cat(rows[::2]))


def test_states_behave_as_plain_tensors_outside_this_package(model, tmp_path):
    states = model.read(TEXTS, 1)
    torch.save(states, tmp_path / "states.pt")
    assert torch.equal(torch.load(tmp_path / "states.pt"), states)
    assert copy.deepcopy(states).spec == states[0].spec == states.spec
    assert not hasattr(states - model.read(TEXTS, 2), "spec")
    assert f"{states[0, 0]:.2f}" == f"{states.numpy()[0, 0]:.2f}"
    layer = torch.nn.Linear(32, 1)
    layer(states).sum().backward()
    assert_same(layer.weight.grad, states.sum(0, keepdim=True))
