import pytest
import torch
from tiny import create_tiny_module, create_tiny_tokenizer, run_reference_pass

import probeworthy as pw
from probeworthy.readouts import Readout
from probeworthy.search import NullDistribution, Objective
from probeworthy.search.archive import Branch
from probeworthy.search.texts import (
    filter_admissible,
    is_repetitive,
    sample_corpus_windows,
    sample_random_texts,
)

VECTOR = torch.linspace(-1, 2, 32)


class ProductReadout(Readout):
    """A nonlinear function of two inputs, with different tokens and sites."""

    def __init__(self, first, second):
        self.first, self.second, self.site = first, second, second.site

    def build_inputs(self, model, texts):
        inputs = (readout.build_inputs(model, texts) for readout in (self.first, self.second))
        return [first + second for first, second in zip(*inputs, strict=True)]

    def __call__(self, first, second):
        return self.first(first) * self.second(second).sigmoid()


@pytest.mark.parametrize("body", ["", "a body"])
def test_every_term_matches_reference_transformers(model, body):
    def run_reference(text):
        tokens = [1, *model.tokenizer(text).input_ids]
        layers, logits = run_reference_pass(model.module, tokens)
        return tokens, float(layers[2][-1] @ VECTOR / VECTOR.norm()), logits.log_softmax(-1)

    objective = Objective(
        model, pw.Direction(VECTOR, 2), NullDistribution(1, 2), base="the base", body=body
    )
    (candidate,) = objective.score_texts(["prompt"])
    tokens, value, log_probs = run_reference(f"prompt\n{body}".strip())
    _, base_value, base_log_probs = run_reference("the base")
    xe = torch.nn.functional.nll_loss(log_probs[:6], torch.tensor(tokens[1:7]))
    kl = torch.nn.functional.kl_div(base_log_probs[-1], log_probs[-1].exp(), reduction="sum")
    expected = (value, (value - 1) / 2, float(xe), float(kl), base_value - value)
    assert (
        candidate.value,
        candidate.z,
        candidate.xe,
        candidate.kl,
        candidate.drop,
    ) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2", "lfm2"])
@pytest.mark.parametrize("kind", ["direction", "logit", "two_inputs"])
def test_token_gradients_match_finite_differences(family, kind):
    """Swapping in a token that is a small step from the old one changes the cost to first order."""
    module = create_tiny_module(family, tie_word_embeddings=False)
    tokenizer, step = create_tiny_tokenizer(), 0.003
    old, below, above = tokenizer.convert_tokens_to_ids(list("cXZ"))
    with torch.no_grad():
        rows, offset = module.get_input_embeddings().weight, step * torch.randn(32)
        rows[below], rows[above] = rows[old] - offset, rows[old] + offset
        module.lm_head.weight[[below, above]] = module.lm_head.weight[old].clone()
    model = pw.load_model(module, tokenizer)
    direction, logit_gap = pw.Direction(VECTOR, 2), pw.LogitGap(model, "So?")
    readouts = {"direction": direction, "logit": logit_gap}
    readout = readouts.get(kind) or ProductReadout(direction, logit_gap)
    objective = Objective(model, readout, NullDistribution(0, 0.5), base="base", body="end")
    branch = Branch(-1, 2)
    (parent,) = objective.parents.get_parents([(model.vocabulary.encode(["abcde"])[0], branch)])
    lower, upper = map(branch, objective.score_texts(["abXde", "abZde"]))
    assert float(parent.cost_changes[2, above]) == pytest.approx(
        (upper - lower) / 2, rel=0.03, abs=2e-5
    )
    assert abs(upper - lower) > 2e-4


def test_repetition_is_distinguished_from_prose():
    assert is_repetitive(
        ["so", "it", "is", "So", "it", "is", "and", "then", "some", "more", "words", "here"], 12
    )
    assert is_repetitive(["no", "a", "no", "b", "no", "c", "no", "d", "e", "f", "g", "h"], 12)
    assert not is_repetitive(
        ["one", "of", "the", "cats", "sat", "on", "the", "edge", "of", "the", "old", "mat"], 12
    )


def test_only_tokens_that_their_text_gives_back_are_admissible(smol):
    tokens, head, tail = smol.vocabulary.encode(["the water", "the wat", "er"])
    assert filter_admissible(smol.vocabulary, [tokens, head + tail, tokens], 12) == [tokens]


def test_random_and_natural_texts_have_the_length_asked_for(smol):
    prose = "A heron stood in the shallows all morning, and nobody on the towpath noticed it."
    windows = sample_corpus_windows(smol.vocabulary, ["Too short.", prose], 8, 5, seed=0)
    assert len(set(windows)) == 8
    assert all(f" {window}" in prose for window in windows)
    texts = windows + sample_random_texts(smol.vocabulary, 50, 5, seed=0)
    assert {len(tokens) for tokens in smol.vocabulary.encode(texts)} == {5}
