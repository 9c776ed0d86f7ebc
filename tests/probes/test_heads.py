import pytest
import torch

from probeworthy.probes import ARCHITECTURES
from probeworthy.probes.heads.registry import get_architecture


def pool_attention(features):
    scores, values = features[:, :10], features[:, 10:]
    return (scores.softmax(0) * values).sum(0)


def pool_rolling(features):
    windows = [features[i : i + 10] for i in range(max(len(features) - 9, 1))]
    return torch.stack([pool_attention(window) for window in windows]).amax(0).sum()


def compute_ensemble_logit(head, x):
    def compute_logits(heads, tokens):
        features = heads.hidden(tokens).relu().split(100, dim=1)
        return torch.stack(
            [pool_attention(o(f)).sum() for o, f in zip(heads.outputs, features, strict=True)]
        )

    mean_logit = compute_logits(head.members, x).mean()
    if len(x) <= 160:
        return mean_logit
    windows = [compute_logits(head.scanner, x[i : i + 12])[0] for i in range(0, len(x) - 8, 4)]
    return torch.stack([mean_logit, *windows]).max()


def compute_stream_logit(x, encode, score):
    """The first row is the prompt's last token."""
    context, features = encode(x[0]), encode(x[1:])
    windows = [features[i : i + 16] for i in range(max(len(features) - 15, 1))]
    return torch.stack([score(w.sum(0) / max(len(w), 1), context) for w in windows]).max()


FORMULAS = {
    "stream_linear": lambda head, x: compute_stream_logit(x, head.readout, lambda mean, _: mean),
    "stream_mlp": lambda head, x: compute_stream_logit(
        x, head.encoder, lambda *inputs: head.readout(torch.cat(inputs))
    ),
    "committee": compute_ensemble_logit,
    "linear": lambda head, x: head.readout(x.mean(0))[0],
    "mean16": lambda head, x: head.readout(x.mean(0))[0],
    "mlp": lambda head, x: head.mlp(x).mean(),
    "mlp_all": lambda head, x: head.mlp(x).mean(),
    "attention": lambda head, x: pool_attention(head.mlp(x)).sum(),
    "multimax": lambda head, x: head.mlp(x).amax(0).sum(),
    "rolling": lambda head, x: pool_rolling(head.mlp(x)),
}


@pytest.mark.parametrize("name", ARCHITECTURES | FORMULAS)
@pytest.mark.parametrize("lengths", [(1,), (3, 1), (9, 10, 11, 40, 1), (161, 2, 160, 164, 203)])
def test_a_ragged_batch_equals_the_formula_row_by_row(name, lengths):
    torch.manual_seed(0)
    head = get_architecture(name).head(8)
    head.mean, head.scale = torch.randn(8), torch.rand(8) + 0.1
    rows = [torch.randn(length, 8, requires_grad=True) for length in lengths]
    actual = head(rows)
    expected = torch.stack([FORMULAS[name](head, (x - head.mean) / head.scale) for x in rows])
    torch.testing.assert_close(actual, expected)
    if name in ARCHITECTURES and ARCHITECTURES[name].tokens is None:
        torch.testing.assert_close(
            torch.stack([head.compute_token_attributions(x).sum() for x in rows]), expected
        )
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sum(), rows) for out in (actual, expected))
    )


@pytest.mark.parametrize("name", ARCHITECTURES | FORMULAS)
def test_a_head_never_waits_for_its_device(name):
    """Tensors on the meta device have no values, so asking for one fails."""
    head = get_architecture(name).head(8).to("meta")
    logits = head([torch.randn(length, 8) for length in (3, 170, 12)])
    logits.sum().backward()
    assert logits.is_meta
    assert logits.shape == (3,)
