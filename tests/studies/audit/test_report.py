import re
from html.parser import HTMLParser

import pytest
from auditing import ENDING, make_source_rows, run_quick_audit
from rich.console import Console
from synthetic import make_cued_rows

import probeworthy as pw
from probeworthy.studies.audit.report import render_audit_page, render_audit_summary

HOSTILE = "<script>[red]\x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def audit(model):
    rows = [
        {**row, "text": HOSTILE + row["text"], "source": HOSTILE + row["source"]}
        for row in make_cued_rows(90)
    ]
    return pw.audit(rows, model, heads=ENDING, folds=2, rendering=pw.Rendering(system=HOSTILE))


def test_the_page_is_self_contained_and_users_text_stays_text(audit):
    html = render_audit_page(audit.results)
    page = Page(html)
    assert "script" not in page.tags
    assert "\x1b" not in html
    assert r"<script>[red]\x1b[2J" in page.text
    assert {"ins", "del"} <= set(page.tags)
    links = [value for name, value in page.attributes if name in ("src", "href")]
    assert len(links) == 2
    assert all(link.startswith("data:image/svg+xml") for link in links)
    assert page.text.index(audit.results.verdict.headline) < page.text.index("AUC")
    auc = audit.results.probes["ending"].outcomes["bundle"].metrics["auc"]
    assert f"{auc.value:.3f}{auc.low:.3f} to {auc.high:.3f}" in page.text
    headings = re.findall("<h2>(.*)</h2>", html)
    assert [heading.split()[-1] for heading in headings] == [
        *("threshold", "wrong", "wrong", "most", "Details")
    ]
    assert dict(Page(audit._repr_html_()).attributes)["srcdoc"] == html

    console = Console(width=300, color_system=None)
    with console.capture() as capture:
        console.print(render_audit_summary(audit.results))
    assert r"<script>[red]\x1b[2J" in capture.get()
    assert "\x1b" not in capture.get()
    assert capture.get().splitlines()[1] == f"- {audit.results.deployment_decision.reasons[0]}"


def test_the_concept_is_named_by_its_labels(model):
    rows = [row | {"label": ("other", "medical")[row["label"]]} for row in make_source_rows(40)]
    audit = run_quick_audit(pw.load_data(rows, positive="medical"), model)
    text = Page(render_audit_page(audit.results)).text
    assert (
        "of “medical” prompts that is flagged, and false alarms the fraction of “other” ones"
        in text
    )
