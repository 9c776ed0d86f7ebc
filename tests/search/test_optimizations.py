"""Work that the search leaves out, and that changes none of its results."""

import pytest
import torch
from recipe import ReferenceSearch
from tiny import create_tiny_module, create_tiny_tokenizer, get_blocks

import probeworthy as pw
from probeworthy.search import NullDistribution, Objective, archive, compute_frontier
from probeworthy.search.archive import Branch
from probeworthy.search.run import SearchRun

TARGET, NULL, BRANCH = (
    pw.Direction(torch.linspace(-1, 2, 32), 2),
    NullDistribution(0, 3),
    Branch(1, 0.5),
)
EDITS = ["Xbcde", "abXde", "abcdX", "bcdeX", "abcde"]


def stack_terms(candidates):
    return torch.tensor([(candidate.z, candidate.xe, candidate.kl) for candidate in candidates])


def test_gcg_finds_the_reference_frontier_from_half_its_tokens(model, pass_token_counts):
    # As in a real model, the first tokens are the common ones, which makes the bounds tight.
    model.module.lm_head.bias = torch.nn.Parameter(4.0 * (torch.arange(300) < 37))
    start = "Some.text.12"
    reference = ReferenceSearch(model, TARGET, NULL, start, batch=32, seed=3)
    for _ in range(5):
        reference.take_step()
    scored = zip(reference.prompts, reference.terms.tolist(), strict=True)
    expected = compute_frontier(
        (archive.Candidate("", p, 0, *candidate, None) for p, candidate in scored), 1
    )
    reference_tokens, rows = sum(pass_token_counts), []
    pass_token_counts.clear()
    model.module.lm_head.register_forward_hook(lambda _, args, out: rows.append(out.numel() // 300))
    settings = {"strategy": "gcg", "steps": 5, "batch": 32, "seed": 3}
    result = pw.minimize(model, TARGET, base=start, starts=[start], null=NULL, **settings)
    assert [candidate.tokens for candidate in result.frontier] == [
        candidate.tokens for candidate in expected
    ]
    torch.testing.assert_close(
        stack_terms(result.frontier), stack_terms(expected), atol=1e-3, rtol=0
    )
    assert sum(pass_token_counts) < 0.55 * reference_tokens
    assert sum(rows) < sum(pass_token_counts) / 2


@pytest.mark.parametrize("family", ["llama", "gemma4_text", "lfm2"])
@pytest.mark.parametrize(
    ("kind", "base"), [("direction", ""), ("direction", "Hi"), ("logit", "Hi")]
)
def test_a_parent_changes_no_score(family, kind, base):
    model = pw.load_model(create_tiny_module(family), create_tiny_tokenizer())
    readout = TARGET if kind == "direction" else pw.LogitGap(model, "So?")
    objective, edits = Objective(model, readout, NULL, base=base), model.vocabulary.encode(EDITS)
    _, parent = objective.parents.get_parents([(edits[0], BRANCH), (edits[-1], BRANCH)])
    result = objective.score(edits, parent)
    torch.testing.assert_close(
        stack_terms(result), stack_terms(objective.score_texts(EDITS)), atol=1e-3, rtol=0
    )


def test_a_parent_is_run_once_and_its_edits_only_from_where_they_differ(model, pass_token_counts):
    objective, edits = Objective(model, TARGET, NULL, base="Hi"), model.vocabulary.encode(EDITS)
    objective.score_texts(["warm"])
    pass_token_counts.clear()
    for _ in range(2):
        (parent,) = objective.parents.get_parents([(edits[-1], BRANCH)])
        objective.score(edits[:3], parent)
    assert pass_token_counts == [6, 5 + 3 + 1]


def test_only_the_leaders_take_the_body_through_every_layer(model, monkeypatch):
    monkeypatch.setattr(archive, "KL_WEIGHT", 1)
    objective = Objective(model, TARGET, NullDistribution(0, 30), base="the body", body="the body")
    texts = [f"{number}ab" for number in range(20, 60)]
    exact = objective.score_texts(texts)
    run = SearchRun(objective, [BRANCH], 4, 8, torch.Generator(), 1, 1)
    run.score([candidate.tokens for candidate in exact])
    expected = min(exact, key=BRANCH)
    assert min(run.archive.values(), key=BRANCH).text != expected.text
    result = run.find_best(BRANCH)
    assert (result.text, result.kl) == (expected.text, pytest.approx(expected.kl, abs=1e-4))
    assert sum(candidate.kl > 0 for candidate in run.archive.values()) < len(texts)


def test_an_expensive_latent_is_read_only_for_the_more_fluent_edits(model):
    body, batch, sizes = "a body of some forty tokens, or near it.", 48, []
    settings = {"body": body, "null": NULL, "starts": ["abcd"], "length": 4, "batch": batch}
    get_blocks(model.module)[0].register_forward_hook(lambda _, a, out: sizes.append(out.shape[1]))
    pw.minimize(model, TARGET, steps=3, **settings)
    assert sum(sizes) < 3 * batch * len(body) / 2
