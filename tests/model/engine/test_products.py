from unittest.mock import Mock

import pytest
import torch
from threadpoolctl import threadpool_info
from tiny import assert_same, create_tiny_module, run_reference_pass

from probeworthy.model import Engine, Request, Site
from probeworthy.model.engine import products


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])  # without and with biases
def test_numpy_products_equal_transformers_and_leave_no_change(family, monkeypatch, request):
    thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(1)
    monkeypatch.setattr(products, "_MIN_WEIGHTS", 1)
    monkeypatch.setattr(products, "is_numpy_faster", lambda: True)
    monkeypatch.setattr(products, "_multiply", spy := Mock(wraps=products._multiply))
    module, tokens, libraries = create_tiny_module(family), range(3, 60), threadpool_info()
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter)
    engine = Engine(module)
    (states,) = engine.run([Request(tokens)], [Site(2)])
    assert spy.called
    assert_same(states[Site(2)], run_reference_pass(module, tokens)[0][2])
    assert not any("forward" in vars(child) for child in module.modules())
    assert threadpool_info() == libraries
    ((_, gradient),) = engine.gradients([Request(tokens)], [Site(2)], lambda _, s: s[Site(2)].sum())
    assert gradient.any()
