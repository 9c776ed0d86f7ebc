import re

import pytest
import torch
from tiny import run_reference_pass

import probeworthy as pw
from probeworthy.studies.highlight.api import TokenValues

TEXT = "Hi, you."


def test_a_directions_values_are_each_tokens_projection(model):
    direction = pw.Direction(torch.linspace(-1, 2, 32), 1)
    result = pw.highlight_tokens(model, [TEXT, "x"], direction)
    outputs, _ = run_reference_pass(model.module, [1, *model.tokenizer.encode(TEXT)])
    frame = result.to_frame()
    assert "".join(frame["token"]) == TEXT + "x"
    expected = (outputs[1][1:] @ direction.vector).tolist()
    assert frame.query("text_index == 0")["value"].tolist() == pytest.approx(expected, abs=1e-4)
    assert result.center == frame["value"].median()


def test_a_probes_values_are_its_logits_for_each_prefix(model):
    weights = {"weight": torch.ones(32), "threshold": 2}
    probe = pw.Probe.from_linear(weights, model, layer=1, position="generation_prompt")
    result = pw.highlight_tokens(model, TEXT, probe)
    scores = probe.score([TEXT[: index + 1] for index in range(len(TEXT))], model)
    assert result.to_frame()["value"].tolist() == pytest.approx([s.logit for s in scores], abs=1e-3)
    assert result.center == 2


def test_an_outlier_below_the_center_does_not_blank_the_values_above_it():
    html = TokenValues([[("a", -60.0), ("b", 3.0), ("c", 1.5)]], 0, "a logit")._repr_html_()
    colors = re.findall(r'(#\w{8})" title="[^"]*">([abc])<', html)
    assert colors == [("#0072b299", "a"), ("#d55e0099", "b"), ("#d55e004c", "c")]


def test_any_readout_colours_tokens(model):
    for readout in (pw.Neuron(3, 2), pw.Subspace(torch.eye(32)[:2], 1), pw.LogitGap(model, "So?")):
        last_value = pw.highlight_tokens(model, TEXT, readout).texts[0][-1][1]
        assert last_value == pytest.approx(readout.measure(model, [TEXT])[0], abs=1e-3)
    for texts, readout in (([""], pw.Neuron(3, 2)), (TEXT, torch.ones(32))):
        with pytest.raises(pw.InputError, match="must be"):
            pw.highlight_tokens(model, texts, readout)
