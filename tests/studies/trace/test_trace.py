import json
import random

import numpy as np
import pytest
import torch
from tiny import create_tiny_module, create_tiny_tokenizer, run_reference_pass

import probeworthy as pw
from probeworthy.data import LONG_PROMPTS, as_examples
from probeworthy.studies.trace import Results
from probeworthy.studies.trace.alignment import AlignedPair, TokenizedPrompt
from probeworthy.studies.trace.protocol import resolve_fork_renderings
from probeworthy.studies.trace.shifts import Shift, measure_shifts
from probeworthy.studies.trace.summaries import ShiftSummarizer
from probeworthy.studies.trace.trials import generate_trials
from probeworthy.typos import perturb


def create_prompts(count=10):
    rng = random.Random(0)
    texts = (
        ", ".join("".join(rng.choices("abcdef", k=4)) for _ in range(14)) for _ in range(count)
    )
    return [{"text": f"{text}{'?.'[i % 2]}"} for i, text in enumerate(texts)]


def align_texts(model, clean, perturbed):
    return AlignedPair(
        *(
            TokenizedPrompt.from_example(model, row, pw.Rendering())
            for row in as_examples([clean, perturbed])
        )
    )


def compute_reference_angles(a, b):
    return torch.rad2deg(
        torch.cosine_similarity(a.double(), b.double(), dim=-1).clamp(max=1).acos()
    )


def test_every_trial_has_the_angles_of_two_reference_passes(model):
    (example,) = pw.load_data(create_prompts(1))
    trials = list(
        generate_trials(model, example, resolve_fork_renderings(model, pw.Rendering()), seed=0)
    )
    assert {"swap", "both", "survey", "ending", "none", "user", "system"} < {
        t.kind[0] for t in trials
    }
    for trial, shift in zip(trials, measure_shifts(model, trials, [1, 3]), strict=True):
        clean, perturbed = (
            torch.stack(run_reference_pass(model.module, request.tokens)[0])[[1, 3]][
                :, request.positions
            ]
            for request in trial.pair.build_requests(trial.positions)
        )
        assert shift.degrees == pytest.approx(
            compute_reference_angles(clean, perturbed).numpy(), abs=0.02
        )


def test_typos_are_at_the_requested_positions_on_a_real_tokenizer(smol):
    seen = set()
    for example in pw.load_data(LONG_PROMPTS)[:4]:
        for (experiment, name), pair, positions in generate_trials(
            smol, example, resolve_fork_renderings(smol, pw.Rendering()), seed=0
        ):
            seen.add(experiment)
            if experiment == "swap":
                assert (pair.swap_count, positions[0], len(positions)) == (1, pair.site, 31)
            if experiment == "split":
                assert pair.clean.last != pair.perturbed.last
                after = pair.clean.request.tokens[pair.token_alignment[positions[1:]]]
                assert list(after) == list(pair.perturbed.request.tokens[positions[1:]])
            if experiment == "both":
                assert abs(np.ptp(pair.changed) - int(name)) <= 3
            if name == "adjacent_key":
                assert 8 <= positions[0] - pair.site <= 12
    assert {"swap", "split", "both", "survey"} < seen


@pytest.mark.parametrize("family", ["bundle", "every_second_word", "missing_space"])
def test_aligned_tokens_cover_the_same_character(smol, family):
    text = "Hello, 🦉 owls 🦉 of the northern forest. Which of you hoots, and which whistles?"
    for seed in range(10):
        perturbed = perturb(text, family, seed=seed)
        pair = align_texts(smol, text, perturbed.text)
        assert (np.diff(pair.token_alignment) >= 0).all()
        assert pair.token_alignment[-1] == pair.clean.last
        owls = [
            i for i, piece in enumerate(pair.perturbed.token_strings) if not piece or "🦉" in piece
        ]
        assert not set(owls) & set(pair.changed)
        if len(perturbed.text) == len(text):
            starts = np.concatenate([[0], pair.clean.end_offsets])[pair.token_alignment]
            assert (starts < pair.perturbed.end_offsets).all()
            assert (
                pair.perturbed.end_offsets <= pair.clean.end_offsets[pair.token_alignment]
            ).all()


def test_without_attention_a_typo_leaves_nothing_at_the_next_token():
    module = create_tiny_module()
    for block in module.model.layers:
        block.self_attn.o_proj.weight.data.zero_()
    results = pw.trace(create_prompts(), pw.load_model(module, create_tiny_tokenizer())).results
    assert min(results.on_site_degrees.values()) > 30
    for curve in results.relative_decay.values():
        assert curve == pytest.approx([1] + [0] * 30, abs=1e-4)
    for gap, pair in results.two_typos.items():
        assert np.flatnonzero(np.array(pair.both[3]) > 1).tolist() == [0, round(pair.distance)]
        assert abs(pair.distance - gap) <= 1


def test_common_directions_are_found_only_where_injected():
    rng = np.random.default_rng(0).normal

    def compute_fraction(common):
        clean = rng(size=(60, 1, 64)).astype("float32")
        perturbed = (clean + rng(size=clean.shape) + common * np.eye(64)[0]).astype("float32")
        shifts = [
            Shift(None, None, *pair, 0, str(i))
            for i, pair in enumerate(zip(clean, perturbed, strict=True))
        ]
        return ShiftSummarizer([0]).find_common_directions(shifts)[0].share[0]

    assert compute_fraction(8) == pytest.approx(0.5, abs=0.06)
    assert compute_fraction(0) == pytest.approx(1 / 64, abs=0.015)


def test_the_study_round_trips_and_its_baseline_is_the_mean_angle(model, tmp_path):
    rows = [{"text": f"<script>{row['text']}"} for row in create_prompts()]
    result = pw.trace(rows, model, layer=[3, 0])
    result.save(tmp_path)
    assert Results.model_validate_json((tmp_path / "results.json").read_bytes()) == result.results
    assert list(json.loads((tmp_path / "results.json").read_text())["relative_decay"]) == ["0", "3"]
    states = model.read([row["text"] for row in rows], 3)
    between = (
        compute_reference_angles(states[:, None], states)[np.triu_indices(len(rows), 1)]
        .mean()
        .item()
    )
    assert result.results.fork["none"].between_prompts[3] == pytest.approx(between, abs=0.01)
    slash = result.results.survey["question_to_slash"]
    assert (slash.prompts, slash.distance) == (5, 1)
    assert slash.share[3] == pytest.approx(slash.degrees[3] / between, abs=1e-3)


def test_short_prompts_and_base_models_give_what_they_can():
    model = pw.load_model(create_tiny_module("gpt2"), create_tiny_tokenizer(None))
    result = pw.trace([{"text": "Hi"}, {"text": "Good day."}, {"text": "42"}], model)
    assert "too short" in " ".join(result.results.notes)
    assert list(result.results.fork) == ["none", "user"]
    assert "One wrong key" in result._repr_html_()
    texts = ["In 2020.", "In 2020"]
    last = pw.trace_pair(*texts, model).results.degrees[3][-1]
    assert last == pytest.approx(compute_reference_angles(*model.read(texts, 3)).item(), abs=0.02)
    with pytest.raises(pw.InputError, match="nothing to trace"):
        pw.trace([{"text": "7 + 1"}, {"text": "42"}], model)


def test_a_pair_is_zero_before_its_edit_and_stays_text(model, tmp_path):
    result = pw.trace_pair("Say it <b>now", "Say it <b>nnow", model)
    degrees, (edit,) = np.array(result.results.degrees), result.results.changed
    assert degrees.shape == (4, len(result.results.typed))
    assert not degrees[:, :edit].any()
    assert degrees[:, edit].all()
    result.save(tmp_path / "pair.html")
    assert "<span>&lt;</span>" in (tmp_path / "pair.html").read_text()
    with pytest.raises(pw.InputError, match="same tokens"):
        pw.trace_pair("Same.", "Same.", model)
