"""A pass does not depend on the caller's PyTorch state, and leaves it and the model unchanged."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from tiny import create_tiny_module, make_overlapping_sequences
from torch.overrides import _get_current_function_mode

from probeworthy.model import FINAL, LOGITS, Engine, Request, Site
from probeworthy.model.engine import forward, hooks, scope
from probeworthy.model.engine.norms import find_fusable_norms

REQUESTS = [Request(tokens, [-1]) for tokens in make_overlapping_sequences()[:3]]


def get_state(module):
    children = [
        (child.training, *child._forward_hooks, *child._forward_pre_hooks)
        for child in module.modules()
    ]
    flags = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return children, flags, torch.is_autocast_enabled("cpu"), _get_current_function_mode()


def run_all_operations(engine):
    direction = torch.linspace(-1, 1, 32)
    states = engine.run(REQUESTS, [Site(1), FINAL])[0]
    gradients = engine.gradients(REQUESTS, [Site(2)], lambda _, s: s[Site(2)][0] @ direction)
    prefixes = engine.prefill_batch(REQUESTS)
    answers = engine.generate(prefixes, max_new_tokens=4, min_new_tokens=4)
    return states[Site(1)], engine.unembed(states[FINAL]), gradients, prefixes[0].logits, answers


@pytest.mark.parametrize(
    "context", [nullcontext, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_results_do_not_depend_on_the_callers_state(context):
    expected = run_all_operations(Engine(create_tiny_module()))
    module = create_tiny_module(attention_dropout=0.5).train()
    module.model.layers[1].eval()
    with context():
        state = get_state(module)
        engine = Engine(module)
        actual = run_all_operations(engine)
        assert get_state(module) == state
    assert engine.shares_prefixes
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_model_created_in_inference_mode_has_gradients():
    with torch.inference_mode():
        engine = Engine(create_tiny_module())
    torch.testing.assert_close(
        run_all_operations(engine), run_all_operations(Engine(create_tiny_module()))
    )


def test_concurrent_passes_all_run_in_eval_mode():
    module = create_tiny_module(attention_dropout=0.5).train()
    engine = Engine(module)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: engine.run(REQUESTS, [LOGITS])[0][LOGITS], range(24)))
    assert all(torch.equal(logits, results[0]) for logits in results)
    assert all(child.training for child in module.modules())


def test_an_interrupt_at_any_line_leaves_no_change():
    module = create_tiny_module(num_hidden_layers=1)
    engine = Engine(module)
    module.model.layers[0].self_attn.training = True
    paths = {source.__file__ for source in (forward, hooks, scope)}
    state, previous_trace = get_state(module), sys.gettrace()
    for interrupted_line in itertools.count():
        lines = itertools.count(-interrupted_line)

        def trace(frame, event, _, lines=lines):
            if event == "line" and next(lines) == 0:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_filename in paths else None

        sys.settrace(trace)
        try:
            engine.run([Request([5, 6, 7], [-1])], [Site(0)])
            break
        except KeyboardInterrupt:
            assert get_state(module) == state  # while the traceback still holds every frame
            assert not scope._LOCK._is_owned()
        finally:
            sys.settrace(previous_trace)
    assert interrupted_line > 100


@pytest.mark.parametrize(("family", "norm_count"), [("llama", 9), ("gemma2", 0), ("gpt2", 0)])
def test_fused_norms_give_the_same_states_and_are_removed(family, norm_count):
    module = create_tiny_module(family)
    for weights in module.parameters():
        weights.data += torch.rand_like(weights) / 10
    engine = Engine(module)
    expected = engine.run(REQUESTS, [LOGITS])
    engine._forward.fused_norms = find_fusable_norms(module)
    assert len(engine._forward.fused_norms) == norm_count
    torch.testing.assert_close(engine.run(REQUESTS, [LOGITS]), expected, rtol=1e-4, atol=1e-4)
    assert not any("forward" in vars(child) for child in module.modules())
