"""A saved probe's directory, in any format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from safetensors.torch import load, save
from torch import Tensor

from probeworthy.model import ActivationSpec, Rendering
from probeworthy.probes.heads.registry import get_architecture
from probeworthy.probes.provenance import Provenance
from probeworthy.stats import Threshold
from probeworthy.utils.errors import InputError
from probeworthy.utils.files import write_atomically

CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "probe.json", "probe.safetensors", "model_card.md"
PROBE_FILES = (CONFIG_FILE, WEIGHTS_FILE, CARD_FILE)
REJECTED_DIRECTORY = "rejected_probe"

_CHECKSUM_KEY = "config_xxh128"


@dataclass(frozen=True)
class LabelNames:
    """The labels of each class, as the training data wrote them."""

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()


class ProbeInput(BaseModel):
    spec: ActivationSpec
    architecture: str


class ProbeConfig(BaseModel):
    """The contents of probe.json, apart from its own checksum."""

    format: Literal[2]
    model: str
    model_revision: str | None = None
    model_dtype: str
    model_layers: int
    model_digests: dict[str, str]
    head: str
    inputs: list[ProbeInput] = Field(min_length=1)
    rendering: Rendering
    threshold: Threshold
    labels: LabelNames
    provenance: Provenance = Provenance()
    calibration_hashes: str = Field("", pattern="^([0-9a-f]{16})*$")
    """Big-endian, in hex. They are here so that a new threshold leaves the weights' file as is."""
    weights_xxh128: str = Field(pattern="^[0-9a-f]{32}$")


class _Format1Config(BaseModel):
    model: str
    model_dtype: str
    model_layers: int
    layer: int
    head: str
    rendering: dict[str, Any]
    threshold: Threshold
    weights_xxh128: str

    def migrate(self) -> dict[str, Any]:
        """Format 1 has one input, whose span follows from the head's name.

        Its rendering keeps the fork, under which the model's identity was computed.
        """
        architecture = self.head.partition("+")[0]
        span = get_architecture(architecture).tokens
        spec = {"layer": self.layer, "span": span, "fork": self.rendering.get("fork")}
        return dict(self) | {
            "format": 2,
            "model_digests": {},
            "inputs": [{"spec": spec, "architecture": architecture}],
            "labels": {},
        }


def write_probe_files(
    directory: Path, tensors: dict[str, Tensor], card: str, **fields: Any
) -> None:
    """Write all files or none. `fields` are those of `ProbeConfig`, but for the checksum."""
    weights = save(tensors)
    config = ProbeConfig(format=2, weights_xxh128=xxhash.xxh3_128_hexdigest(weights), **fields)
    values = config.model_dump(mode="json")
    text = json.dumps(values | {_CHECKSUM_KEY: _compute_checksum(values)}, indent=2)
    with (
        write_atomically(directory / CARD_FILE) as card_path,
        write_atomically(directory / CONFIG_FILE) as config_path,
        write_atomically(
            directory / WEIGHTS_FILE, via=_get_staging_path(directory, config)
        ) as path,
    ):
        config_path.write_text(text + "\n", encoding="utf-8")
        path.write_bytes(weights)
        card_path.write_text(card, encoding="utf-8")


def read_probe_files(directory: Path) -> tuple[ProbeConfig, dict[str, Tensor]]:
    """Return the configuration, migrated to the current format, and the verified tensors."""
    try:
        config = _parse_config(directory / CONFIG_FILE)
        try:
            weights = _get_staging_path(directory, config).read_bytes()
        except FileNotFoundError:
            weights = (directory / WEIGHTS_FILE).read_bytes()
    except OSError as error:
        nested, rejected = directory / "probe", directory.parent / REJECTED_DIRECTORY
        hint = f" Did you mean {nested}?" if (nested / CONFIG_FILE).is_file() else ""
        hint += f" A probe that failed its gate is in {rejected}." if rejected.is_dir() else ""
        raise InputError(
            f"{directory} is not a probe: a probe is a directory with {CONFIG_FILE} and "
            f"{WEIGHTS_FILE}.{hint}"
        ) from error
    if xxhash.xxh3_128_hexdigest(weights) != config.weights_xxh128:
        raise InputError(f"{directory / WEIGHTS_FILE} is damaged, or belongs to another probe.")
    return config, load(weights)


def _parse_config(path: Path) -> ProbeConfig:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        values = TypeAdapter(dict[str, Any]).validate_json(text)
        if values.get("format") == 1:
            return ProbeConfig.model_validate(_Format1Config.model_validate(values).migrate())
        config = ProbeConfig.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{path} is damaged, or from a newer probeworthy: "
            f"{'.'.join(map(str, problem['loc'])) or 'JSON'}: {problem['msg'].rstrip('.')}."
        ) from error
    if values.pop(_CHECKSUM_KEY, None) != _compute_checksum(values):
        raise InputError(
            f"{path} is damaged or was edited: it does not match its {_CHECKSUM_KEY}. Restore it; "
            "`probeworthy calibrate` changes a threshold, and --model names a model that has moved."
        )
    return config


def _compute_checksum(values: dict[str, Any]) -> str:
    """Hash the values, so that indentation and line endings do not matter."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def _get_staging_path(directory: Path, config: ProbeConfig) -> Path:
    """New weights stay here while probe.json is replaced, so that a kill leaves a valid probe."""
    return directory / f".{config.weights_xxh128}.safetensors"
