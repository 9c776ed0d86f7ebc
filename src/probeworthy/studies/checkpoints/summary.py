"""Every checkpoint's result, from one bootstrap, so that their differences are paired."""

from collections.abc import Mapping, Sequence

import numpy as np

from probeworthy.data import Example, clusters
from probeworthy.stats import Bootstrap
from probeworthy.studies.checkpoints.measurement import Measurement
from probeworthy.studies.checkpoints.outcome import Conditions, Replicates, classify_outcome
from probeworthy.studies.checkpoints.results import CONDITIONS, CheckpointResult

_PERCENTILES = (5, 50, 95)


def summarize_checkpoints(
    measured: Mapping[str, Measurement], examples: Sequence[Example], seed: int
) -> list[CheckpointResult]:
    """Return a result for each of `measured`, whose test rows are `examples`."""
    labels, row_clusters = np.array([row.label for row in examples]), clusters(examples)
    bootstrap = Bootstrap(labels, row_clusters, seed=seed)
    replicates: dict[str, Conditions] = {
        name: {
            key: Replicates.from_predictions(
                bootstrap, labels, row_clusters, item.logits[key], item.flags[key]
            )
            for key in CONDITIONS
        }
        for name, item in measured.items()
    }
    original = next((replicates[name] for name in measured if not measured[name].difference), None)
    return [
        CheckpointResult(
            name=name,
            model=item.probe.model.description,
            difference=item.difference,
            outcome=classify_outcome(replicates[name], original) if item.difference else "original",
            conditions={key: values.performance for key, values in replicates[name].items()},
            threshold=item.probe.threshold,
            benign_logits=np.percentile(
                item.logits["recalibrated"][labels == 0], _PERCENTILES
            ).tolist(),
            positive_logits=np.percentile(
                item.logits["recalibrated"][labels == 1], _PERCENTILES
            ).tolist(),
        )
        for name, item in measured.items()
    ]
