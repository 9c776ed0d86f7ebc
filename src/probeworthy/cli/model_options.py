"""The options that select a model and its rendering."""

__lazy_modules__ = ["probeworthy.model", "probeworthy.studies.trace", "pydantic"]

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import TypeAdapter, ValidationError

from probeworthy.cli.options import make_option_factory
from probeworthy.data.contents import read_text
from probeworthy.model import Fork, Model, Rendering, load_model
from probeworthy.studies.trace import EndpointJudge, Judge, LocalJudge
from probeworthy.utils.cluster import connect_cluster, local_cluster
from probeworthy.utils.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_make_option = make_option_factory("Model")
_DEFAULT_DEPTH = "three fifths of the way up"

ModelName = Annotated[str, _make_option("A Hugging Face name, or a directory.", "--model")]
ProbeModel = Annotated[
    str | None, _make_option("Where the probe's model is, if it has moved.", "--model")
]
Layer = Annotated[
    int | None, _make_option("The block to read, from 0.", show_default=_DEFAULT_DEPTH)
]
Layers = Annotated[
    list[int] | None,
    _make_option(
        "The block to read, from 0. Repeat for a sweep.", "--layer", show_default=_DEFAULT_DEPTH
    ),
]


@dataclass(frozen=True)
class LoadingOptions:
    """How a model is loaded."""

    device: Annotated[
        str | None,
        _make_option("cpu, cuda, cuda:N, mps, or auto for all cards.", show_default="the fastest"),
    ] = None
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        _make_option("Number format.", show_default="float32 on a CPU, bfloat16 on a GPU"),
    ] = None
    trust_remote_code: Annotated[
        bool, _make_option("Run the model's own code.", "--trust-remote-code")
    ] = False

    def load(self, name: str, client: Client | None = None) -> Model:
        """Load the model `name`, whose distributed work runs on `client`."""
        return load_model(
            name,
            device=self.device,
            dtype=self.dtype,
            trust_remote_code=self.trust_remote_code,
            client=client,
        )

    def create_judge(self, name: str | None, url: str | None) -> Judge | None:
        """Create the judge `name`: at the endpoint `url`, or else a local model."""
        if name:
            return EndpointJudge(name, url) if url else LocalJudge(self.load(name))
        if url:
            raise InputError("--judge-url needs --judge, the name of the model at that address.")
        return None


@dataclass(frozen=True)
class ClusterOptions(LoadingOptions):
    """How a model is loaded, and which workers run it."""

    workers: Annotated[
        int | None,
        _make_option("Processes to start: one a GPU, or sharing the CPU.", min=1, metavar="N"),
    ] = None
    cluster: Annotated[
        str | None, _make_option("A running Dask scheduler to use.", metavar="ADDRESS")
    ] = None

    @contextmanager
    def open(self, name: str) -> Iterator[Model]:
        """Load the model `name`, and keep its workers until the context exits."""
        with self._connect_client() as client:
            yield self.load(name, client)

    def _connect_client(self) -> AbstractContextManager[Client | None]:
        if self.workers and self.cluster is not None:
            raise InputError("Give --workers or --cluster, not both.")
        if self.cluster is not None:
            return connect_cluster(self.cluster)
        return local_cluster(self.workers, self.device) if self.workers else nullcontext()


@dataclass(frozen=True)
class RenderingOptions:
    """The fields of a `Rendering`."""

    system: Annotated[str | None, _make_option("Your system prompt.", metavar="TEXT")] = None
    system_file: Annotated[Path | None, _make_option("Your system prompt, from a file.")] = None
    tools: Annotated[
        Path | None, _make_option("Your tool definitions: a JSON file with a list.")
    ] = None
    fork_role: Annotated[
        Literal["auto", "system", "user", "assistant", "reasoning"] | None,
        _make_option("Where the suffix of a +fork head goes.", show_default="auto"),
    ] = None
    suffix: Annotated[
        str | None, _make_option("Another suffix for +fork heads.", metavar="TEXT")
    ] = None
    template_options: Annotated[
        list[str] | None,
        _make_option(
            "A chat template's variable, such as enable_thinking=false. May be repeated.",
            "--template-option",
            metavar="KEY=VALUE",
        ),
    ] = None

    def build_rendering(self) -> Rendering:
        """Build the rendering. Invalid options are reported before torch is imported."""
        system, tools, options = self._read_system(), self._read_tools(), self._parse_options()
        fork = Fork(self.fork_role or "auto", self.suffix or Fork.suffix)
        has_fork = self.fork_role or self.suffix
        return Rendering(system, tools, fork if has_fork else None, template_options=options)

    def _parse_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for item in self.template_options or ():
            key, separator, value = item.partition("=")
            if not (key and separator) or key in options:
                raise InputError(f"--template-option takes KEY=VALUE, once a key; got {item!r}.")
            try:
                # As a string, Python's spelling "False" would be true in a template.
                options[key] = json.loads(
                    value.lower() if value.lower() in ("true", "false") else value
                )
            except ValueError:
                options[key] = value
        return options

    def _read_system(self) -> str | None:
        if not self.system_file:
            return self.system or None
        if self.system:
            raise InputError("Give --system or --system-file, not both.")
        if not (text := read_text(self.system_file)).strip():
            raise InputError(
                f"{self.system_file} is empty; for the template's own prompt, leave it out."
            )
        return text.removesuffix("\n")  # editors end a file with one that is no part of the prompt

    def _read_tools(self) -> list[dict[str, Any]]:
        text = read_text(self.tools) if self.tools else ""
        try:
            return TypeAdapter(list[dict[str, Any]]).validate_json(text or "[]")
        except ValidationError as error:
            raise InputError(
                f"{self.tools} must be a JSON list of tool definitions: {error.errors()[0]['msg']}."
            ) from error
