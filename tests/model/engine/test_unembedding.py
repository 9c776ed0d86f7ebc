import pytest
import torch
from tiny import FAMILIES, assert_same, create_tiny_module, run_reference_pass

from probeworthy.model import FINAL, Engine, Request

TOKENS = list(range(5, 15))


def compute_logits_and_bounds(module):
    engine = Engine(module)
    (states,) = engine.run([Request(TOKENS)], [FINAL])
    rows, tokens = torch.cartesian_prod(torch.arange(len(TOKENS)), torch.arange(300)).T
    with torch.no_grad():
        bounds = engine.unembed.compute_nll_lower_bound(states[FINAL], rows, tokens)
        return engine.unembed(states[FINAL]), bounds.view(-1, 300)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_the_models_own_and_bounds_hold(family):
    module = create_tiny_module(
        family, **{"final_logit_softcapping": 2.0} if family == "gemma2" else {}
    )
    (logits, bounds), expected = (
        compute_logits_and_bounds(module),
        run_reference_pass(module, TOKENS)[1],
    )
    assert_same(logits, expected)
    assert (bounds <= 1e-4 - expected.log_softmax(1)).all()


def test_the_bound_is_tight_where_the_first_tokens_hold_the_mass():
    module = create_tiny_module()
    module.lm_head.bias = torch.nn.Parameter(20.0 * (torch.arange(300) < 30))
    assert_same(
        compute_logits_and_bounds(module)[1], -run_reference_pass(module, TOKENS)[1].log_softmax(1)
    )
