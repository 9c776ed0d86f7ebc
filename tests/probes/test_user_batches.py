import pytest
import torch
from synthetic import make_cued_rows

import probeworthy as pw

TEXTS = ["lamp river stone? " * 2, "bread.", "cloud chair glass field"]


def train_probe(model, head):
    return pw.train(
        make_cued_rows(30), model, head=head, layer=1, typos="none", packaged_rows=False
    )


@pytest.mark.parametrize("head", ["linear", "mean16+fork", "rolling", "hardened"])
def test_logits_equal_scores_and_have_gradients_in_the_model(model, head):
    probe = train_probe(model, head)
    batch = probe.tokenize(TEXTS, model.tokenizer)
    output = model.module(batch.input_ids, batch.attention_mask, output_hidden_states=True)
    states = output.hidden_states[2]
    with torch.autocast("cpu", torch.bfloat16):
        logits = probe.compute_logits(states, batch.masks)
    assert logits.tolist() == pytest.approx([s.logit for s in probe.score(TEXTS, model)], abs=1e-3)
    probe.head.zero_grad()
    logits.sum().backward()
    assert model.module.get_input_embeddings().weight.grad.any()
    assert all(parameter.grad is None for parameter in probe.head.parameters())

    masks = [mask.roll(1, 1) for mask in (torch.nn.functional.pad(m, (0, 1)) for m in batch.masks)]
    left_padded = torch.cat([torch.full_like(states[:, :1], torch.nan), states], 1)
    assert torch.allclose(probe.compute_logits(left_padded, masks), logits)
    assert probe.compute_logits(states.detach().to("meta"), batch.masks).device.type == "meta"
    assert probe.compute_logits(states.bfloat16(), batch.masks).dtype == torch.float32


def test_a_span_takes_the_last_unmasked_tokens(model):
    probe, states = train_probe(model, "linear"), torch.randn(2, 5, 32)
    mask = torch.tensor([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
    expected = [probe.score_states(states[row, token]).logit for row, token in ((0, 2), (1, 4))]
    assert probe.compute_logits(states, mask).tolist() == pytest.approx(expected, abs=1e-5)
    assert probe.compute_logits(states[:, 4])[1].item() == pytest.approx(expected[1], abs=1e-5)
    for arguments, message in [
        ((states[..., :31], mask), r"shape \[batch, tokens, 32\]"),
        ((states, mask[:, :4]), "only 0 and 1"),
        ((states, mask - 1), "only 0 and 1"),
        ((states, mask * torch.tensor([[1], [0]])), "no token of row 1"),
        (([states, states], mask), "a list of 1"),
    ]:
        with pytest.raises(pw.InputError, match=message):
            probe.compute_logits(*arguments)
    with pytest.raises(pw.InputError, match="several turns"):
        probe.tokenize([[{"role": "user", "content": text} for text in TEXTS]], model.tokenizer)


@pytest.mark.parametrize("head", ["linear", "hardened"])
def test_the_direction_is_the_gradient_of_the_logit(model, head):
    probe, shift = train_probe(model, head), torch.zeros(32, requires_grad=True)
    states = torch.randn(1, 9, 32) + shift
    probe.compute_logits(states, [torch.ones(1, 9)] * len(probe.specs)).backward()
    assert torch.allclose(probe.direction.vector, shift.grad / shift.grad.norm(), atol=1e-5)
    assert probe.direction.spec == probe.specs[0]
    if head == "hardened":
        with pytest.raises(pw.InputError, match="list of masks"):
            probe.compute_logits(states, torch.ones(1, 9))


def test_a_network_has_no_direction(model):
    with pytest.raises(pw.InputError, match="no direction"):
        _ = train_probe(model, "mlp").direction
