"""An audit's rates, for the model card of the probe that it saves."""

from probeworthy.probes import Probe
from probeworthy.studies.audit.report.summary import list_rate_rows
from probeworthy.studies.audit.results import Results
from probeworthy.utils.defaults import GIVEN


def attach_rates(probe: Probe, results: Results) -> Probe:
    """Return `probe` with the rates in `results`, except those on rows that it may have seen."""
    rows = list_rate_rows(results)
    if results.saved_probe == GIVEN:
        rows = rows[1:-1]  # the first and the last cover every row of the data
    rates = {row.title: row.probe for row in rows if row.probe}
    return probe.with_rates(rates) if rates else probe
