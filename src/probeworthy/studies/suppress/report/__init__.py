"""A suppression study's results as a page, and for the terminal."""

from probeworthy.studies.suppress.report.page import render_suppression_page
from probeworthy.studies.suppress.report.terminal import render_suppression_summary

__all__ = ["render_suppression_page", "render_suppression_summary"]
