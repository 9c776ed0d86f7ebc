"""`pw.audit_concepts`, and its result."""

__lazy_modules__ = ["pandas"]

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd
from rich.console import Group

from probeworthy.data.concepts import ConceptData, LabelColumns, as_concepts, select_concepts
from probeworthy.data.inputs import name_datasets
from probeworthy.data.notices import format_values
from probeworthy.model import ModelLike, load_model
from probeworthy.monitor import load_probes
from probeworthy.probes import Probe
from probeworthy.probes.collection import list_other_probe_files, save_probes
from probeworthy.report.redaction import has_quotes, without_quotes
from probeworthy.report.rows import ScoredRows
from probeworthy.report.study import Study
from probeworthy.stats.joint import compute_joint_fpr_bound
from probeworthy.studies.audit.api import Audit, plan_audit_run
from probeworthy.studies.concepts.joint import (
    combine_decisions,
    combine_gates,
    measure_joint_rate,
    merge_scored_rows,
)
from probeworthy.studies.concepts.report import render_concepts_page, render_concepts_summary
from probeworthy.studies.concepts.results import ConceptResults, JointFalseAlarms
from probeworthy.training.runs import execute_runs
from probeworthy.utils.errors import InputError
from probeworthy.utils.output_directory import open_output_directory

_REJECTED = "rejected_probes"


@dataclass(frozen=True, repr=False)
class ConceptAudit(Study[ConceptResults]):
    """An audit of several concepts, and their probes by name. It displays as its report."""

    OPTIONAL_FILES = Audit.OPTIONAL_FILES

    probes: dict[str, Probe]
    rows: ScoredRows | None
    test_rows: ScoredRows | None

    @property
    def directory_name(self) -> str:
        """Where `save` writes the probes. One concept that fails the gate rejects them all."""
        return _REJECTED if self.results.gate and self.results.gate.failures else "probes"

    def to_frame(self, *, test_rows: bool = False) -> pd.DataFrame:
        """Return each row with each concept's label and out-of-fold score, as rows.csv has it.

        Args:
            test_rows: Return the rows of `test_data` instead, with the saved probes' scores.
        """
        if (rows := self.test_rows if test_rows else self.rows) is None:
            raise InputError("test_rows=True needs an audit that scored test_data.")
        return rows.to_frame(include_text=has_quotes(self.results))

    def save(self, folder: str | Path) -> Path | None:
        """Write the report, the rows and probes/NAME. Return the backup's directory, if any.

        Args:
            folder: The output directory. Probes of other concepts move from it to the backup.
        """
        directory = Path(folder)
        with open_output_directory(directory) as output:
            super().save(directory)
            stale = list_other_probe_files(directory / self.directory_name, self.probes)
            output.remove_stale_files([*stale, *list_other_probe_files(directory / _REJECTED, ())])
        return output.backup

    def without_quotes(self) -> Self:
        """Return a copy whose results and report contain no prompt text."""
        concepts = {name: without_quotes(value) for name, value in self.results.concepts.items()}
        results = without_quotes(self.results).model_copy(update={"concepts": concepts})
        return replace(self, results=results)

    def __rich__(self) -> Group:
        return render_concepts_summary(self.results)

    def _render_page(self) -> str:
        return render_concepts_page(self.results)

    def _get_headline(self) -> str:
        return " ".join(self.results.deployment_decision.reasons)

    def _save_other_files(self, directory: Path) -> None:
        save_probes(self.probes, directory / self.directory_name)
        for name, rows in (("rows.csv", self.rows), ("test_rows.csv", self.test_rows)):
            if rows:
                rows.write_csv(directory / name, include_text=has_quotes(self.results))


def audit_concepts(
    data: ConceptData | None = None,
    model: ModelLike | None = None,
    *,
    label_columns: LabelColumns | None = None,
    probes: Mapping[str, Probe] | str | Path | None = None,
    test_data: ConceptData | Mapping[str, ConceptData] | None = None,
    benign_data: ConceptData | None = None,
    **options: Any,
) -> ConceptAudit:
    """Audit a probe for each concept, on the rows whose label for it is known, from one read.

    Args:
        data: Rows with `label_columns`, or each concept's rows by name, as from `load_concepts`.
            By default the packaged requests for advice.
        model: A model, or its name.
        label_columns: The name or JMESPath of each concept's labels. A mapping also names the
            concepts. The default is the names of `probes`.
        probes: Probes by concept, or their directory, to test in place of training.
        test_data: Rows in either form of `data` that are only scored: one set, several paths, or a
            mapping of names to sets.
        benign_data: Ordinary traffic without labels, for all concepts or for each by name.
        **options: The other keyword arguments of `audit`, which apply to every concept.
    """
    if "probe" in options:
        raise InputError("Give a probe for each concept, as probes=, in place of probe=.")
    provided = load_probes([probes]) if isinstance(probes, str | Path) else probes or {}
    scope = options.get("label_scope") or next((p.label_scope for p in provided.values()), None)
    concepts = as_concepts(data, label_columns or list(provided) or None, label_scope=scope)
    if provided and provided.keys() != concepts.keys():
        raise InputError(
            f"The probes are {format_values(provided)}, but the concepts {format_values(concepts)}."
        )
    is_one_set = (
        isinstance(test_data, Mapping) and test_data and test_data.keys() <= concepts.keys()
    )
    test_sets = {
        name: select_concepts(rows, concepts, label_columns, "optional")
        for name, rows in ({"test": test_data} if is_one_set else name_datasets(test_data)).items()
    }
    traffic = select_concepts(benign_data, concepts, label_columns, "benign")
    if model is None and provided:
        model = next(iter(provided.values())).model.name
    plan_run = partial(plan_audit_run, model=load_model(model), **options)
    audits = execute_runs(
        {
            name: partial(
                plan_run,
                rows,
                probe=provided.get(name),
                test_data={key: sets[name] for key, sets in test_sets.items() if name in sets},
                benign_data=traffic.get(name),
            )
            for name, rows in concepts.items()
        }
    )
    return _combine_audits(audits)


def _combine_audits(audits: Mapping[str, Audit]) -> ConceptAudit:
    concepts = {name: audit.results for name, audit in audits.items()}
    rows = merge_scored_rows({name: audit.rows for name, audit in audits.items()})
    test_rows = merge_scored_rows({name: audit.test_rows for name, audit in audits.items()})
    test_names = dict.fromkeys(name for results in concepts.values() for name in results.test_sets)
    results = ConceptResults(
        deployment_decision=combine_decisions(concepts),
        gate=combine_gates(concepts),
        joint_false_alarms=JointFalseAlarms(
            certified_rate=compute_joint_fpr_bound([r.threshold for r in concepts.values()]),
            data=measure_joint_rate(rows),
            test_sets={name: measure_joint_rate(test_rows, name) for name in test_names},
        ),
        concepts=concepts,
        notes=[
            f"{test_name} has no label for {name}, so it does not test that probe."
            for name in concepts
            for test_name in test_names
            if test_name not in concepts[name].test_sets
        ],
    )
    return ConceptAudit(results, {name: a.probe for name, a in audits.items()}, rows, test_rows)
