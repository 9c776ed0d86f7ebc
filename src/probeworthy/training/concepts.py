"""`pw.train_concepts`: a probe for each of several concepts, from one read."""

from functools import partial
from typing import Any

from probeworthy.data.concepts import ConceptData, LabelColumns, as_concepts, select_concepts
from probeworthy.model import ModelLike, load_model
from probeworthy.probes import Probe
from probeworthy.training.runs import execute_runs
from probeworthy.training.train import plan_training


def train_concepts(
    data: ConceptData | None = None,
    model: ModelLike | None = None,
    *,
    label_columns: LabelColumns | None = None,
    benign_data: ConceptData | None = None,
    **options: Any,
) -> dict[str, Probe]:
    """Return a probe for each concept, trained on the rows whose label for it is known.

    Args:
        data: Rows with `label_columns`, or each concept's rows by name, as from `load_concepts`.
            By default the packaged requests for advice.
        model: A model, or its name.
        label_columns: The name or JMESPath of each concept's labels. A mapping also names the
            concepts.
        benign_data: Ordinary traffic without labels, for all concepts or for each by name.
        **options: The other keyword arguments of `train`, which apply to every concept.
    """
    concepts = as_concepts(data, label_columns, label_scope=options.get("label_scope"))
    traffic = select_concepts(benign_data, concepts, label_columns, "benign")
    plan_run = partial(plan_training, model=load_model(model), **options)
    return execute_runs(
        {
            name: partial(plan_run, rows, benign_data=traffic.get(name))
            for name, rows in concepts.items()
        }
    )
