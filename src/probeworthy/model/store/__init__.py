"""Activations on disk, so that no prompt is run twice and memory stays bounded."""

from probeworthy.model.store.checkpoints import Checkpoints, load_or_compute
from probeworthy.model.store.cost import measure_seconds_per_token
from probeworthy.model.store.jobs import count_computed_tokens
from probeworthy.model.store.reading import ActivationStore
from probeworthy.model.store.states import StoredStates

__all__ = [
    "ActivationStore",
    "Checkpoints",
    "StoredStates",
    "count_computed_tokens",
    "load_or_compute",
    "measure_seconds_per_token",
]
