"""Running probes beside generation."""

from probeworthy.monitor.loading import load_probes
from probeworthy.monitor.monitor import Monitor
from probeworthy.monitor.results import Decision, Prefilled, Reply
from probeworthy.monitor.streams import AnswerStream

__all__ = ["AnswerStream", "Decision", "Monitor", "Prefilled", "Reply", "load_probes"]
