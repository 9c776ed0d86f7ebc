"""What needs no vLLM. The tests that run it are in integrations/vllm."""

import importlib
import sys

import pytest

from probeworthy.cli.engine_options import EngineOptions
from probeworthy.utils.errors import InputError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "vllm"}, r"probeworthy\[vllm\]"),
        ({"engine": "vllm", "device": "cpu"}, "leave out --device"),
        ({"engine": "vllm", "engine_args": "[1]"}, "must be a JSON object"),
        ({"engine_args": '{"seed": 1}'}, "needs --engine vllm"),
    ],
)
def test_invalid_options_are_rejected_before_anything_loads(options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(InputError, match=message):
        EngineOptions(**options)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are lazy from Python 3.15")
@pytest.mark.parametrize("name", ["backend", "plugin", "scheduler", "worker"])
def test_the_integration_imports_without_vllm(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    assert importlib.import_module(f"probeworthy.integrations.vllm.{name}").__doc__
