"""The trace's report, and its summary for the terminal."""

from probeworthy.studies.trace.report.page import render_pair_page, render_trace_page
from probeworthy.studies.trace.report.terminal import render_trace_summary

__all__ = ["render_pair_page", "render_trace_page", "render_trace_summary"]
