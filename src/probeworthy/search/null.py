"""The distribution of a readout on random tokens, which standardises its values."""

from dataclasses import dataclass
from typing import Self

from probeworthy.model import Model
from probeworthy.readouts import Readout
from probeworthy.search.texts import append_body, sample_random_texts
from probeworthy.stats import Floats

_SAMPLE_COUNT = 256


@dataclass(frozen=True)
class NullDistribution:
    """z is (value - mean) / scale. `scale` is the standard deviation, unless `sparse`."""

    mean: float
    scale: float
    sparse: bool = False

    @classmethod
    def from_readout(
        cls,
        model: Model,
        readout: Readout,
        length: int,
        body: str = "",
        positive_deviation: float = 0,
    ) -> Self:
        """Measure `readout` on random texts of `length` tokens, which depend on no seed."""
        return cls.fit(
            readout.measure(model, sample_null_texts(model, length, body)),
            readout,
            positive_deviation,
        )

    @classmethod
    def fit(cls, values: Floats, readout: Readout, positive_deviation: float) -> Self:
        """Fit to `values`. A sparse latent hardly varies there, and takes `positive_deviation`."""
        deviation = float(values.std(ddof=1))
        sparse = deviation <= positive_deviation / 4 or bool((values == readout.floor).mean() > 0.5)
        return cls(
            float(values.mean()), (sparse and positive_deviation) or deviation or 1.0, sparse
        )

    def compute_z(self, value: float) -> float:
        return (value - self.mean) / self.scale


def sample_null_texts(model: Model, length: int, body: str) -> list[str]:
    texts = sample_random_texts(
        model.vocabulary, _SAMPLE_COUNT // 4 if body else _SAMPLE_COUNT, length, seed=0
    )
    return [append_body(text, body) for text in texts]
