import numpy as np
import pytest
import torch
from tiny import create_tiny_module, create_tiny_tokenizer, get_blocks

import probeworthy as pw
from probeworthy.studies.steer import generation

PROMPTS = ["Name a colour.", "Why?"]
ORDINARY = [f"{word} is on the table" for word in ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"]]
SMALL = {"ordinary_texts": ORDINARY, "max_new_tokens": 5, "placebo_count": 1}
DIRECTION = pw.Direction(torch.linspace(-1, 2, 32), pw.ActivationSpec(1))


def generate_with_hook(model, prompt, transform, **options):
    """Return the answer and the first logits, from transformers with a plain forward hook."""

    def apply_transform(_, args, out):
        return (transform(out[0]), *out[1:]) if isinstance(out, tuple) else transform(out)

    inputs = model.tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    with get_blocks(model.module)[1].register_forward_hook(apply_transform), torch.no_grad():
        tokens = model.module.generate(**inputs, max_new_tokens=5, do_sample=False, **options)
        logits = model.module(**inputs).logits[0, -1]
    return tokens[0, inputs["input_ids"].shape[1] :].tolist(), logits


@pytest.mark.parametrize(
    ("family", "mode", "options"),
    [
        ("llama", "add", {}),
        ("llama", "project_out", {"num_beams": 2}),
        ("lfm2", "add", {}),
    ],
)
def test_every_answer_is_that_of_a_plain_hook(family, mode, options, monkeypatch):
    monkeypatch.setattr(generation, "_MAX_BATCH_ROWS", 5)  # divides one condition's prompts
    model = pw.load_model(create_tiny_module(family), create_tiny_tokenizer())
    coefficients = [0, 6] if mode == "add" else [0, 1.5]
    result = pw.steer_generation(
        model, PROMPTS, DIRECTION, coefficients, mode=mode, **SMALL, **options
    )
    deviation = (model.read(ORDINARY, 1) @ DIRECTION.vector).std().item()
    assert (len(result.answers), result.deviation) == (8, pytest.approx(deviation, rel=1e-3))
    unsteered = {text: generate_with_hook(model, text, lambda h: h, **options) for text in PROMPTS}
    for row in result.answers:
        offset = row.coefficient * result.vectors[row.direction]
        transforms = {
            "add": lambda h, offset=offset: h + deviation * offset,
            "project_out": lambda h, offset=offset: h - (h @ DIRECTION.vector)[..., None] * offset,
        }
        tokens, logits = generate_with_hook(model, row.prompt, transforms[mode], **options)
        base_tokens, base_logits = unsteered[row.prompt]
        assert (row.token_ids, row.changed) == (tokens, tokens != base_tokens)
        distributions = (torch.distributions.Categorical(logits=x) for x in (base_logits, logits))
        divergence = torch.distributions.kl_divergence(*distributions).item()
        assert row.kl == pytest.approx(divergence, abs=1e-3)
    assert any(row.changed for row in result.answers)
    assert not any(block._forward_hooks for block in get_blocks(model.module))


def test_placebos_have_the_targets_norm_and_none_of_its_direction(model):
    options = SMALL | {"placebo_count": 3, "do_sample": True}
    state = torch.get_rng_state()
    first, second, other = (
        pw.steer_generation(model, PROMPTS[:1], DIRECTION, [-2], seed=seed, **options)
        for seed in (0, 0, 1)
    )
    assert torch.equal(state, torch.get_rng_state())
    vectors = torch.stack(list(first.vectors.values()))
    assert vectors.norm(dim=1).tolist() == pytest.approx([1] * 4)
    assert (vectors @ DIRECTION.vector).tolist() == pytest.approx([1, 0, 0, 0], abs=1e-5)
    assert first.answers == second.answers != other.answers
    frame = first.to_frame()
    assert frame["is_placebo"].tolist() == [False, True, True, True]
    expected = DIRECTION.measure(model, frame["answer"].tolist())
    assert frame["behaviour"].tolist() == pytest.approx(expected, abs=1e-3)


def test_a_probe_steers_along_its_weights_and_any_function_measures_answers(model):
    weights = {"weight": 3 * DIRECTION.vector, "scale": torch.linspace(1, 2, 32)}
    probe = pw.Probe.from_linear(weights, model, layer=1, position="end_of_text")
    result = pw.steer_generation(model, PROMPTS, probe, behaviour=len, **SMALL)
    expected = torch.nn.functional.normalize(weights["weight"] / weights["scale"], dim=0)
    assert torch.allclose(result.vectors["target"], expected, atol=1e-6)
    lengths = [
        len(r.answer) for r in result.answers if (r.direction, r.coefficient) == ("target", 4)
    ]
    assert result.compute_means()["behaviour"]["target", 4] == np.mean(lengths)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"placebo_count": 0}, "placebo_count"),
        ({"prompts": "one text"}, "list of prompts"),
        ({"coefficients": [np.inf]}, "finite numbers"),
        ({"coefficients": []}, "finite numbers"),
        ({"coefficients": [1e60]}, "non-finite logits"),
        ({"mode": "ablate"}, "add, project_out"),
        ({"direction": DIRECTION.vector}, "pw.Direction"),
        ({"direction": pw.Direction(torch.ones(5), 1)}, "has 5 dimensions"),
        ({"direction": pw.Direction(torch.ones(32), 9)}, "out of range"),
        ({"max_new_tokens": 500}, "context of 512"),
        ({"ordinary_texts": ["same"] * 9}, "8 different texts"),
    ],
)
def test_invalid_arguments_are_named(model, arguments, message):
    with pytest.raises(pw.InputError, match=message):
        pw.steer_generation(
            model, **{"prompts": PROMPTS, "direction": DIRECTION} | SMALL | arguments
        )
