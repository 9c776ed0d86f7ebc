"""The probe architectures. A new one is a `Head` subclass, and an entry in `ARCHITECTURES`."""

__lazy_modules__ = [f"{__name__}.{name}" for name in ("base", "ensemble", "linear")]

from probeworthy.probes.heads.base import Head
from probeworthy.probes.heads.ensemble import EnsembleHead
from probeworthy.probes.heads.linear import Linear
from probeworthy.probes.heads.registry import ARCHITECTURES, Architecture

__all__ = ["ARCHITECTURES", "Architecture", "EnsembleHead", "Head", "Linear"]
