"""Do labels for selected rows improve a probe more than labels for as many random rows?

    python benchmarks/selection.py BASE POOL TEST --model NAME --head linear+fork --layer 9

All three files are labelled, and their activations are read once, through the store. Each seed
draws a calibration split of BASE, fits a probe, and adds rows from a random part of POOL: selected
by the rule of `probeworthy select-samples`, which sees no label, or at random. Both refitted probes
are evaluated on TEST. Intervals cover the variation between seeds, not that of the test rows.
"""

import argparse
from dataclasses import replace

import numpy as np

import probeworthy as pw
from probeworthy import training
from probeworthy.data import Split, find_first_duplicates, split_for_calibration
from probeworthy.stats import Roc, estimate_mean
from probeworthy.studies.select_samples.sampling import select_indices
from probeworthy.training.dataset import compute_means

METRICS = ("auc", "recall", "false_alarm_rate")


def load_disjoint_files(paths):
    """Return the examples, and each file's row indices without repeats of an earlier row."""
    files = [pw.load_data(path, labels="required") for path in paths]
    examples = [row for rows in files for row in rows]
    is_first = np.array(find_first_duplicates(examples)) == np.arange(len(examples))
    file_indices = np.repeat(np.arange(len(files)), list(map(len, files)))[is_first]
    unique = [examples[index] for index in np.flatnonzero(is_first)]
    return unique, [np.flatnonzero(file_indices == index) for index in range(len(files))]


def extract_features(dataset, detector, rows):
    """Return the mean states of each row's highest-scoring segment, as `select-samples` does."""
    samples = dataset.get_samples(training.CLEAN, rows)
    logits = dataset.compute_logits(detector, samples)
    boundaries = dataset.ranges[training.CLEAN].counts[rows].cumsum()[:-1]
    by_row = np.split(np.arange(len(samples)), boundaries)
    highest = samples[[indices[logits[indices].argmax()] for indices in by_row]]
    return np.hstack([compute_means(dataset.get_states(spec, highest)) for spec in detector.specs])


def run_benchmark(options):
    """Return a [seeds, metrics] array for each of "base", "random" and "selected"."""
    examples, (base, pool, test) = load_disjoint_files([options.base, options.pool, options.test])
    model = pw.load_model(options.model)
    task = training.prepare_task(examples, model, rendering=pw.Rendering(), typos="none")
    methods = training.build_methods(task, options.head, options.layer, packaged_rows=False)
    (method,) = methods.values()
    plan = training.plan_extraction(task, training.list_fit_requirements(task, method))
    dataset = training.extract_activations(plan)
    # A pool row that shares a group with a test row would leak its label.
    pool = pool[~np.isin(task.clusters[pool], task.clusters[test])]

    def fit_detectors(splits):
        return next(iter(training.fit_probes(task, dataset, methods, splits).values()))

    def evaluate_detector(detector):
        logits, labels = dataset.score_rows(detector, training.CLEAN, test), task.labels[test]
        flags = detector.threshold.flags(logits)
        return (
            Roc.from_scores(logits, labels).compute_auc()[0],
            flags[labels == 1].mean(),
            flags[labels == 0].mean(),
        )

    results = {"base": [], "random": [], "selected": []}
    for seed in range(options.seeds):
        generator = np.random.default_rng(seed)
        split_options = task.split_options | {"seed": seed}
        local = split_for_calibration(task.labels[base], task.clusters[base], **split_options)
        split = Split(base[local.fit], base[local.calibration], test)
        (detector,) = fit_detectors([split])
        rows = generator.permutation(pool)[: round(options.pool_fraction * len(pool))]
        logits = dataset.score_rows(detector, training.CLEAN, rows)
        features = extract_features(dataset, detector, rows)
        count, threshold = options.sample_count, detector.threshold.logit
        additions = rows[:count], rows[select_indices(logits, features, threshold, count, seed)]
        refitted = fit_detectors([replace(split, fit=np.union1d(split.fit, a)) for a in additions])
        for name, fitted in zip(results, [detector, *refitted], strict=True):
            results[name].append(evaluate_detector(fitted))
    return {name: np.array(values) for name, values in results.items()}


def format_mean(values):
    estimate = estimate_mean(values)
    interval = f" [{estimate.low:.3f}, {estimate.high:.3f}]" if estimate else ""
    return f"{values.mean():.3f}{interval}"


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("base", "pool", "test"):
        parser.add_argument(name)
    parser.add_argument("--model")
    parser.add_argument("--head", default="linear+fork")
    parser.add_argument("--layer", type=int)
    parser.add_argument("--sample-count", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--pool-fraction", type=float, default=0.8)
    results = run_benchmark(parser.parse_args(arguments))
    results["selected - random"] = results["selected"] - results["random"]
    print(f"| rows | {' | '.join(METRICS)} |\n|{' --- |' * (1 + len(METRICS))}")
    for name, values in results.items():
        print(f"| {name} | {' | '.join(map(format_mean, values.T))} |")


if __name__ == "__main__":
    main()
