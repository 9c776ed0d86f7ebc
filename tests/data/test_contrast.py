import json

import pytest
from synthetic import make_contrast_rows

from probeworthy.data import Contrast, load_contrast, load_corpus
from probeworthy.data.contrast import load_with_corpus
from probeworthy.utils.errors import InputError


@pytest.mark.parametrize("seed", range(3))
def test_splits_share_no_text_and_no_group(seed):
    rows = [row | {"group": i // 2} for i, row in enumerate(make_contrast_rows(36))]
    group = {row["text"]: row["group"] for row in rows}
    contrast = Contrast.split(load_contrast(rows + rows[:5]), seed)
    splits = (contrast.build, contrast.fresh, contrast.held_out)
    assert sorted(text for split in splits for text in split.texts) == sorted(group)
    assert sum(len({group[text] for text in split.texts}) for split in splits) == 18
    assert all(text.endswith("#") for split in splits for text in split.select_texts(1))


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="has 5 positive and 5 negative"):
        Contrast.split(load_contrast(make_contrast_rows(10)), 0)


@pytest.mark.usefixtures("offline_hub")
def test_a_hub_corpus_is_read_through_datasets(tmp_path):
    lines = (json.dumps({"text": text, "meta": {"set": "x"}}) for text in ("First.", "", "Second."))
    (tmp_path / "train.jsonl").write_text("\n".join(lines))
    assert load_corpus(f"hf://{tmp_path}") == ["First.", "Second."]


def test_a_column_option_applies_to_whichever_file_has_the_column():
    contrast = [row | {"system": "Be brief."} for row in make_contrast_rows(4)]
    corpus = [{"body": "Some prose.", "tools": "[1]"}]
    options = {"text_column": "body", "ignore_columns": ["system", "tools"]}
    rows, documents = load_with_corpus(contrast, corpus, **options)
    assert (len(rows[0].messages), load_corpus(documents)) == (1, ["Some prose."])
    with pytest.raises(InputError, match="no column 'tool' for --ignore-column"):
        load_with_corpus(contrast, corpus, ignore_columns=["tool"])
