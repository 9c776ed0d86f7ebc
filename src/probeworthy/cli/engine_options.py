"""The options that select the runtime under `serve`."""

__lazy_modules__ = ["probeworthy.model", "probeworthy.probes", "pydantic"]

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from pydantic import TypeAdapter, ValidationError

from probeworthy.cli.model_options import LoadingOptions
from probeworthy.cli.options import make_option_factory
from probeworthy.model import Backend
from probeworthy.probes import Probe
from probeworthy.utils.errors import InputError

_make_option = make_option_factory("Model")


@dataclass(frozen=True)
class EngineOptions(LoadingOptions):
    """How a model is loaded, and what runs it."""

    engine: Annotated[Literal["transformers", "vllm"], _make_option("What runs the model.")] = (
        "transformers"
    )
    engine_args: Annotated[
        str | None, _make_option("vLLM's engine arguments, as a JSON object.", metavar="JSON")
    ] = None

    def __post_init__(self) -> None:
        if self._parse_engine_args() and self.engine != "vllm":
            raise InputError("--engine-args needs --engine vllm.")
        if self.engine == "vllm" and self.device:
            raise InputError("vLLM selects its own device, so leave out --device.")
        if self.engine == "vllm" and not find_spec("vllm"):
            raise InputError(
                "--engine vllm needs its extra, on Python 3.14: pip install 'probeworthy[vllm]'."
            )

    def open_backend(
        self, name: str, probes: Iterable[Probe], stack: ExitStack, on_failure: Callable[[], object]
    ) -> Backend:
        """Load the model `name` until `stack` closes. `on_failure` is called if its engine dies."""
        if self.engine != "vllm":
            return self.load(name)
        # Python 3.14 ignores __lazy_modules__, and this import fails without the extra.
        from probeworthy.integrations.vllm.backend import start_vllm

        options: dict[str, Any] = {"dtype": self.dtype} if self.dtype else {}
        options |= {"trust_remote_code": self.trust_remote_code, **self._parse_engine_args()}
        backend = stack.enter_context(start_vllm([*probes], name, on_failure=on_failure, **options))
        backend.is_blocking = False
        return backend

    def _parse_engine_args(self) -> dict[str, Any]:
        try:
            return TypeAdapter(dict[str, Any]).validate_json(self.engine_args or "{}")
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise InputError(f"--engine-args must be a JSON object: {reason}.") from error
