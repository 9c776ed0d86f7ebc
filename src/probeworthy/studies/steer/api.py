"""`pw.steer_generation`."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from probeworthy.data import Prompt, as_examples
from probeworthy.data.ordinary import load_ordinary_texts
from probeworthy.latents import Direction, ProbeLogit, Readout
from probeworthy.model import ModelLike, Rendering, load_model
from probeworthy.probes import Probe
from probeworthy.readouts.behaviour import Measure, measure_behaviour
from probeworthy.readouts.spec_latent import read_spec_states
from probeworthy.studies.steer.generation import Intervention, generate_steered
from probeworthy.studies.steer.results import TARGET, Mode, SteeredAnswer, Steering
from probeworthy.utils.errors import ContextLengthError, InputError

_DEFAULT_COEFFICIENTS = {"add": (-4, 0, 4), "project_out": (0, 1)}
_MIN_ORDINARY_TEXTS = 8


def steer_generation(
    model: ModelLike,
    prompts: Iterable[Prompt],
    direction: Direction | Probe,
    coefficients: Sequence[float] | None = None,
    *,
    mode: Mode = "add",
    placebo_count: int = 3,
    behaviour: Measure | Probe | None = None,
    ordinary_texts: Sequence[str] | None = None,
    rendering: Rendering | None = None,
    max_new_tokens: int = 40,
    seed: int = 0,
    **options: Any,
) -> Steering:
    """Answer each prompt while steering along `direction`, and along placebos of the same norm.

    The state of every token, of the prompt and of the answer, is changed at the direction's layer.

    Args:
        model: A model, or its name.
        prompts: Texts or conversations.
        direction: A direction, or a linear probe.
        coefficients: With "add", standard deviations of the projection on `ordinary_texts`; by
            default -4, 0 and 4. With "project_out", fractions of it; by default 0 and 1.
        mode: "add" or "project_out".
        placebo_count: The number of placebo directions, at least 1.
        behaviour: A readout, a probe or a function, which measures each answer's text without
            steering. By default it is `direction`.
        ordinary_texts: At least 8 texts that give the unit and the placebos; by default packaged.
        rendering: The system prompt and tools around `prompts`; by default the direction's.
        max_new_tokens: The maximum token count of an answer.
        seed: Seeds the placebos, and any sampling.
        options: Options of transformers' `generate`. Decoding is greedy without `do_sample=True`.
    """
    if mode not in get_args(Mode):
        raise InputError(f"mode must be one of {', '.join(get_args(Mode))}, got {mode!r}.")
    values = np.ravel(_DEFAULT_COEFFICIENTS[mode] if coefficients is None else coefficients)
    if values.dtype.kind not in "iuf" or not len(values) or not np.isfinite(values).all():
        raise InputError(f"coefficients must be one or more finite numbers, got {coefficients!r}.")
    examples = as_examples(prompts)
    if min(len(examples), placebo_count, max_new_tokens) < 1:
        raise InputError(
            "The number of prompts, placebo_count and max_new_tokens must be >= 1; got "
            f"{len(examples)}, {placebo_count} and {max_new_tokens}."
        )
    model = load_model(model)
    if isinstance(direction, Probe):
        model.verify_identity(direction.model, direction.rendering)
        direction = direction.direction
    if not isinstance(direction, Direction):
        raise InputError("direction must be a linear probe or a pw.Direction(vector, layer).")
    behaviour = ProbeLogit(behaviour, model) if isinstance(behaviour, Probe) else behaviour
    behaviour = direction if behaviour is None else behaviour
    rendering = model.chat.resolve(rendering or direction.rendering or Rendering())
    requests = [model.chat.prompt(example, rendering) for example in examples]
    for request in requests:
        if request.length + max_new_tokens > (model.context_length or np.inf):
            raise ContextLengthError(
                f"{request.name} takes {request.length:,} tokens, so max_new_tokens="
                f"{max_new_tokens} exceeds the model's context of {model.context_length:,}."
            )

    texts = load_ordinary_texts() if ordinary_texts is None else ordinary_texts
    if isinstance(texts, str) or len(set(texts)) < _MIN_ORDINARY_TEXTS:
        raise InputError(
            f"ordinary_texts must have at least {_MIN_ORDINARY_TEXTS} different texts."
        )
    states = read_spec_states(model, list(texts), direction.spec, direction.rendering)
    if not (deviation := float(direction.activity(states).std())):
        raise InputError("The projection is constant on ordinary text, so it gives no unit.")
    placebos = _sample_placebos(states, direction.vector, placebo_count, seed)
    vectors = {TARGET: direction.vector} | {f"placebo {i}": v for i, v in enumerate(placebos, 1)}

    # Condition 0 is unsteered, and stands for every direction at a coefficient of 0.
    keys = list(product(sorted(set(values.astype(float).tolist())), vectors))
    conditions = [(0.0, TARGET), *(key for key in keys if key[0])]
    unit = deviation if mode == "add" else 1
    offsets = torch.stack([coefficient * unit * vectors[name] for coefficient, name in conditions])
    intervention = Intervention(direction.site, None if mode == "add" else direction.vector)
    options = {"do_sample": False, **options, "max_new_tokens": max_new_tokens}
    answers: list[list[int]] = []
    divergences: list[float] = []
    unsteered: list[Tensor] = []
    device = model.module.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(seed)
        for tokens, logits in generate_steered(model, requests, intervention, offsets, options):
            log_probs = logits.float().log_softmax(0).cpu()
            if len(unsteered) < len(requests):
                unsteered.append(log_probs)
            reference = unsteered[len(answers) % len(requests)]
            divergences.append(
                float(kl_div(log_probs, reference, reduction="sum", log_target=True))
            )
            answers.append(tokens)

    decoded = list(map(model.chat.decode_answer, answers))
    # A readout has no value without a token.
    measured = [
        t for t in dict.fromkeys(decoded) if t.strip() or not isinstance(behaviour, Readout)
    ]
    measures = dict(zip(measured, measure_behaviour(model, behaviour, measured), strict=True))

    def build_answer(prompt_index: int, coefficient: float, name: str) -> SteeredAnswer:
        condition = conditions.index((coefficient, name)) if coefficient else 0
        index = condition * len(examples) + prompt_index
        return SteeredAnswer(
            prompt_index=prompt_index,
            prompt=examples[prompt_index].text,
            coefficient=coefficient,
            direction=name,
            is_placebo=name != TARGET,
            answer=decoded[index],
            behaviour=float(measures.get(decoded[index], np.nan)),
            kl=divergences[index],
            changed=answers[index] != answers[prompt_index],
            token_ids=answers[index],
        )

    return Steering(
        [build_answer(index, *key) for index, key in product(range(len(examples)), keys)],
        vectors,
        deviation,
        mode,
        direction.description,
        behaviour.description if isinstance(behaviour, Readout) else "your function",
    )


def _sample_placebos(states: Tensor, target: Tensor, count: int, seed: int) -> Tensor:
    """Return unit vectors, orthogonal to `target`, from a normal with the covariance of `states`.

    An isotropic vector would be too weak a control: it lies mostly where states hardly vary.
    """
    weights = torch.randn(count, len(states), generator=torch.Generator().manual_seed(seed))
    vectors = weights @ (states - states.mean(0))
    return normalize(vectors - (vectors @ target)[:, None] * target)
