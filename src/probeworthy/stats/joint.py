"""What the certificates of several probes guarantee together."""

from collections.abc import Collection

from probeworthy.stats.threshold import CONFIDENCE, Threshold


def compute_joint_fpr_bound(thresholds: Collection[Threshold]) -> float:
    """Return a 95% upper bound on the fraction of rows that get a false alarm from any probe.

    The union bound applies twice: the rates add up, and so do the probabilities that a certificate
    fails. So it holds however the probes and their calibration rows depend on each other.
    """
    level = 1 - (1 - CONFIDENCE) / len(thresholds)
    bounds = (t.compute_upper_bound(level) if t.calibration_rows else 1 for t in thresholds)
    return min(sum(bounds), 1.0)


def describe_joint_fpr(thresholds: Collection[Threshold]) -> str:
    """Return a sentence on the false-alarm rate of all the probes together."""
    if (bound := compute_joint_fpr_bound(thresholds)) == 1:
        return "Together, the probes have too few calibration rows to certify any false-alarm rate."
    return (
        f"Together, with 95% confidence, the probes raise a false alarm on at most {bound:.2%} of "
        "prompts like their calibration rows."
    )
