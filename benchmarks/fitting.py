"""All linear fits of cross-validation and leave-one-source-out, beside scikit-learn's."""

from functools import partial

import numpy as np
import torch
from harness import (
    create_parser,
    find_fastest_setting,
    get_layer,
    open_model,
    print_header,
    print_row,
    require_agreement,
    run_interleaved_benchmark,
    sample_rows,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probeworthy as pw
from probeworthy.data import clusters, cross_validation, split_by_source
from probeworthy.model import ActivationStore
from probeworthy.training.fitting.config import DEFAULT_PENALTY
from probeworthy.training.fitting.logistic import fit_logistic

SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")


def fit_batched(features, labels, splits):
    subsets = [split.fit for split in splits]
    return fit_logistic([torch.from_numpy(features)], labels, subsets, DEFAULT_PENALTY)


def fit_scikit_learn(features, labels, splits, solver):
    """Minimise the same objective, one split at a time."""
    settings = {
        "alpha": DEFAULT_PENALTY,
        "class_weight": "balanced",
        "max_iter": 2000,
        "solver": solver,
    }
    pipelines = (make_pipeline(StandardScaler(), LogisticRegression(**settings)) for _ in splits)
    return [
        pipeline.fit(features[split.fit], labels[split.fit])
        for pipeline, split in zip(pipelines, splits, strict=True)
    ]


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="at most")
    options = parser.parse_args(arguments)
    model = open_model(options)
    layer = get_layer(model, options)
    examples = sample_rows(pw.load_data(options.data, labels="required"), options.rows)
    requests = [request.last(1) for request in model.chat.render(examples, pw.Rendering())]
    states = ActivationStore(model).read(requests, [layer])[layer]
    features, labels = states.load_flat().float().numpy(), np.array([row.label for row in examples])
    cluster, sources = clusters(examples), [row.source for row in examples]
    splits = cross_validation(labels, cluster, seed=0)
    splits += split_by_source(labels, cluster, sources, seed=0).values()

    solver = find_fastest_setting(SOLVERS, partial(fit_scikit_learn, features, labels, splits))
    jobs = {
        "scikit": partial(fit_scikit_learn, features, labels, splits, solver),
        "ours": partial(fit_batched, features, labels, splits),
    }
    seconds, fits = run_interleaved_benchmark(jobs, options.repeats)
    logits = {"scikit": [], "ours": []}
    for split, pipeline, fit in zip(splits, fits["scikit"], fits["ours"], strict=True):
        logits["scikit"] += list(pipeline.decision_function(features[split.test]))
        standardized = (torch.from_numpy(features[split.test]) - fit.mean) / fit.scale
        logits["ours"] += (standardized @ fit.weight + fit.bias).tolist()
    expected = np.concatenate([labels[split.test] for split in splits])
    auroc = {name: roc_auc_score(expected, values) for name, values in logits.items()}
    loss = {
        name: log_loss(expected, torch.tensor(values).sigmoid()) for name, values in logits.items()
    }
    require_agreement("held-out AUROC", abs(auroc["ours"] - auroc["scikit"]), 0.005)
    require_agreement("held-out loss", abs(loss["ours"] / loss["scikit"] - 1), 0.02)

    print_header(
        f"{len(splits)} fits, {len(labels):,} rows", "seconds", "AUROC", "loss", "ratio", "target"
    )
    for name, label, target in [("scikit", f"scikit-learn, {solver}", ""), ("ours", "ours", "3x")]:
        figures = f"{seconds[name]:.2f}", f"{auroc[name]:.4f}", f"{loss[name]:.4f}"
        print_row(label, *figures, f"{seconds['scikit'] / seconds[name]:.2f}x", target)


if __name__ == "__main__":
    main()
