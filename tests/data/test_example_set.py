from collections import Counter

from sklearn.metrics import roc_auc_score

from probeworthy.data import find_first_duplicates, load_data


def test_the_packaged_set_is_large_varied_and_has_no_length_shortcut():
    examples = load_data(labels="required")
    assert len(set(find_first_duplicates(examples))) == len(examples) >= 600
    assert len({example.source for example in examples}) >= 6
    openings = Counter(tuple(example.text.lower().split()[:3]) for example in examples)
    assert max(openings.values()) < 8
    lengths = [len(example.text) for example in examples]
    assert 0.4 < roc_auc_score([example.label for example in examples], lengths) < 0.6
