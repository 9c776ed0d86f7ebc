"""Logistic regression on the mean states of one or more specs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from probeworthy.model import ActivationSpec
from probeworthy.probes import Classifier, EnsembleHead
from probeworthy.probes.heads import Linear
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset, compute_means
from probeworthy.training.extraction import Requirement
from probeworthy.training.fitting.config import DEFAULT_PENALTY
from probeworthy.training.fitting.logistic import TOLERANCE, LogisticFit, fit_logistic
from probeworthy.training.variants import CLEAN

_CHUNK_SAMPLES = 512
_QUICK_TOLERANCE = 1e-3


@dataclass(frozen=True)
class LinearMethod:
    """One L2-penalised logistic regression on the concatenated token means of `specs`.

    Args:
        specs: What is read.
        penalty: Half this, times the squared norm of the weights, is added to the summed loss.
        name: Its name in reports.
        description: A phrase for the report.
    """

    specs: Sequence[ActivationSpec]
    penalty: float = DEFAULT_PENALTY
    name: str = "linear"
    description: str = "linear"

    def list_requirements(self) -> list[Requirement]:
        return [(CLEAN, spec) for spec in self.specs]

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        samples = np.unique(np.concatenate(subsets))
        chunks = (
            torch.cat([compute_means(dataset.get_mean_states(s, chunk)) for s in self.specs], dim=1)
            for chunk in np.split(samples, range(_CHUNK_SAMPLES, len(samples), _CHUNK_SAMPLES))
        )
        indices = [np.searchsorted(samples, subset) for subset in subsets]
        tolerance = _QUICK_TOLERANCE if quick else TOLERANCE
        labels, weights = dataset.labels[samples], dataset.weights[samples]
        fits = fit_logistic(chunks, labels, indices, self.penalty, tolerance, weights)
        sizes = [dataset.get_states(spec, samples[:1]).hidden_size for spec in self.specs]
        return [Classifier(self.name, tuple(self.specs), _build_head(fit, sizes)) for fit in fits]


def _build_head(fit: LogisticFit, sizes: list[int]) -> Linear | EnsembleHead:
    """A linear function of concatenated inputs is a sum of one linear head for each."""
    heads = []
    for mean, scale, weight in zip(*(values.split(sizes) for values in fit[:3]), strict=True):
        head = Linear(len(mean)).requires_grad_(False)
        readout = {"readout.weight": weight[None], "readout.bias": fit.bias[None] / len(sizes)}
        head.load_state_dict({"mean": mean, "scale": scale} | readout)
        heads.append(head)
    return heads[0] if len(heads) == 1 else EnsembleHead(heads)
