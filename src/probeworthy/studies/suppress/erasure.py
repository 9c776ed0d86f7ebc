"""Whether the concept has gone from the state, or only from the axes that were optimised."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probeworthy.data import load_register_texts
from probeworthy.stats import Floats, Integers
from probeworthy.studies.suppress.behaviour import evaluate_gate
from probeworthy.studies.suppress.context import SuppressionContext
from probeworthy.studies.suppress.results import Erasure, Gate, ProbeResponse, Register

type LogitFunction = Callable[[Floats], Floats]
"""[rows, d] states -> logits."""

REGISTER_GAP = 0.2


class LabelledStates(NamedTuple):
    states: Floats
    labels: Integers

    def select_class(self, label: int) -> Floats:
        return self.states.compress(self.labels == label, axis=0)


def fit_logistic_probe(train: LabelledStates, excluded_axes: Floats | None = None) -> LogitFunction:
    """Fit a probe to states from which the [k, hidden_size] `excluded_axes` are projected out."""
    basis = np.empty((train.states.shape[1], 0)) if excluded_axes is None else orth(excluded_axes.T)

    def project_out_axes(states: Floats) -> Floats:
        return np.asarray(states - states @ basis @ basis.T)

    probe = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000)
    )
    probe.fit(project_out_axes(train.states), train.labels)
    return lambda states: np.asarray(probe.decision_function(project_out_axes(states)))


def run_synthetic_controls(
    train: LabelledStates, test: LabelledStates, axes: Floats, seed: int
) -> tuple[Gate, Gate]:
    """Test the probe on a synthetic rotation, which it must detect, and an erasure.

    Real states get shuffled labels, and a new concept as large as the real one along the first axis
    and along a direction orthogonal to all axes. A rotation keeps the second component, and an
    erasure neither.
    """
    rng, basis = np.random.default_rng(seed), orth(axes.T)
    size = np.linalg.norm(train.select_class(1).mean(0) - train.select_class(0).mean(0))
    orthogonal = rng.normal(size=len(basis))
    orthogonal -= basis @ basis.T @ orthogonal
    orthogonal *= size / np.linalg.norm(orthogonal)
    shuffled_labels = rng.permutation(train.labels)
    synthetic = train.states + shuffled_labels[:, None] * (size * basis[:, 0] + orthogonal)
    detector = fit_logistic_probe(LabelledStates(synthetic, shuffled_labels), axes)
    test = LabelledStates(test.states, rng.permutation(test.labels))
    negatives = detector(test.select_class(0))
    return evaluate_gate(detector(test.select_class(1) + orthogonal), negatives), evaluate_gate(
        detector(test.select_class(1)), negatives
    )


class FreshProbes:
    """Trained on rows that the target never saw, and tested on rows that neither saw."""

    def __init__(self, context: SuppressionContext) -> None:
        self._context = context
        self._train, self._test = (
            LabelledStates(self._read_states(split.texts), split.labels)
            for split in (context.contrast.fresh, context.contrast.held_out)
        )
        axes = context.target_axes
        self._axes = (context.concept.axes if axes is None else axes).double().numpy()
        self.detector = fit_logistic_probe(self._train)

    def measure_erasure(self, optimised: Sequence[str]) -> Erasure:
        test = self._test
        kinds = {
            "positive": test.select_class(1),
            "negative": test.select_class(0),
            "random_tokens": self._read_states(self._context.random_texts),
            "optimised": self._read_states(optimised),
        }

        def measure_response(detector: LogitFunction) -> ProbeResponse:
            means = {kind: expit(detector(states)).mean() for kind, states in kinds.items()}
            return ProbeResponse(
                gate=evaluate_gate(detector(test.select_class(1)), detector(test.select_class(0))),
                **means,
            )

        rotation, erasure = run_synthetic_controls(
            self._train, test, self._axes, self._context.config.seed
        )
        return Erasure(
            fresh=measure_response(self.detector),
            complement=measure_response(fit_logistic_probe(self._train, self._axes)),
            planted_rotation=rotation,
            planted_erasure=erasure,
        )

    def measure_register(self) -> Register:
        """Test whether the probe separates formal from casual text on unrelated subjects."""
        means = {
            register: float(expit(self.detector(self._read_states(texts))).mean())
            for register, texts in load_register_texts().items()
        }
        return Register(**means, confounded=abs(means["formal"] - means["casual"]) > REGISTER_GAP)

    def _read_states(self, texts: Sequence[str]) -> Floats:
        return self._context.target_inputs.read_states(texts).double().numpy()
