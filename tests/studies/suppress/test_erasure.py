import numpy as np
import pytest

from probeworthy.studies.suppress.behaviour import evaluate_gate
from probeworthy.studies.suppress.erasure import (
    LabelledStates,
    fit_logistic_probe,
    run_synthetic_controls,
)

AXES = np.eye(24)


def create_states(seed, concept):
    labels = np.arange(120) % 2
    return LabelledStates(
        np.random.default_rng(seed).normal(size=(120, 24)) + labels[:, None] * concept, labels
    )


def test_the_complement_sees_a_rotation_and_not_an_erasure():
    concept = 5 * AXES[0] + 5 * AXES[1]
    detector, positives = (
        fit_logistic_probe(create_states(0, concept), AXES[:1]),
        create_states(1, concept).select_class(1),
    )
    assert (detector(positives - 50 * AXES[0]) > 0).mean() > 0.9
    assert (detector(positives - concept) > 0).mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_concept_on_one_axis_leaves_the_complement_at_chance_not_below(seed):
    build, train, test = (
        create_states(3 * seed + split_index, 5 * AXES[0]) for split_index in range(3)
    )
    detector = fit_logistic_probe(
        train, (build.select_class(1).mean(0) - build.select_class(0).mean(0))[None]
    )
    assert (
        evaluate_gate(detector(test.select_class(1)), detector(test.select_class(0))).auroc > 0.35
    )
    complement = fit_logistic_probe(train, AXES[:1])
    assert not evaluate_gate(
        complement(test.select_class(1)), complement(test.select_class(0))
    ).passed


@pytest.mark.parametrize(("size", "has_power"), [(6, True), (0, False)])
def test_the_positive_control_passes_only_where_the_detector_has_power(size, has_power):
    train, test = create_states(0, size * AXES[0]), create_states(1, size * AXES[0])
    rotation, erasure = run_synthetic_controls(train, test, AXES[:1], seed=0)
    assert rotation.passed == has_power
    assert not erasure.passed
