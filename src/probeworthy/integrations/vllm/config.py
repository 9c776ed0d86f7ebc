"""The configuration under which a vLLM engine returns activations."""

__lazy_modules__ = [
    "vllm.model_executor.models.interfaces",
    "vllm.platforms",
    "vllm.utils.import_utils",
]

from collections.abc import Iterable
from typing import Any

from vllm.model_executor.models.interfaces import supports_eagle3
from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname

from probeworthy.model import Site
from probeworthy.probes import Probe
from probeworthy.utils.errors import InputError

KEY = "probeworthy"
"""In `additional_config`, the layers that the model returns. In `extra_args`, a `Capture`."""

type Capture = dict[str, list[Any]]
"""What one request reads: `layers`, and sorted [start, stop) `spans` of positions."""

# An answer reuses the whole KV blocks of a probe's read. The default on a CPU is 128 tokens.
_CPU_BLOCK_SIZE = 32


def get_capture(request: Any) -> Capture | None:
    """Return what a request of vLLM's scheduler or worker reads, if anything."""
    extra_args: dict[str, Capture] = getattr(request.sampling_params, "extra_args", None) or {}
    return extra_args.get(KEY)


def get_vllm_layer(site: Site) -> int:
    """Return vLLM's index of `site`, which is the number of blocks before it."""
    layer = site.layer + (site.kind == "output")
    if site.kind not in ("output", "input") or not layer:
        raise InputError(
            f"vLLM returns only the outputs of blocks, not the {site.kind} of block {site.layer}."
        )
    return layer


def create_engine_config(
    engine_args: Any, probes: Iterable[Probe], *args: Any, **kwargs: Any
) -> Any:
    """Return the `VllmConfig` of `engine_args`, changed to return the states that `probes` read."""
    layers = {get_vllm_layer(spec.engine_site) for probe in probes for spec in probe.specs}
    if current_platform.is_cpu():
        engine_args.block_size = engine_args.block_size or _CPU_BLOCK_SIZE
    config = type(engine_args).create_engine_config(engine_args, *args, **kwargs)
    _validate_config(config, max(layers))
    # The last layer identifies the model. `additional_config` is in the key of the compile cache.
    layers.add(config.model_config.hf_text_config.num_hidden_layers)
    config.additional_config = {**config.additional_config, KEY: sorted(layers)}
    scheduler = config.scheduler_config.get_scheduler_cls()
    config.scheduler_config.scheduler_cls = _name_subclass(
        "scheduler", f"{scheduler.__module__}.{scheduler.__name__}"
    )
    config.parallel_config.worker_cls = _name_subclass("worker", config.parallel_config.worker_cls)
    return config


def create_subclass(mixin: type, name: str) -> type:
    """Return the class that a module's attribute `name` from `_name_subclass` stands for."""
    if "/" not in name:
        raise AttributeError(name)
    base = resolve_obj_by_qualname(name.replace("/", "."))
    return type(base.__name__, (mixin, base), {})


def _name_subclass(module: str, base_name: str) -> str:
    """vLLM's processes import classes by name, and the base class depends on the platform."""
    return f"{__package__}.{module}.{base_name.replace('.', '/')}"


def _validate_config(config: Any, max_layer: int) -> None:
    model, parallel = config.model_config, config.parallel_config
    unsupported = {
        "a pooling model": model.runner_type != "generate",
        "LoRA adapters": config.lora_config,
        "speculative decoding": config.speculative_config,
        "a KV connector": config.kv_transfer_config,
        "kv_sharing_fast_prefill": config.cache_config.kv_sharing_fast_prefill,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
        "sequence parallelism": parallel.use_sequence_parallel_moe,
        "micro-batching": parallel.use_ubatching,
    }
    if features := [name for name, is_enabled in unsupported.items() if is_enabled]:
        raise InputError(f"Probes cannot run in vLLM with {', '.join(features)}.")
    if max_layer > (layer_count := model.hf_text_config.num_hidden_layers):
        raise InputError(
            f"A probe reads layer {max_layer - 1}, and {model.model!r} has 0 to {layer_count - 1}."
        )
    model_class, architecture = model.registry.resolve_model_cls(model.architectures, model)
    if not supports_eagle3(model_class):
        raise InputError(
            f"vLLM's own {architecture} returns no hidden states. Use its transformers backend: "
            "set the engine argument model_impl to transformers."
        )
