import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import probeworthy as pw
from probeworthy.stats import Roc
from probeworthy.studies.audit import baseline, ngrams
from probeworthy.studies.audit.baseline import fit_baseline
from probeworthy.studies.audit.ngrams import NgramCounts
from probeworthy.utils import spool

COUNTER = HashingVectorizer(analyzer="char", ngram_range=(1, 4), alternate_sign=False, norm=None)


def load_rows():
    rows = pw.load_data()
    return [row.text for row in rows], np.array([row.label for row in rows])


def test_spooled_counts_are_scikit_learns():
    texts = ["a", "", "İstanbul  ΟΔΟΣ\n\n\tx\0y", "😀é😀é😀", "aaaaaa a\n"]
    rows = np.array([3, 1, 4, 2])
    counts = NgramCounts([texts[:2], texts[2:]]).load_matrix(rows)
    assert (counts != COUNTER.transform(texts)[rows]).nnz == 0


def test_a_fit_in_blocks_is_scikit_learns_and_one_in_epochs_is_as_good(monkeypatch):
    monkeypatch.setattr(spool, "_MAX_MEMORY_BYTES", 1000)
    monkeypatch.setattr(ngrams, "_CHUNK_CHARACTERS", 5000)
    monkeypatch.setattr(ngrams, "_BLOCK_ENTRIES", 50_000)
    texts, labels = load_rows()
    counts = NgramCounts([texts[:99], texts[99:]])
    test, fit = np.arange(0, len(texts), 2), np.arange(1, len(texts), 2)
    matrix = COUNTER.transform(texts)
    solver = LogisticRegression(alpha=1 / 30, class_weight="balanced", max_iter=1000)
    reference = make_pipeline(TfidfTransformer(sublinear_tf=True), solver)
    expected = reference.fit(matrix[fit], labels[fit]).decision_function(matrix[test])
    solved = fit_baseline(counts, fit, labels[fit], seed=0).compute_logits(counts, test)
    assert solved == pytest.approx(expected, abs=0.01)

    monkeypatch.setattr(baseline, "_MAX_IN_MEMORY_ENTRIES", 0)
    monkeypatch.delattr(baseline, "LogisticRegression")
    streamed = fit_baseline(counts, fit, labels[fit], seed=0).compute_logits(counts, test)
    assert (
        Roc.from_scores(streamed, labels[test]).compute_auc()
        > Roc.from_scores(solved, labels[test]).compute_auc() - 0.03
    )


def test_a_fit_in_epochs_is_as_good_with_few_positives(monkeypatch):
    texts, labels = load_rows()
    counts = NgramCounts([texts])
    test, fit = np.arange(0, len(texts), 2), np.arange(1, len(texts), 2)
    fit = np.append(fit[labels[fit] == 0].repeat(5), fit[labels[fit] == 1][::20])
    solved = fit_baseline(counts, fit, labels[fit], seed=0).compute_logits(counts, test)
    monkeypatch.setattr(baseline, "_MAX_IN_MEMORY_ENTRIES", 0)
    streamed = fit_baseline(counts, fit, labels[fit], seed=0).compute_logits(counts, test)
    assert np.corrcoef(solved, streamed)[0, 1] > 0.9
