"""A behavioural measure: a readout, or any function of a text."""

from collections.abc import Callable, Sequence

import numpy as np

from probeworthy.model import Model
from probeworthy.readouts.readout import Readout
from probeworthy.stats import Floats
from probeworthy.utils.errors import InputError

type Measure = Readout | Callable[[str], float]


def measure_behaviour(model: Model, measure: Measure, texts: Sequence[str]) -> Floats:
    """Return the behavioural measure of each text, which is higher for the positive class."""
    if isinstance(measure, Readout):
        return measure.measure(model, texts)
    values = np.array([float(measure(text)) for text in texts])
    if not np.isfinite(values).all():
        raise InputError("The behaviour function returned a value that is not finite.")
    return values
