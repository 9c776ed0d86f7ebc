"""The geometry of a typo, and whether behaviour holds under it."""

from probeworthy.studies.trace.judges import EndpointJudge, Judge, LocalJudge
from probeworthy.studies.trace.results import HeatMap, Results

__all__ = ["EndpointJudge", "HeatMap", "Judge", "LocalJudge", "Results"]
