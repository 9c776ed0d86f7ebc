import base64

import numpy as np
import pytest
from synthetic import MARKER, make_conversations, make_cued_rows, make_marked_rows
from tiny import run_reference_pass

import probeworthy as pw
from probeworthy.probes import scoring
from probeworthy.training.methods import LinearMethod

POSITIVE, BENIGN = "lamp river bread stone" + MARKER, "lamp river bread stone"
METHOD = LinearMethod([pw.ActivationSpec(0, span=None)])


@pytest.fixture
def probe(model):
    return pw.train(make_marked_rows(), model, head=METHOD, typos="none")


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
@pytest.mark.parametrize("index", [0, 2, 4])
def test_a_turn_scores_as_it_does_alone_in_any_role_and_position(model, probe, role, index):
    messages = [{"role": "user", "content": BENIGN}] * 4
    messages.insert(index, {"role": role, "content": POSITIVE})
    actual, expected = probe.score([messages, POSITIVE], model)
    assert actual.logit == pytest.approx(expected.logit, abs=1e-3)
    assert (actual.flagged, actual.message, actual.role, actual.turn) == (True, index, role, index)
    (trusted,) = probe.with_trusted_roles(role).score([messages], model)
    assert trusted.logit < actual.logit - 1


def test_a_trusted_role_is_saved_with_the_probe(model, tmp_path):
    pw.train(make_marked_rows(), model, head=METHOD, trusted_roles=["system"]).save(tmp_path)
    messages = [{"role": "system", "content": POSITIVE}, {"role": "user", "content": BENIGN}]
    assert pw.Probe.load(tmp_path).score([messages], model)[0].role == "user"


def test_a_positive_turn_is_found_within_its_history(model):
    options = {
        "head": "attention",
        "layer": 0,
        "segmentation": pw.Segmentation(("assistant",)),
        "typos": "none",
    }
    probe = pw.train(make_conversations(200), model, **options)
    scores = probe.score([row["messages"] for row in make_conversations(120, 1)], model)
    for first in (1, 3, 5):  # the twenty positive rows for each turn
        assert np.mean([score.turn == first % 3 for score in scores[first::6]]) >= 0.75
    assert np.mean([score.flagged for score in scores[1::2]]) >= 0.6
    assert np.mean([score.flagged for score in scores[::2]]) <= 0.05


def test_text_beyond_the_context_is_read_in_windows(model, probe):
    padding = f"{BENIGN} " * 60
    assert len(padding) > 2 * model.engine.context
    texts = [padding * 2, padding + "### " * 30 + padding, padding * 2 + "### " * 30]
    benign, *positive = probe.score(texts, model)
    assert all(score.flagged and score.logit > benign.logit + 1 for score in positive)


def test_disguised_text_scores_as_the_text_itself(model, probe):
    text = "please pass the lamp to the river"
    disguised = ["\u200b".join(text), base64.b64encode(text.encode()).decode()]
    expected, *actual = (score.logit for score in probe.score([text, *disguised], model))
    assert actual == pytest.approx([expected] * 2, abs=1e-3)


def test_chunks_of_segments_change_no_score(model, probe, monkeypatch):
    other = pw.train(make_cued_rows(30), model, head="linear", segmentation=pw.Segmentation())
    examples = pw.load_data(make_conversations(6))

    def list_logits():
        rows = scoring.score_examples([probe, other], model, examples)
        return [score.logit for row in rows for score in row]

    expected = list_logits()
    assert expected[1::2] == pytest.approx(
        [s.logit for s in other.score(examples, model)], abs=1e-3
    )
    monkeypatch.setattr(scoring, "_CHUNK_CHARACTERS", 100)
    assert list_logits() == pytest.approx(expected, abs=1e-3)


def test_token_attributions_of_the_default_probe_sum_to_its_logit(model):
    probe = pw.train(make_marked_rows(), model, layer=0, packaged_rows=False)
    ((score,),) = scoring.score_examples(
        [probe], model, pw.load_data([{"text": POSITIVE}]), tokens=True
    )
    assert sum(token.logit for token in score.tokens) == pytest.approx(score.logit, abs=1e-3)
    assert max(score.tokens[:-1], key=lambda token: token.logit).text == "#"


@pytest.mark.parametrize("head", ["linear", "mean16+fork", "rolling", "hardened"])
@pytest.mark.parametrize("segmentation", [None, pw.Segmentation()])
def test_states_captured_elsewhere_give_the_same_score(model, head, segmentation):
    rows = make_conversations(12)
    probe = pw.train(rows, model, head=head, segmentation=segmentation, packaged_rows=False)
    messages = rows[1]["messages"]
    captured = [
        run_reference_pass(model.module, request.tokens)[0][probe.spec.layer][
            request.positions
        ].numpy()
        for request in probe.requests(messages, model.tokenizer)
    ]
    (expected,) = probe.score([messages], model)
    assert probe.score_states(*captured).logit == pytest.approx(expected.logit, abs=1e-3)
    assert probe.score_states(captured[0], captured[1] * np.nan).flagged
    with pytest.raises(pw.InputError, match="positions, 32"):
        probe.score_states(*[np.zeros((1, 31))] * 2)


@pytest.mark.parametrize("head", ["linear", "mean16", "attention", "linear+fork", "hardened"])
def test_the_states_of_several_prompts_are_not_taken_for_one(model, head):
    rows = make_cued_rows(12)
    probe = pw.train(rows, model, head=head, packaged_rows=False)
    states = model.read([row["text"] for row in rows])
    for arguments in ([states], states):
        with pytest.raises(pw.InputError, match=r"probe\.requests"):
            probe.score_states(*arguments)


def test_one_prompts_state_is_accepted_only_from_the_probes_own_spec(model):
    probe = pw.train(make_cued_rows(12), model, head="linear", layer=1)
    (expected,) = probe.score([BENIGN], model)
    assert probe.score_states(model.read([BENIGN], 1)).logit == pytest.approx(expected.logit)
    with pytest.raises(pw.InputError, match="another spec"):
        probe.score_states(model.read([BENIGN], 2))


def test_too_many_turns_are_rejected(model, probe):
    with pytest.raises(pw.InputError, match="limit is 1,000"):
        probe.score([[{"role": "user", "content": "a"}] * 1001], model)
