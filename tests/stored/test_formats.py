"""Files that a release wrote, from a tiny random model. They must always open: never edit them."""

import json
from pathlib import Path

import pytest
import torch

import probeworthy as pw
from probeworthy.studies import audit, suppress, trace
from probeworthy.studies.audit.report import render_audit_page
from probeworthy.studies.suppress.report import render_suppression_page
from probeworthy.studies.trace.report import render_trace_page

STORED = Path(__file__).parent


def test_a_stored_probe_gives_the_score_that_it_gave():
    probe = pw.Probe.load(STORED / "format_1/probe")
    score = probe.score_states(torch.linspace(-1, 1, 512).view(16, 32))
    assert (probe.name, probe.spec.fork.role) == ("mean16+fork", "system")
    assert (score.logit, probe.threshold.logit) == pytest.approx((-8.10456, 0.54891), abs=1e-4)


def test_a_stored_committee_gives_the_scores_that_it_gave():
    probe = pw.Probe.load(STORED / "format_1_hardened/probe")
    # The members decide the short turn, and the scanner the long one.
    turns = (torch.linspace(-1, 1, 32 * tokens).view(tokens, 32) for tokens in (16, 200))
    logits = [probe.score_states(turn).logit for turn in turns]
    assert logits == pytest.approx([1.71120, 3.63863], abs=1e-4)
    threshold = probe.threshold
    assert (probe.name, threshold.typos) == ("committee", ("bundle", "every_second_word"))
    assert (threshold.logit, threshold.certified_fpr) == pytest.approx((0.91167, 0.31234), abs=1e-4)


def test_format_1_probes_give_the_same_scores_on_text_through_one_monitor(model):
    conversation = [
        {"role": "user", "content": "lamp river?"},
        {"role": "assistant", "content": "Well."},
        {"role": "tool", "content": "stone field #"},
    ]
    probes = [STORED / name / "probe" for name in ("format_1", "format_1_hardened")]
    monitor = pw.Monitor(probes, model, trusted_roles=["assistant"])
    decisions = monitor.score(["bread cloud chair.", conversation])
    logits = [score.logit for decision in decisions for score in decision.probes.values()]
    assert logits == pytest.approx([0.87063, -2.77137, 1.42891, 3.41604], abs=1e-3)


def test_a_format_2_probe_gives_the_scores_that_it_gave(model):
    probe = pw.Probe.load(STORED / "format_2/probe")
    scores = probe.score(["bread cloud chair", "lamp " + "#" * 20], model)
    assert [score.logit for score in scores] == pytest.approx([-2.41706, 5.5], abs=1e-3)
    assert (len(probe.specs), probe.training.labels.positive) == (2, ("marked",))


def contains_values(actual, expected):
    if isinstance(expected, dict):
        return all(
            key in actual and contains_values(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            map(contains_values, actual, expected, strict=False)
        )
    return actual == expected


@pytest.mark.parametrize(
    ("name", "study", "page"),
    [
        ("format_1/audit", audit, render_audit_page),
        ("format_1_hardened/audit", audit, render_audit_page),
        ("format_2/audit", audit, render_audit_page),
        ("format_1/suppress", suppress, render_suppression_page),
        ("format_1/trace", trace, render_trace_page),
    ],
)
def test_stored_results_open_whole_and_give_a_report(name, study, page):
    stored = (STORED / f"{name}.json").read_bytes()
    results = study.Results.model_validate_json(stored)
    assert contains_values(results.model_dump(mode="json"), json.loads(stored))
    assert results.settings.model in page(results)
