"""Every report in Chromium: at phone width, in both themes, and by keyboard."""

from pathlib import Path

import pytest
from auditing import make_source_rows, run_quick_audit
from browser import MIN_CONTRAST, launch_chromium, needs_chromium
from synthetic import MARKER

from probeworthy.studies import audit, suppress, trace
from probeworthy.studies.audit.report import render_audit_page
from probeworthy.studies.suppress.report import render_suppression_page
from probeworthy.studies.trace.report import render_trace_page

pytestmark = needs_chromium

STORED = Path(__file__).parents[1] / "stored"
REPORTS = {
    "format_1_hardened/audit": (audit, render_audit_page),
    "format_1/suppress": (suppress, render_suppression_page),
    "format_1/trace": (trace, render_trace_page),
}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def assert_readable(page):
    """Open every section with the keyboard, and check the whole page."""
    reached = 0
    while reached < page.locator("summary:visible, .scroll:visible").count():
        page.keyboard.press("Tab")
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
        if page.evaluate("document.activeElement.matches('details:not([open]) > summary')"):
            page.keyboard.press("Enter")
        reached += 1
    assert page.locator("details:not([open])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert all(image.bounding_box()["width"] > 750 for image in page.locator("img").all())
    for scheme, background in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 20, 20)")):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
        assert page.evaluate(MIN_CONTRAST) >= 4.5, scheme


@pytest.mark.parametrize("name", REPORTS)
def test_a_stored_report_is_readable(browser, name):
    study, render_page = REPORTS[name]
    results = study.Results.model_validate_json((STORED / f"{name}.json").read_bytes())
    with browser.new_page(viewport={"width": 320, "height": 640}) as page:
        page.set_content(render_page(results))
        assert_readable(page)


def test_an_audits_first_screen_has_its_decision(browser, model):
    rows = make_source_rows(60, (MARKER, " ^^^^"))
    rows = [row | {"source": row["source"] * 12, "text": row["text"] + "w" * 60} for row in rows]
    test_data = {"x" * 80: make_source_rows(10, seed=1)}
    results = run_quick_audit(rows, model, test_data=test_data, min_recall=1).results
    with browser.new_page(viewport={"width": 320, "height": 640}) as page:
        page.set_content(render_audit_page(results))
        reason = page.get_by_text(results.deployment_decision.reasons[0]).bounding_box()
        assert page.locator("h1").bounding_box()["y"] < reason["y"] < 640 - reason["height"]
        assert not page.get_by_text("Recall, re-tuned").is_visible()
        assert_readable(page)
