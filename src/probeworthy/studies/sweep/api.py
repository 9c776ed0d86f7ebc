"""`pw.sweep_layers`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from probeworthy.data import Data, Example, Split, clusters, cross_validation, load_data
from probeworthy.model import ActivationSpec, Model, ModelLike, Rendering, Site, load_model
from probeworthy.probes.positions import Pooling, Position, SpecOptions
from probeworthy.stats import Bootstrap, Floats, Integers, Roc, summarize_replicates
from probeworthy.studies.sweep.results import LayerQuality, LayerSweep
from probeworthy.training.fitting.config import DEFAULT_PENALTY
from probeworthy.training.fitting.logistic import fit_logistic
from probeworthy.utils import defaults
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar

_TOLERANCE = 1e-4


def sweep_layers(
    data: Data | None = None,
    model: ModelLike | None = None,
    *,
    layers: Iterable[int] | None = None,
    position: Position | None = None,
    pooling: Pooling | None = None,
    rendering: Rendering | None = None,
    folds: int = defaults.FOLDS,
    shuffle_count: int = 5,
    max_rows: int = 4000,
    seed: int = 0,
) -> LayerSweep:
    """Cross-validate a linear probe at every layer, beside probes for shuffled labels.

    Args:
        data: Labelled rows; by default the packaged example set.
        model: A model, or its name. It reads each row once.
        layers: The blocks to read; by default all.
        position: Where a row's last user or tool turn is read, as in `Probe.from_linear`.
        pooling: "last" (the default) or "mean".
        rendering: The system prompt, the tools and any fork.
        folds: The number of cross-validation folds. A group of rows stays in one.
        shuffle_count: The number of permutations of the labels in the control.
        max_rows: Larger data is sampled, since all layers' states are held in memory.
        seed: Seeds the sample, the folds, the permutations and the intervals.
    """
    options, rendering = SpecOptions(0, None, position, pooling), rendering or Rendering()
    if min(shuffle_count, max_rows) < 1:
        raise InputError(
            f"shuffle_count and max_rows must be >= 1, got {shuffle_count} and {max_rows}."
        )
    all_examples, generator = load_data(data, labels="required"), np.random.default_rng(seed)
    rows = np.sort(generator.permutation(len(all_examples))[:max_rows])
    examples, row_clusters = [all_examples[row] for row in rows], clusters(all_examples)[rows]
    labels = np.array([example.label for example in examples])
    labellings = [labels, *(generator.permutation(labels) for _ in range(shuffle_count))]
    splits = [cross_validation(y, row_clusters, folds=folds, seed=seed) for y in labellings]

    model = load_model(model)
    spec = options.build_spec(model, rendering)
    indices = range(model.layers) if layers is None else layers
    if not (sites := [Site(i) for i in sorted({ActivationSpec(i).layer for i in indices})]):
        raise InputError("layers must name at least one block.")
    states = _read_layers(model, examples, spec, sites, rendering)

    bootstrap, qualities = Bootstrap(labels, row_clusters, seed=seed), []
    with create_progress_bar("Training", len(sites)) as bar:
        for site, features in zip(sites, states, strict=True):
            logits = [
                _predict_out_of_fold(features, *job) for job in zip(labellings, splits, strict=True)
            ]
            shuffled = [
                float(Roc.from_scores(values, y).compute_auc()[0])
                for values, y in zip(logits[1:], labellings[1:], strict=True)
            ]
            auc = summarize_replicates(_resample_auc(bootstrap, logits[0], labels))
            qualities.append(LayerQuality(replace(spec, layer=site.layer), auc, shuffled))
            bar.update()
    return LayerSweep(qualities, len(examples), len(all_examples))


def _read_layers(
    model: Model,
    examples: Sequence[Example],
    spec: ActivationSpec,
    sites: Sequence[Site],
    rendering: Rendering,
) -> Tensor:
    """Return [sites, examples, hidden_size] means over the span of `spec`, from one pass."""
    requests = [r.with_sites(sites) for r in model.build_requests(examples, spec, rendering)]
    means = torch.empty(len(sites), len(examples), model.width)
    for index, states in model.stream(requests, sites):
        means[:, index] = torch.stack([states[site].float().mean(0) for site in sites])
    return means


def _predict_out_of_fold(features: Tensor, labels: Integers, splits: Sequence[Split]) -> Floats:
    """Return each row's logit from the fold that did not train on it."""
    subsets = [np.delete(np.arange(len(labels)), split.test) for split in splits]
    fits = fit_logistic([features], labels, subsets, DEFAULT_PENALTY, _TOLERANCE)
    logits = np.empty(len(labels))
    for split, fit in zip(splits, fits, strict=True):
        standardized = (features[torch.tensor(split.test)] - fit.mean) / fit.scale
        logits[split.test] = (standardized @ fit.weight + fit.bias).numpy()
    return logits


def _resample_auc(bootstrap: Bootstrap, logits: Floats, labels: Integers) -> Floats:
    compute_curves = Roc.prepare_curves(logits, labels)
    return bootstrap.compute_replicates(lambda weights: compute_curves(weights).compute_auc())
