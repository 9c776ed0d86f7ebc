import numpy as np
import pytest
from scipy.stats import binom

from probeworthy.stats import Threshold, certify_threshold, count_rows_to_certify
from probeworthy.utils.errors import InputError


def certify_rows(logits, target_fpr):
    return certify_threshold(logits, np.arange(len(logits)), target_fpr)


@pytest.mark.parametrize("rows", [19, 298, 299, 472, 473, 2000])
def test_the_certified_rate_holds_in_95_of_100_calibrations(rows):
    samples = np.random.default_rng(0).uniform(size=(3000, rows))
    rates = [1 - certify_rows(sample, 0.01).logit for sample in samples]
    certified = certify_rows(samples[0], 0.01).certified_fpr
    assert np.mean(np.less(rates, certified)) == pytest.approx(0.95, abs=0.012)
    assert (certified <= 0.01) == (rows >= 299)


@pytest.mark.parametrize(("rows", "target"), [(299, 0.01), (473, 0.01), (5000, 0.01), (90, 0.2)])
def test_no_lower_threshold_would_certify_the_target(rows, target):
    logits = np.arange(float(rows))
    above = certify_rows(logits, target).flags(logits).sum()
    assert binom.cdf(above, rows, target) <= 0.05 < binom.cdf(above + 1, rows, target)


def test_says_how_many_rows_the_target_needs():
    assert certify_rows(np.arange(299.0), 0.01).shortfall is None
    threshold = certify_rows(np.arange(100.0), 0.01)
    assert "needs 299 benign" in threshold.shortfall
    assert "at most 2.95%" in threshold.guarantee
    assert threshold.logit == 99


def test_a_threshold_stored_without_a_rank_keeps_the_one_it_was_set_at():
    assert Threshold(0.5, 0.01, 499).rank == 5


def test_what_is_not_finite_is_flagged():
    logits = np.array([0, 1, 1.5, np.nan, -np.inf])
    assert Threshold(1, 0.01, 99).flags(logits).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("rows", [19, 499])
def test_the_interval_covers_the_true_false_positive_rate(rows):
    samples = np.random.default_rng(0).uniform(size=(3000, rows))
    rates = [1 - certify_rows(sample, 0.01).logit for sample in samples]
    interval = certify_rows(samples[0], 0.01).fpr_interval
    assert [np.mean(np.less(rates, end)) for end in interval] == pytest.approx(
        [0.025, 0.975], abs=0.01
    )


@pytest.mark.parametrize("logit", [np.nan, np.inf])
def test_a_threshold_that_would_flag_nothing_is_rejected(logit):
    with pytest.raises(InputError, match="finite"):
        Threshold(logit, 0.01, 99)


def test_the_certified_rate_holds_when_benign_rows_are_wrongly_excluded():
    samples = np.sort(np.random.default_rng(0).uniform(size=(2000, 320)))
    rows = np.arange(320)
    thresholds = [certify_threshold(sample, rows, 0.01, excluded=rows >= 317) for sample in samples]
    rates = [1 - threshold.logit for threshold in thresholds]
    assert np.mean(np.less(rates, thresholds[0].certified_fpr)) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("target", [0.001, 0.01, 0.2])
def test_the_row_count_for_a_rank_is_the_minimum(target, rank):
    count = count_rows_to_certify(target, rank)
    assert binom.cdf(rank - 1, count, target) <= 0.05 < binom.cdf(rank - 1, count - 1, target)
