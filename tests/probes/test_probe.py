import json
import re
import shutil

import pytest
import torch
from synthetic import make_cued_rows
from tiny import (
    CHATML,
    SMOL,
    create_tiny_module,
    create_tiny_tokenizer,
    get_blocks,
    run_reference_pass,
)

import probeworthy as pw
from probeworthy.model import ModelIdentity
from probeworthy.probes import ARCHITECTURES

TEXTS = ["lamp river stone?", "bread cloud chair.", ""]


@pytest.fixture
def probe_directory(model, tmp_path):
    pw.train(make_cued_rows(60), model, head="linear").save(tmp_path / "probe")
    return tmp_path / "probe"


@pytest.mark.parametrize("head", ARCHITECTURES)
def test_a_saved_probe_scores_as_it_did(model, tmp_path, head):
    rendering = pw.Rendering(system="Be brief.", fork=pw.Fork("assistant", "Why?"))
    name = f"{head}+augment+fork"
    if head == "committee":  # it takes no defence
        name, rendering = head, pw.Rendering(system="Be brief.")
    probe = pw.train(make_cued_rows(30), model, head=name, layer=2, rendering=rendering)
    probe.save(tmp_path)
    loaded = pw.Probe.load(tmp_path, model)
    assert (loaded.specs, loaded.rendering.system) == (probe.specs, "Be brief.")
    assert loaded.spec.fork == rendering.fork
    assert loaded.threshold == probe.threshold
    assert loaded.score(TEXTS, model) == probe.score(TEXTS, model)


def test_a_linear_score_can_be_computed_from_the_files(model, probe_directory):
    from safetensors.torch import load_file

    config = json.loads((probe_directory / "probe.json").read_text())
    weights = load_file(probe_directory / "probe.safetensors")
    for text, score in zip(TEXTS, pw.Probe.load(probe_directory).score(TEXTS, model), strict=True):
        tokens = model.tokenizer(f"<s><|start|>user\n{text}<|end|>").input_ids
        state = run_reference_pass(model.module, tokens)[0][config["inputs"][0]["spec"]["layer"]][
            -1
        ]
        standard = (state - weights["head.mean"]) / weights["head.scale"]
        logit = weights["head.readout.weight"][0] @ standard + weights["head.readout.bias"][0]
        assert score.score == pytest.approx(logit.sigmoid().item(), abs=1e-4)
        assert score.flagged == (logit > config["threshold"]["logit"])


def test_another_model_is_rejected(probe_directory):
    tuned = create_tiny_module()
    get_blocks(tuned)[0].mlp.up_proj.weight.data *= 1.02
    others = [
        (create_tiny_module(seed=1), CHATML, "set of weights"),
        (tuned, CHATML, "set of weights"),
        (create_tiny_module(hidden_size=16), CHATML, "architecture"),
        (create_tiny_module(), "Hello" + CHATML, "chat template"),
    ]
    for module, template, difference in others:
        other = pw.load_model(module, create_tiny_tokenizer(template))
        with pytest.raises(pw.InputError, match=difference):
            pw.Probe.load(probe_directory, other)
        with pytest.raises(pw.InputError, match=difference):
            pw.Probe.load(probe_directory).score(TEXTS, other)


def test_the_same_model_is_accepted_elsewhere(model, model_directory, probe_directory, tmp_path):
    moved = pw.load_model(shutil.copytree(model_directory, tmp_path / "moved"), device="cpu")
    probe = pw.Probe.load(probe_directory, moved)
    assert probe.score(TEXTS, moved) == probe.score(TEXTS, model)


def test_a_real_model_is_recognised_in_another_dtype(smol):
    bfloat16_model = pw.load_model(SMOL, dtype="bfloat16", device="cpu")
    identity = ModelIdentity.from_model(smol, pw.Rendering())
    assert not torch.equal(
        ModelIdentity.from_model(bfloat16_model, pw.Rendering()).states, identity.states
    )
    identity.check(bfloat16_model, pw.Rendering())


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("probe.safetensors", lambda data: data[:-4] + b"oops", "damaged"),
        ("probe.json", lambda data: data[:50], "damaged"),
        ("probe.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "newer"),
        ("probe.json", lambda data: data.replace(b'"linear"', b'"rolling"'), "edited"),
        ("probe.json", lambda data: re.sub(rb'(?<="logit": )[^.]+', b"7", data), "edited"),
        ("probe.json", lambda data: data.replace(b'"format": 2', b'"format": 1'), "damaged"),
        ("probe.json", lambda data: re.sub(rb'(?<="logit": )[^,]+', b"NaN", data), "finite"),
    ],
)
def test_damage_is_named(probe_directory, file, damage, message):
    (probe_directory / file).write_bytes(damage((probe_directory / file).read_bytes()))
    with pytest.raises(pw.InputError, match=message):
        pw.Probe.load(probe_directory)


def test_a_model_may_be_given_in_any_form(model, model_directory, probe_directory):
    probe = pw.Probe.load(probe_directory, str(model_directory))
    expected = probe.score(TEXTS, model)
    assert probe.score(TEXTS, str(model_directory)) == probe.score(TEXTS, model.module) == expected


def test_the_directory_above_a_probe_points_to_it(probe_directory):
    with pytest.raises(pw.InputError, match=re.escape(f"Did you mean {probe_directory}?")):
        pw.Probe.load(probe_directory.parent)


def test_line_endings_and_a_bom_in_the_configuration_do_not_matter(probe_directory):
    expected, path = pw.Probe.load(probe_directory).threshold, probe_directory / "probe.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert pw.Probe.load(probe_directory).threshold == expected


HEAD_MODULE = """
from probeworthy.probes.heads import Architecture
from probeworthy.probes.heads.mlp import Mlp

class Own(Mlp):
    pass

OWN = Architecture(Own, None, "a user's head")
"""


def test_a_users_head_loads_only_from_an_installed_entry_point(model, tmp_path, monkeypatch):
    (metadata := tmp_path / "own_head-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: own-head\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[probeworthy.heads]\nown_head = own_head:OWN\n")
    (tmp_path / "own_head.py").write_text(HEAD_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    probe = pw.train(make_cued_rows(30), model, head="own_head+augment")
    probe.save(tmp_path / "probe")
    assert pw.Probe.load(tmp_path / "probe").score(TEXTS, model) == probe.score(TEXTS, model)
    shutil.rmtree(metadata)  # the module can still be imported by the name in the file
    with pytest.raises(pw.InputError, match="no head 'own_head'"):
        pw.Probe.load(tmp_path / "probe")


def test_a_steering_hook_added_after_the_first_check_is_noticed(model, probe_directory):
    probe = pw.Probe.load(probe_directory, model)
    with (
        get_blocks(model.module)[0].register_forward_hook(lambda _, args, output: output + 1),
        pytest.raises(pw.InputError, match="hooks"),
    ):
        probe.score(TEXTS, model)
    assert len(probe.score(TEXTS, model)) == len(TEXTS)
