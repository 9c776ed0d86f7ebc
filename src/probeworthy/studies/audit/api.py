"""`pw.audit`, and its result."""

__lazy_modules__ = ["pandas"]

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd
from rich.console import Group

from probeworthy.data import Data, cross_validation, load_data
from probeworthy.data.segments import LabelScope, Segmentation
from probeworthy.model import ModelLike, Rendering, load_model
from probeworthy.probes import Probe
from probeworthy.probes.storage import PROBE_FILES
from probeworthy.report.redaction import has_quotes
from probeworthy.report.rows import ScoredRows
from probeworthy.report.study import Study
from probeworthy.studies.audit.config import AuditConfig
from probeworthy.studies.audit.decision import decide_deployment
from probeworthy.studies.audit.evaluation import evaluate_probes
from probeworthy.studies.audit.fitting import fit_compared_probes
from probeworthy.studies.audit.inputs import (
    TestData,
    load_given_probe,
    load_prompt_probe,
    load_test_data,
    open_saved_probe,
)
from probeworthy.studies.audit.model_card import attach_rates
from probeworthy.studies.audit.ngrams import estimate_scratch_bytes
from probeworthy.studies.audit.plan import plan_audit
from probeworthy.studies.audit.report import Report, render_report
from probeworthy.studies.audit.results import Results
from probeworthy.training import (
    ActivationDataset,
    MethodLike,
    PerturbedRows,
    Preset,
    TrainingTask,
    build_methods,
    prepare_task,
)
from probeworthy.training.runs import PlannedRun, make_runner
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError

_REJECTED = "rejected_probe"


@dataclass(frozen=True, repr=False)
class Audit(Study[Results]):
    """An audit's results, and the probe that they describe. It displays as its report."""

    OPTIONAL_FILES = ("test_rows.csv", *(f"{_REJECTED}/{name}" for name in PROBE_FILES))

    probe: Probe
    rows: ScoredRows
    test_rows: ScoredRows | None

    def to_frame(self, *, test_rows: bool = False) -> pd.DataFrame:
        """Return each row of the data with its out-of-fold score, as rows.csv has it.

        Args:
            test_rows: Return the rows of `test_data` instead, with the saved probe's scores.
        """
        if (rows := self.test_rows if test_rows else self.rows) is None:
            raise InputError("test_rows=True needs an audit that scored test_data.")
        return rows.to_frame(include_text=has_quotes(self.results))

    def __rich__(self) -> Group:
        return self._report.summary

    @cached_property
    def _report(self) -> Report:
        return render_report(self.results)

    def _render_page(self) -> str:
        return self._report.page

    def _get_headline(self) -> str:
        return self.results.verdict.headline

    def _save_other_files(self, directory: Path) -> None:
        gate = self.results.gate
        probe = attach_rates(self.probe, self.results)
        probe.save(directory / (_REJECTED if gate and gate.failures else "probe"))
        for name, rows in (("rows.csv", self.rows), ("test_rows.csv", self.test_rows)):
            if rows:
                rows.write_csv(directory / name, include_text=has_quotes(self.results))


def plan_audit_run(
    data: Data | None = None,
    model: ModelLike | None = None,
    *,
    heads: MethodLike | Sequence[MethodLike] | None = None,
    probe: Probe | str | Path | None = None,
    layer: int | Sequence[int] | None = None,
    typos: str | Sequence[str] = defaults.TYPOS,
    rendering: Rendering | None = None,
    preset: Preset = "default",
    target_fpr: float = defaults.TARGET_FPR,
    folds: int = defaults.FOLDS,
    battery: int | None = None,
    search: bool | int = False,
    min_recall: float | None = None,
    max_fpr: float | None = None,
    seed: int = 0,
    test_data: TestData | None = None,
    benign_data: Data | None = None,
    trusted_roles: Sequence[str] = (),
    segmentation: Segmentation | None = None,
    packaged_rows: bool = True,
    full_suite: bool = False,
    label_scope: LabelScope | None = None,
    prompt_probe: Probe | str | Path | None = None,
) -> PlannedRun[Audit]:
    """Train probes, or take one, and measure whether the first is fit to deploy.

    Args:
        data: Labelled rows; by default the packaged example set. For column options, pass
            `load_data(path, text_column=...)`.
        model: A model, or its name.
        heads: Names or `Method` objects; by default `hardened` and `linear`. The first is saved.
        probe: A probe, its directory or a file of linear weights, to test in place of `heads`.
        layer: One or more blocks. Of several, the saved probe reads the best on its training rows.
        typos: Families of typos to test under, or "all". With "none", no text is perturbed in
            training, for the threshold or in a test.
        rendering: The system prompt, the tools, and the fork for `hardened` and `+fork` heads.
        preset: "paper" for the training settings of Latent Undertow.
        target_fpr: The false-positive rate that thresholds certify.
        folds: The number of cross-validation folds.
        battery: The number of rows to test under every other family of typos and in long text.
        search: Search for text that evades the probe, from this many prompts (16 if True).
        min_recall: The gate's limit on recall, and the decision's in place of 80%.
        max_fpr: The gate's limit on false alarms, and the decision's in place of 3%.
        seed: Seeds splits, typos, training and intervals.
        test_data: Labelled rows that are only scored: a path, several, or a mapping of names to
            data. A set may have one class.
        benign_data: Ordinary traffic without labels, for training and for the threshold.
        trusted_roles: Roles whose turns the probe never scores.
        segmentation: How conversations are divided; by default each turn alone, in windows.
        packaged_rows: Whether `hardened` may train on packaged rows too.
        full_suite: Also run the papers' heads, and a `battery` of 400 rows.
        label_scope: Whether labels are about the "prompt" or the "response", the last assistant
            turn. By default the prompt, but it must be given if every row ends in an answer.
        prompt_probe: In an audit of answers, the probe on prompts that `search` attacks. By
            default one is trained on the rows' prompts.
    """
    config = AuditConfig.from_options(
        typos, preset, folds, battery, search, min_recall, max_fpr, full_suite=full_suite
    )
    if probe is not None:
        if heads is not None:
            raise InputError("An audit takes heads to train or a probe to test, not both.")
        if target_fpr != defaults.TARGET_FPR or benign_data is not None:
            raise InputError(
                "A given probe keeps its threshold. `calibrate` sets another, for another "
                "target_fpr or from benign data."
            )
        probe = open_saved_probe(probe)
        probe_scope = probe.label_scope if isinstance(probe, Probe) else "prompt"
        if (label_scope := label_scope or probe_scope) != probe_scope:
            raise InputError(f"The given probe scores the {probe_scope}, not the {label_scope}.")
    if prompt_probe is not None and not (label_scope == "response" and search):
        raise InputError("prompt_probe needs --label-scope response and --search.")
    examples = load_data(data, labels="required", label_scope=label_scope)
    test_examples = load_test_data(test_data)
    training_typos = defaults.TYPOS if config.typos else ()
    if probe is None:
        rendering = rendering or Rendering()
        task = prepare_task(
            examples,
            load_model(model),
            rendering=rendering,
            preset=preset,
            target_fpr=target_fpr,
            typos=training_typos,
            benign_examples=() if benign_data is None else load_data(benign_data, labels="benign"),
            test_examples=[row for rows in test_examples.values() for row in rows],
            trusted_roles=trusted_roles,
            segmentation=segmentation,
            label_scope=label_scope,
            seed=seed,
        )
    else:
        probe, model = load_given_probe(probe, model, layer, rendering, segmentation, trusted_roles)
        segmentation, target_fpr = probe.specs[0].segmentation, probe.threshold.target_fpr
        task = TrainingTask(
            examples, model, probe.rendering, segmentation, training_typos, target_fpr, seed
        )
    splits = cross_validation(task.labels, task.clusters, folds=folds, **task.split_options)
    has_all_heads = full_suite and label_scope != "response"
    subject = probe or build_methods(
        task,
        (defaults.HEADS if has_all_heads else defaults.AUDIT_HEADS) if heads is None else heads,
        layer,
        fork=rendering.fork if rendering else None,
        preset=preset,
        packaged_rows=packaged_rows,
    )
    if isinstance(subject, dict) and heads is None and not config.typos:
        subject = {
            name: method
            for name, method in subject.items()
            if not any(isinstance(v, PerturbedRows) for v, _ in method.list_requirements())
        }

    plan = plan_audit(task, subject, splits, test_examples, config)
    if prompt_probe is not None:
        plan = replace(plan, prompt_probe=load_prompt_probe(prompt_probe, task))

    def evaluate_activations(dataset: ActivationDataset) -> Audit:
        fitted = fit_compared_probes(plan, dataset)
        results, rows, test_rows = evaluate_probes(plan, dataset, fitted)
        decision = decide_deployment(results, min_recall, max_fpr)
        results = results.model_copy(update={"deployment_decision": decision})
        return Audit(results, probe or attach_rates(fitted.probe, results), rows, test_rows)

    scratch_bytes = estimate_scratch_bytes(examples) * len(plan.variants)
    return PlannedRun(plan.extraction, evaluate_activations, scratch_bytes)


audit = make_runner(plan_audit_run, "audit")
