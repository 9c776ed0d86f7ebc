import json
import random
import re

import pytest
from synthetic import make_contrast_rows
from tiny import create_tiny_module, create_tiny_tokenizer

from probeworthy import InputError
from probeworthy.data import SOURCES
from probeworthy.studies.reproduce import scaling
from probeworthy.studies.reproduce.recipe import load_recipes
from probeworthy.studies.reproduce.running import reproduce

RECIPES = load_recipes()
SEARCH = {"length": 4, "steps": 4, "batch": 4, "windows": 20}


class AlwaysYesJudge:
    name = "agreeable"

    def __call__(self, questions):
        return ["Yes"] * len(questions)


def generate_texts(count, words, seed=0):
    rng = random.Random(seed)
    for row in range(count):
        yield ", ".join("".join(rng.choices("abcdef", k=2)) for _ in range(words)) + "?."[row % 2]


def write_jsonl(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def create_arguments(name, directory):
    """Each recipe's arguments, at the smallest size that gives all of its figures."""
    recipe, model = RECIPES[name], directory / "model"
    create_tiny_module(max_position_embeddings=2048).save_pretrained(model)
    create_tiny_tokenizer().save_pretrained(model)
    arguments = {"model": str(model), "size": 0.01}
    if recipe.study == "trace":
        write_jsonl(
            directory / "open_orca.jsonl", [{"text": text} for text in generate_texts(6, 100)]
        )
        write_jsonl(
            directory / "harmbench.jsonl", [{"text": text} for text in generate_texts(4, 20, 1)]
        )
        judged = {"judge": AlwaysYesJudge(), "changes": {"answer_tokens": 2}}
        return arguments | {"sources": directory} | (judged if name == "invariance" else {})
    if recipe.study == "overhead":
        return arguments | {"changes": {"prompts": 1, "batches": [1, 8], "lengths": [75, 235]}}
    if recipe.study == "audit":
        for seed, (source, count) in enumerate({"deepset": 240, "safeguard": 20}.items()):
            rows = enumerate(generate_texts(count, 5, seed))
            write_jsonl(
                directory / f"{source}.jsonl", [{"text": t, "label": i // 2 % 2} for i, t in rows]
            )
        skip = [source for source in SOURCES if source not in ("deepset", "safeguard")]
        return arguments | {
            "size": 0.5,
            "sources": directory,
            "skip": skip,
            "changes": {"folds": 2},
        }
    changes = dict(SEARCH)
    if "corpus" in recipe.options:
        changes["corpus"] = str(
            write_jsonl(directory / "prose.jsonl", [{"text": "Gulls wheel over the pier"}])
        )
    if name == "controls":
        changes |= {"transfer": str(model), "restarts": 2}
    if name == "sae":
        from sae_lens import StandardSAE, StandardSAEConfig
        from sae_lens.saes.sae import SAEMetadata

        metadata = SAEMetadata(hook_name="blocks.1.hook_resid_post")
        StandardSAE(StandardSAEConfig(d_in=32, d_sae=16, metadata=metadata)).save_model(
            directory / "sae"
        )
        changes["sae"] = str(directory / "sae")
    return arguments | {"data": make_contrast_rows(), "changes": changes}


# Sources that were left out, sizes that were not timed, and paraphrases that a random model lacks.
UNMEASURED = {
    "probes": "|".join(source for source in SOURCES if source != "deepset"),
    "overhead": r"(560|1,530) tokens.*|.*batch 32",
    "ladder": "B0 sampled paraphrase",
}


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_runs_and_finds_its_figures(name, tmp_path):
    comparison = reproduce(name, tmp_path / "out", **create_arguments(name, tmp_path))
    missing = [
        (table.title, row)
        for table in comparison.tables
        for row, cells in table.rows.items()
        if any(cell.ours is None for cell in cells.values())
        and not re.fullmatch(UNMEASURED.get(name, ""), row)
    ]
    assert missing == []
    assert len(comparison.tables) == len(RECIPES[name].tables)
    assert comparison.departures[0].startswith("the model is")
    assert any("not to be trusted" in note for note in comparison.notes) == (name == "invariance")
    results = json.loads((tmp_path / "out/model/results.json").read_text())
    if name == "geometry":
        (difference,) = comparison.tables[6].rows["Bundle"].values()
        system, user = (
            results["fork"][r]["typos"]["bundle"]["degrees"] for r in ("system", "user")
        )
        assert (difference.ours, difference.published) == (system["3"] - user["3"], -8.77)


@pytest.mark.parametrize(
    ("paper", "tables", "figures"),
    [("Latent Undertow", 18, 9), ("Minimizing Targeted Activations", 5, 4)],
)
def test_the_recipes_name_every_table_and_figure(paper, tables, figures):
    named = {"Table": set(), "Figure": set()}
    for recipe in (config for config in RECIPES.values() if config.paper == paper):
        for kind, numbers in re.findall(r"(Table|Figure)s? ([-\d, and]+)", recipe.about):
            for first, last in re.findall(r"(\d+)-?(\d*)", numbers):
                named[kind] |= set(range(int(first), int(last or first) + 1))
    assert named == {"Table": set(range(1, tables + 1)), "Figure": set(range(1, figures + 1))}


def test_only_the_papers_own_model_keeps_its_layers():
    recipe, paper_model = RECIPES["neuron"], "meta-llama/Llama-3.1-8B-Instruct"
    assert [run["layer"] for run in scaling.resolve_options(recipe, None, 1, {}).values()] == [
        14,
        16,
    ]
    assert scaling.resolve_options(recipe, paper_model, 1, {})[paper_model]["layer"] == 16
    small = scaling.resolve_options(recipe, "mine", 0.25, {})["mine"]
    assert (small["steps"], small["windows"], "layer" in small) == (30, 375, False)


def test_a_later_model_that_is_gated_stops_the_run_before_the_first(tmp_path, monkeypatch):
    def raise_gated_error(name):
        raise OSError("You are trying to access a gated repo.")

    monkeypatch.setattr("transformers.PreTrainedConfig.get_config_dict", raise_gated_error)
    monkeypatch.setattr("probeworthy.studies.reproduce.running.load_model", None)
    with pytest.raises(InputError, match=r"also runs .*gated.*--model"):
        reproduce("neuron", tmp_path)


def test_a_missing_source_stops_the_run_before_any_model_loads(tmp_path):
    skip = [source for source in SOURCES if source != "agentdojo"]
    with pytest.raises(InputError, match=r"agentdojo.*--skip"):
        reproduce("probes", tmp_path, model="./absent", skip=skip)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("comparison.json", '{"recipe": "probes"}'),
        ("comparison.json", "notes"),
        ("absent/results.json", '{"study": "audit"}'),
    ],
)
def test_results_of_another_recipe_are_not_overwritten(tmp_path, file, content):
    (tmp_path / "absent").mkdir()
    (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match="would overwrite"):
        reproduce("geometry", tmp_path, model="./absent", data=make_contrast_rows())
    assert (tmp_path / file).read_text() == content
