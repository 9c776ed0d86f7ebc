"""Loading a model on the best device, in the dtype that is fast and accurate there."""

import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from probeworthy.model.chat.tokenizer import convert_tokenizer, has_tokenizer_files, load_tokenizer
from probeworthy.model.model import Model
from probeworthy.model.revision import record_revision
from probeworthy.utils.defaults import MODEL
from probeworthy.utils.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

Dtype = Literal["float32", "bfloat16", "float16"]
type DeviceMap = str | dict[str, int | str]
type ModelLike = Model | torch.nn.Module | str | os.PathLike[str]

_ERROR_HINTS = {
    "gated repo": " Ask for access on its page, and then run `hf auth login`.",
    "trust_remote_code": " If you trust that code, give --trust-remote-code.",
}


def load_model(
    model: ModelLike | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    *,
    device: str | None = None,
    device_map: DeviceMap | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    client: Client | None = None,
) -> Model:
    """Load a Hugging Face language model, or wrap a loaded one.

    Args:
        model: A name, a directory, or a loaded transformers or PEFT model, which is put in
            evaluation mode. Of a multimodal model, the text side is read. None is the default.
        tokenizer: A tokenizer or processor, in place of the one that is stored with the model.
        device: Such as "cpu" or "cuda:1"; "auto" is `device_map="auto"`. By default the fastest
            device, or a loaded model's own. A loaded model is moved in place.
        device_map: transformers' argument of that name, for a model larger than one GPU.
        dtype: By default float32 on a CPU and bfloat16 on a GPU, or a loaded model's own. A loaded
            model is converted in place.
        trust_remote_code: Whether to run the Python code that comes with the model.
        client: A Dask client, on whose workers stored reads and searches then run.
    """
    if device == "auto":
        device, device_map = None, device_map or "auto"
    if device_map and (device or isinstance(model, Model | torch.nn.Module)):
        raise InputError("A device map places a model as it loads: give a name, and no device.")
    if isinstance(model, Model):
        if not (device or dtype or client) and tokenizer is None:
            return model
        return Model(
            _convert_module(model.module, device, dtype),
            model.tokenizer if tokenizer is None else convert_tokenizer(tokenizer),
            model.name,
            trust_remote_code=model.trust_remote_code,
            client=client or model.client,
        )
    model = _unwrap_module(model)
    name = _resolve_name(model)
    if not name and tokenizer is None:
        raise InputError("This model was not loaded by name, so pass its tokenizer too.")
    try:
        if isinstance(model, PreTrainedModel):
            module = _convert_module(model, device, dtype)
        else:
            module = _load_module(
                name, _resolve_device(device), device_map, dtype, trust_remote_code
            )
        if tokenizer is None:
            # An adapter's directory may have no tokenizer; `name_or_path` is then its base model.
            is_local_without_files = Path(name).is_dir() and not has_tokenizer_files(Path(name))
            source = module.name_or_path if is_local_without_files else name
            tokenizer = load_tokenizer(source or name, trust_remote_code)
        tokenizer = convert_tokenizer(tokenizer)
    except InputError:
        raise
    except Exception as error:  # each library raises its own types for damaged files
        reason = str(error).strip().partition("\n")[0]
        hint = "".join(text for symptom, text in _ERROR_HINTS.items() if symptom in str(error))
        raise InputError(f"The model {name!r} could not be loaded: {reason}{hint}") from error
    name = name or type(module).__name__
    if any(parameter.is_meta for parameter in module.parameters()):
        raise InputError(
            f"Part of {name!r} is offloaded, and all of it must fit the devices that run it. "
            "Use more GPUs, a 16-bit dtype, or the CPU alone."
        )
    return Model(module, tokenizer, name, trust_remote_code=trust_remote_code, client=client)


def select_default_dtype(device: torch.device) -> Dtype:
    """Return bfloat16 if `device` supports it. Some residual streams overflow float16."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if device.type == "mps" else "float32"


def _unwrap_module(model: Any) -> Any:
    """Return the transformers model inside a compiled or PEFT model, with any adapter layers."""
    model = getattr(model, "_orig_mod", model)  # a compiled graph would bypass the engine's hooks
    if isinstance(model, PreTrainedModel) or not hasattr(model, "active_peft_config"):
        return model
    config = model.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InputError(
            f"An adapter with this {type(config).__name__} acts on the model's input, which is "
            "not supported. Adapters that change layers, such as LoRA, are."
        )
    return _unwrap_module(model.get_base_model())


def _resolve_name(model: object) -> str:
    """Return a Hugging Face name or an absolute path, or "" for a model built in memory."""
    if isinstance(model, PreTrainedModel):
        if not model.can_generate():
            raise InputError(
                f"{type(model).__name__} has no language-model head. "
                "Load it with AutoModelForCausalLM."
            )
        source = model.name_or_path or ""
    elif model is None or isinstance(model, str | os.PathLike):
        source = os.fspath(model or MODEL)
        if source.startswith((".", "/", "~")) and not Path(source).expanduser().is_dir():
            raise InputError(f"There is no model directory {source!r}.")
    else:
        raise InputError(
            "A model is a name, a directory or a transformers model, "
            f"not a {type(model).__name__}. For a wrapper, pass the model inside it."
        )
    directory = Path(source).expanduser()
    return str(directory.resolve()) if source and directory.is_dir() else source


def _resolve_device(name: str | None) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return accelerator or torch.device("cpu")
    available = ["cpu"]
    if accelerator:
        numbered = (f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count()))
        available += [accelerator.type, *numbered]
    if name not in available:
        raise InputError(f"There is no device {name!r} here; choose from {', '.join(available)}.")
    return torch.device(name)


def _select_auto_class(name: str) -> Any:
    """Mistral 3 and Qwen3-VL, among others, are registered only as image-text models."""
    model_type = PreTrainedConfig.get_config_dict(name)[0].get("model_type")
    is_image_text_only = (
        model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        and model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    )
    return AutoModelForImageTextToText if is_image_text_only else AutoModelForCausalLM


def _load_module(
    name: str,
    device: torch.device,
    device_map: DeviceMap | None,
    dtype: Dtype | None,
    trust_remote_code: bool,
) -> PreTrainedModel:
    if device_map and not find_spec("accelerate"):
        raise InputError(
            "A device map needs the multi-gpu extra: pip install 'probeworthy[multi-gpu]'."
        )
    module, loading_info = _select_auto_class(name).from_pretrained(
        name,
        device_map=device_map,
        dtype=dtype or select_default_dtype(device),
        trust_remote_code=trust_remote_code,
        output_loading_info=True,
    )
    if missing := loading_info["missing_keys"]:  # transformers initializes them randomly
        raise InputError(f"{name!r} is not a whole causal language model: it lacks {min(missing)}.")
    module = _convert_module(module, None if device_map else str(device), None)
    record_revision(module, name)
    return module


def _convert_module(
    module: PreTrainedModel, device: str | None, dtype: Dtype | None
) -> PreTrainedModel:
    if device:
        torch.nn.Module.to(module, _resolve_device(device))
    if dtype:
        # Rounded to 16 bits, RoPE's frequencies give angles whose error grows with position.
        buffers = module.named_buffers(remove_duplicate=False)
        frequencies = {name: buffer for name, buffer in buffers if "inv_freq" in name}
        torch.nn.Module.to(module, getattr(torch, dtype))
        for name, buffer in frequencies.items():
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, buffer)
    elif module.device.type == "cpu" and module.dtype.itemsize == 2 and device is None:
        warnings.warn(
            f"This model is in {module.dtype}, which most CPUs run several times slower than "
            "float32. Pass dtype='float32' to convert it.",
            stacklevel=3,
        )
    return module
