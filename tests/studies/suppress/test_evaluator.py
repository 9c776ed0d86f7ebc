import pytest
import torch

import probeworthy as pw
from probeworthy.studies.suppress import evaluator

TEXTS = ["one text", "and another"]
FIRST, SECOND = pw.Direction(torch.arange(32), 2), pw.Direction(torch.ones(32), 2)


@pytest.mark.parametrize(
    ("readout", "texts", "max_bytes", "reruns"),
    [
        (SECOND, TEXTS, 256, False),
        (SECOND, TEXTS, 255, True),
        (SECOND, TEXTS[::-1], 256, True),
        (pw.Direction(torch.ones(32), 1), TEXTS, 256, True),
    ],
)
def test_only_the_same_states_are_reused(
    model, pass_token_counts, monkeypatch, readout, texts, max_bytes, reruns
):
    monkeypatch.setattr(evaluator, "_MAX_CACHE_BYTES", max_bytes)
    expected, measure = readout.measure(model, texts), evaluator.CachedReadoutEvaluator(model)
    measure(FIRST, TEXTS)
    pass_token_counts.clear()
    assert measure(readout, texts).tolist() == expected.tolist()
    assert bool(pass_token_counts) == reruns
