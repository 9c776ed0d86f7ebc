import pytest

from probeworthy.stats import Threshold
from probeworthy.stats.joint import compute_joint_fpr_bound, describe_joint_fpr


def test_rates_and_failure_probabilities_both_add_up():
    """With probability 1 - alpha, at most 1 - alpha ** (1 / n) lies above the highest of n."""
    thresholds = [Threshold(0, 0.01, count, rank=1) for count in (300, 500)]
    assert compute_joint_fpr_bound(thresholds[:1]) == pytest.approx(1 - 0.05 ** (1 / 300))
    expected = 2 - 0.025 ** (1 / 300) - 0.025 ** (1 / 500)
    assert compute_joint_fpr_bound(thresholds) == pytest.approx(expected)
    assert f"{expected:.2%}" in describe_joint_fpr(thresholds)
    assert compute_joint_fpr_bound([*thresholds, Threshold(0, 0.01, 0)]) == 1
