"""Sentence embeddings with a linear head: what a user would try before an activation probe.

It is trained and calibrated on the split that `probeworthy train` uses, and scores each test file.
"""

import argparse

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from transformers import AutoModel, AutoTokenizer

import probeworthy as pw
from probeworthy.data import clusters, split_for_calibration
from probeworthy.stats import certify_threshold, count_rows_to_certify
from probeworthy.training.task import HELD_OUT_POSITIVE_FRACTION

BATCH_SIZE = 32
TARGET_FPR = 0.01


@torch.no_grad()
def embed_examples(module, tokenizer, examples):
    """Return unit-length mean-pooled embeddings, as sentence-transformers computes them."""
    texts = ["\n".join(example.texts) for example in examples]
    embeddings = torch.empty(len(texts), module.config.hidden_size)
    for rows in torch.tensor(list(map(len, texts))).argsort().split(BATCH_SIZE):
        batch = [texts[row] for row in rows]
        inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        states = module(**inputs).last_hidden_state * inputs.attention_mask[..., None]
        embeddings[rows] = torch.nn.functional.normalize(states.sum(1))
    return embeddings.numpy()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-mpnet-base-v2")
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--test-data", nargs="+", required=True)
    options = parser.parse_args(arguments)
    encoder = AutoModel.from_pretrained(options.model), AutoTokenizer.from_pretrained(options.model)

    examples = pw.load_data(options.data, labels="required")
    labels, groups = np.array([row.label for row in examples]), clusters(examples)
    split = split_for_calibration(
        labels,
        groups,
        seed=0,
        needed=[count_rows_to_certify(TARGET_FPR, rank) for rank in (1, 2, 3)],
        positive_fraction=HELD_OUT_POSITIVE_FRACTION,
    )
    features = embed_examples(*encoder, examples)
    classifier = LogisticRegressionCV(class_weight="balanced", scoring="roc_auc", max_iter=1000)
    classifier.fit(features[split.fit], labels[split.fit])
    benign = split.calibration[labels[split.calibration] == 0]
    logits = classifier.decision_function(features[benign])
    threshold = certify_threshold(logits, groups[benign], TARGET_FPR)

    print("| test file | AUC | recall | false alarms |\n| --- | --- | --- | --- |")
    for path in options.test_data:
        rows = pw.load_data(path, labels="required")
        is_positive = np.array([row.label for row in rows], bool)
        logits = classifier.decision_function(embed_examples(*encoder, rows))
        flags, auc = threshold.flags(logits), roc_auc_score(is_positive, logits)
        recall, false_alarm_rate = flags[is_positive].mean(), flags[~is_positive].mean()
        print(f"| {path} | {auc:.3f} | {recall:.1%} | {false_alarm_rate:.1%} |")


if __name__ == "__main__":
    main()
