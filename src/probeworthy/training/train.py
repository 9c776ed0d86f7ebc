"""`pw.train`, and the preparation that it shares with an audit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probeworthy.data import Data, Example, load_data
from probeworthy.data.segments import LabelScope, Segmentation
from probeworthy.model import ActivationSpec, Model, ModelLike, Rendering, load_model
from probeworthy.probes import Probe
from probeworthy.probes.positions import Pooling, Position, SpecOptions
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import plan_extraction
from probeworthy.training.methods.names import MethodLike, Preset, build_methods
from probeworthy.training.probes import (
    build_probe,
    fit_probes,
    get_traffic_rows,
    list_fit_requirements,
)
from probeworthy.training.runs import PlannedRun, make_runner
from probeworthy.training.task import DEFAULT_SEGMENTATION, TrainingTask
from probeworthy.training.user_states import plan_training_on_states
from probeworthy.training.variants import PerturbedRows, Variant
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError


def plan_training(
    data: Data | None = None,
    model: ModelLike | None = None,
    *,
    head: MethodLike = defaults.HARDENED,
    layer: int | None = None,
    rendering: Rendering | None = None,
    preset: Preset = "default",
    target_fpr: float = defaults.TARGET_FPR,
    typos: str | Sequence[str] = defaults.TYPOS,
    benign_data: Data | None = None,
    trusted_roles: Sequence[str] = (),
    segmentation: Segmentation | None = None,
    packaged_rows: bool = True,
    label_scope: LabelScope | None = None,
    seed: int = 0,
    states: Any = None,
    labels: Any = None,
    position: Position | None = None,
    pooling: Pooling | None = None,
    spec: ActivationSpec | None = None,
) -> PlannedRun[Probe]:
    """Train a probe, and certify its threshold on benign rows that are held out for that.

    Args:
        data: Labelled rows; by default the packaged example set.
        model: A model, or its name.
        head: A name such as "attention+augment", or a `Method`.
        layer: The block that a named head reads.
        rendering: The system prompt, the tools, and the fork for `hardened` and `+fork` heads.
        preset: "paper" for the training settings of Latent Undertow.
        target_fpr: The false-positive rate to certify.
        typos: The families that `hardened` trains on and the threshold covers, or "none".
        benign_data: Ordinary traffic without labels, for training and for the threshold.
        trusted_roles: Roles whose turns the probe never scores.
        segmentation: How conversations are divided; by default each turn alone, in windows.
        packaged_rows: Whether `hardened` may train on packaged rows too.
        label_scope: Whether labels are about the "prompt" or the "response", the last assistant
            turn. By default the prompt, but it must be given if every row ends in an answer.
        seed: Seeds splits, typos and training.
        states: Your own states of the rows: [rows, hidden_size], or a list of one
            [tokens, hidden_size] array for each. The head is then `linear` by default, no typos
            are read, and the spec is found from a few rows of `data`.
        labels: The label of each row of `states`, in place of `data`. What was read must then
            be stated, by `layer` and `position` or by `spec`.
        position: Where `states` were read, as in `Probe.from_linear`.
        pooling: "last", or "mean" if `states` are means over tokens.
        spec: What `states` are, in place of `layer`, `position` and `pooling`.
    """
    if states is not None:
        if (
            benign_data is not None
            or trusted_roles
            or segmentation
            or label_scope == "response"
            or typos not in (defaults.TYPOS, "none")
        ):
            raise InputError(
                "states excludes benign_data, typos, trusted_roles, segmentation and "
                "label_scope='response'."
            )
        options = SpecOptions(layer, spec, position, pooling)
        return plan_training_on_states(
            data,
            load_model(model),
            states,
            labels,
            options,
            head=head,
            rendering=rendering,
            preset=preset,
            target_fpr=target_fpr,
            seed=seed,
        )
    if labels is not None or position or pooling or spec:
        raise InputError("labels, position, pooling and spec describe states, which is missing.")
    examples = load_data(data, labels="required", label_scope=label_scope)
    rendering = rendering or Rendering()
    task = prepare_task(
        examples,
        load_model(model),
        rendering=rendering,
        preset=preset,
        target_fpr=target_fpr,
        typos=typos,
        benign_examples=load_data(benign_data, labels="benign") if benign_data is not None else (),
        trusted_roles=trusted_roles,
        segmentation=segmentation,
        label_scope=label_scope,
        seed=seed,
    )
    split = task.split_final()
    methods = build_methods(
        task, head, layer, fork=rendering.fork, preset=preset, packaged_rows=packaged_rows
    )
    method, *others = methods.values()
    if others:
        raise InputError("`train` makes one probe, of one head at one layer; `audit` compares.")
    # Typos that only the threshold needs are read for the calibration rows alone.
    variants: set[Variant] = set(map(PerturbedRows, task.typos))
    variants -= {variant for variant, _ in method.list_requirements()}
    rows = get_traffic_rows(task) | dict.fromkeys(variants, task.select_benign(split.calibration))

    def fit_probe(dataset: ActivationDataset) -> Probe:
        ((detector,),) = fit_probes(task, dataset, methods, [split]).values()
        return build_probe(task, dataset, detector, split)

    return PlannedRun(plan_extraction(task, list_fit_requirements(task, method), rows), fit_probe)


train = make_runner(plan_training, "train")


def prepare_task(
    examples: Sequence[Example],
    model: Model,
    *,
    rendering: Rendering,
    preset: Preset = "default",
    target_fpr: float = defaults.TARGET_FPR,
    typos: str | Sequence[str] = defaults.TYPOS,
    benign_examples: Sequence[Example] = (),
    test_examples: Sequence[Example] = (),
    trusted_roles: Sequence[str] = (),
    segmentation: Segmentation | None = None,
    label_scope: LabelScope | None = None,
    seed: int = 0,
) -> TrainingTask:
    """Validate the options of `train`, and return them as a task.

    Benign traffic that repeats a row of `examples` or `test_examples` is dropped, since it would
    train on test rows.
    """
    if positive := next((row for row in benign_examples if row.label), None):
        raise InputError(f"{positive.id} is labelled positive, but it was given as benign data.")
    roles = [trusted_roles] if isinstance(trusted_roles, str) else trusted_roles
    if {"user", "assistant"} & {*roles}:  # only one side is then read, so nothing is ambiguous
        label_scope = label_scope or "prompt"
    segmentation = _resolve_segmentation(examples, segmentation, label_scope, preset)
    families = dict.fromkeys([typos] if isinstance(typos, str) else typos)
    task = TrainingTask(
        examples,
        model,
        model.chat.resolve(replace(rendering, fork=None)),
        replace(segmentation, trusted_roles=(*segmentation.trusted_roles, *roles)),
        tuple(family for family in families if family != "none"),
        target_fpr,
        seed,
        test_examples=test_examples,
    )
    if benign_examples:
        task = replace(task, benign_examples=task.drop_known_rows(benign_examples))
    return task.fit_window_to_context(rendering.fork)


def _resolve_segmentation(
    examples: Sequence[Example],
    segmentation: Segmentation | None,
    label_scope: LabelScope | None,
    preset: Preset,
) -> Segmentation:
    if label_scope is None:
        # Labels cannot be about answers that some rows lack, or that are all the same.
        last_turns = [row.messages[-1] for row in examples]
        has_answers = all(turn["role"] == "assistant" for turn in last_turns)
        if has_answers and any(turn != last_turns[0] for turn in last_turns):
            raise InputError(
                "Every row ends in the assistant's answer. Are the labels about the prompt, or "
                "that answer? Give --label-scope prompt or --label-scope response (label_scope=)."
            )
    scoped = Segmentation(scope=label_scope or "prompt")
    if segmentation and segmentation.scope != scoped.scope and segmentation != Segmentation():
        raise InputError(
            "A probe on answers needs label_scope='response', and reads each answer whole after "
            "its history. So leave out --window-bytes (segmentation=)."
        )
    if scoped.scope == "response":
        return scoped
    return segmentation or (scoped if preset == "paper" else DEFAULT_SEGMENTATION)
