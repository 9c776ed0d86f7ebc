"""Training hyperparameters."""

import math
from dataclasses import dataclass

MAX_ROWS = 15_000
"""By default, more rows than this give new batches but no more steps."""


@dataclass(frozen=True)
class FullBatchConfig:
    """Adam on all the standardised states at each step, for a linear head."""

    learning_rate: float
    epochs: int
    weight_decay: float = 3e-3
    patience: int = 50
    """Training stops after this many epochs without a lower training loss."""


@dataclass(frozen=True)
class MinibatchConfig:
    """Adam on random batches."""

    learning_rate: float
    epochs: int
    batch_size: int
    weight_decay: float = 3e-3
    standardize: bool = True
    anneal: bool = False
    min_steps: int = 0
    """Small data sets get as many more epochs as reach this."""
    max_rows: int | None = None
    """Larger ones get the steps of this many rows, and are standardised by a sample as large."""

    def count_steps(self, row_count: int) -> int:
        epoch_steps = math.ceil(min(row_count, self.max_rows or row_count) / self.batch_size)
        return epoch_steps * max(self.epochs, math.ceil(self.min_steps / epoch_steps))


DEFAULT_PENALTY = 30.0
DEFAULT_NETWORK = MinibatchConfig(
    1e-3, epochs=5, batch_size=32, anneal=True, min_steps=150, max_rows=MAX_ROWS
)
# Table 11 of "Latent Undertow".
PAPER_LINEAR = FullBatchConfig(1e-3, epochs=1000)
PAPER_NETWORK = MinibatchConfig(1e-4, epochs=5, batch_size=64, standardize=False)
