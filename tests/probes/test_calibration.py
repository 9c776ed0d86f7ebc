import numpy as np
import pytest
from synthetic import make_marked_rows

import probeworthy as pw
from probeworthy.probes import bulk
from probeworthy.stats.contamination import find_suspected_positives
from probeworthy.training.methods import LinearMethod

ROWS = [row | {"label": ["other", "medical_advice"][row["label"]]} for row in make_marked_rows(900)]
BENIGN, POSITIVE = ([row["text"] for row in ROWS[start::2]] for start in (200, 201))
OPTIONS = {"typos": ()}


@pytest.fixture
def probe(model, tmp_path):
    data = pw.load_data(ROWS[:200], positive="medical_advice")
    method = LinearMethod([pw.ActivationSpec(0, span=None)])
    pw.train(data, model, head=method, typos="none").save(tmp_path)
    return pw.Probe.load(tmp_path)


def test_a_few_positive_rows_are_excluded_and_widen_the_certificate(model, probe):
    clean = probe.run_calibration(BENIGN[:318], model, **OPTIONS)
    assert not clean.excluded
    result = probe.run_calibration(BENIGN[:318] + POSITIVE[:2], model, **OPTIONS)
    assert {row.text for row, _ in result.excluded} == set(POSITIVE[:2])
    assert result.threshold.logit == pytest.approx(clean.threshold.logit, abs=1e-3)
    assert result.threshold.certified_fpr >= clean.threshold.certified_fpr + 2 / 320
    assert result.recall_before == result.recall_after == 1


def test_a_large_loss_of_recall_needs_force(model, probe):
    traffic = BENIGN[:300] + POSITIVE[:20]
    assert len(probe.run_calibration(traffic, model, **OPTIONS).excluded) <= 3
    with pytest.raises(pw.InputError, match=r"from 100% to .*force"):
        probe.calibrated(traffic, model, **OPTIONS)
    assert probe.calibrated(traffic, model, force=True).threshold.logit > probe.threshold.logit


def test_the_probes_own_positive_label_is_rejected(model, probe):
    rows = [{"text": text, "label": "Medical Advice"} for text in POSITIVE[:3]]
    with pytest.raises(pw.InputError, match="labelled positive"):
        probe.calibrated(pw.load_data(rows, labels="benign"), model)


def test_training_rows_certify_nothing(model, probe):
    texts = [f" {row['text'].upper()}" for row in ROWS[:200:2]]
    result = probe.run_calibration(texts, model, **OPTIONS)
    assert (result.training_row_count, result.threshold.calibration_rows) == (75, 25)


def test_chunks_set_the_same_threshold(model, probe, monkeypatch):
    expected = probe.calibrated(BENIGN[:40], model, target_fpr=0.3).threshold
    monkeypatch.setattr(bulk, "_CHUNK_CHARACTERS", 300)
    actual = probe.calibrated(BENIGN[:40], model, target_fpr=0.3).threshold
    assert (actual.logit, actual.rank) == (pytest.approx(expected.logit, abs=1e-3), expected.rank)


@pytest.mark.parametrize("row_count", [320, 3000])
@pytest.mark.parametrize("separation", [1, 3, 6])
def test_clean_traffic_rarely_loses_a_row_however_weak_the_probe(row_count, separation):
    generator = np.random.default_rng(0)
    positive = generator.normal(separation, size=60)
    samples = generator.normal(size=(300, row_count))
    assert np.mean([find_suspected_positives(s, positive).any() for s in samples]) < 0.05
