"""Ways to train a probe. They compose, and a user's own is the same kind of object."""

from probeworthy.training.methods.attention_ensemble import AttentionEnsembleMethod
from probeworthy.training.methods.augmented import AugmentedMethod
from probeworthy.training.methods.base import Method, list_specs
from probeworthy.training.methods.ensemble import EnsembleMethod
from probeworthy.training.methods.linear import LinearMethod
from probeworthy.training.methods.network import NetworkMethod
from probeworthy.training.methods.selection import ModelSelection

__all__ = [
    "AttentionEnsembleMethod",
    "AugmentedMethod",
    "EnsembleMethod",
    "LinearMethod",
    "Method",
    "ModelSelection",
    "NetworkMethod",
    "list_specs",
]
