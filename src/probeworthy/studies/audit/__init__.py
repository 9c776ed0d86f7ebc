"""The audit: whether a probe is fit to deploy, with the robustness tests of "Latent Undertow"."""

from probeworthy.studies.audit.decision import decide_deployment
from probeworthy.studies.audit.evaluation import evaluate_probes
from probeworthy.studies.audit.results import BASELINE, BURIED, METRICS, Metric, Results

__all__ = [
    "BASELINE",
    "BURIED",
    "METRICS",
    "Metric",
    "Results",
    "decide_deployment",
    "evaluate_probes",
]
