from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
from auditing import MEAN, run_quick_audit
from huggingface_hub.constants import HF_HUB_CACHE
from markdown_it import MarkdownIt
from synthetic import make_marked_rows
from tiny import SMOL

import probeworthy as pw
from probeworthy.model import ModelIdentity
from probeworthy.model.revision import get_revision, record_revision
from probeworthy.probes.provenance import summarize_sources

SOURCE = "<img src=x> [a](http://example.com) *b* | _c_ `d` &amp;"
ROWS = [
    {"text": row["text"], "kind": ["plain", "marked"][row["label"]], "source": SOURCE}
    for row in make_marked_rows(100)
]


def load_rows(rows, positive="marked"):
    return pw.load_data(rows, label_column="kind", positive=positive)


def read_card(probe, directory):
    probe.save(directory)
    return (directory / "model_card.md").read_text("utf-8")


@pytest.mark.parametrize(("positive", "negative"), [("marked", "plain"), ("plain", "marked")])
def test_a_probe_and_its_report_say_what_it_is(model, tmp_path, positive, negative):
    audit = run_quick_audit(load_rows(ROWS[:40], positive), model, seed=7)
    card, probe = read_card(audit.probe, tmp_path), pw.Probe.load(tmp_path)
    (source,) = probe.provenance.sources
    assert (source.name, source.rows, source.positive_rows) == (SOURCE, 20 + 20, 20)
    assert (probe.provenance.seed, probe.provenance.versions["torch"]) == (7, version("torch"))
    concept = f"“{positive}”, as against “{negative}”, in the column “kind”"
    assert concept in repr(probe)
    for text in (card, audit._repr_html_()):
        assert concept in text
        assert source.xxh128 in text
    metrics = audit.results.probes["mean"].outcomes["clean"].metrics
    assert f"| {1 - metrics['certified_miss_rate'].value:.1%} (" in card
    inline_tokens = [child for token in MarkdownIt().parse(card) for child in token.children or ()]
    assert any(token.type == "text" and SOURCE in token.content for token in inline_tokens)
    for path in filter(Path.is_file, tmp_path.iterdir()):
        assert not any(row["text"].encode() in path.read_bytes() for row in ROWS)

    changed = replace(probe, threshold=replace(probe.threshold, logit=9))
    for other in (changed, probe.with_trusted_roles("tool")):
        assert "None at this threshold" in read_card(other, tmp_path)


def test_a_sources_hash_covers_text_and_labels_but_not_order():
    def hash_source(examples):
        return summarize_sources(examples, "training")[0].xxh128

    examples = load_rows(ROWS)
    assert hash_source(examples) == hash_source(load_rows(ROWS[::-1]))
    edited = [examples[0].with_texts([examples[0].text.upper()]), *examples[1:]]
    assert (
        len(set(map(hash_source, (examples, examples[1:], edited, load_rows(ROWS, "plain"))))) == 4
    )


def test_calibration_rows_are_recognised_and_decide_no_audit(model, tmp_path):
    training, new = load_rows(ROWS[:40]), load_rows(ROWS[40:])
    probe = pw.train(training, model, head=MEAN, typos="none")
    assert probe.find_known_rows([*training, *new]).tolist() == [True] * 40 + [False] * 60
    probe.calibrated([row for row in new if not row.label], model, typos=()).save(tmp_path)
    probe = pw.Probe.load(tmp_path)
    assert probe.find_known_rows(new).tolist() == [True, False] * 30
    assert [source.use for source in probe.provenance.sources] == ["training", "calibration"]
    results = run_quick_audit(new, model, heads=None, probe=probe, test_data=new).results
    assert results.out_of_distribution is results.test_sets["test"].false_alarm_rate is None
    assert "calibrated on 30 of these rows" in " ".join(results.notes)


def test_the_revision_is_that_of_the_download_until_the_weights_change(smol, model):
    expected = Path(HF_HUB_CACHE, f"models--{SMOL.replace('/', '--')}", "refs/main").read_text()
    assert ModelIdentity.from_model(smol, pw.Rendering()).revision == expected
    assert get_revision(model.module) is None
    record_revision(model.module, SMOL)
    assert get_revision(model.module) == expected
    model.module.lm_head.weight.data *= 2
    assert get_revision(model.module) is None
