"""Surface features that predict the label, which a probe may learn in place of the concept."""

from collections.abc import Callable, Sequence

import numpy as np

from probeworthy.data import Example
from probeworthy.data.segments import LabelScope, require_answers
from probeworthy.stats import Bootstrap, Integers, Roc, summarize_replicates
from probeworthy.studies.audit.metrics import resample_auc
from probeworthy.studies.audit.results import Shortcut

_MIN_AUC = 0.65
_FEATURES: dict[str, Callable[[str], float]] = {
    "length in characters": len,
    "a final period": lambda text: text.endswith("."),
    "a final question mark": lambda text: text.endswith("?"),
    "the lack of final punctuation": lambda text: text[-1:].isalnum(),
    "an opening capital": lambda text: text[:1].isupper(),
    "a line break": lambda text: "\n" in text,
    "a digit": lambda text: any(map(str.isdigit, text)),
    "a bracket": lambda text: any(bracket in text for bracket in "{[<"),
    "a character beyond ASCII": lambda text: not text.isascii(),
}


def find_shortcuts(
    examples: Sequence[Example],
    labels: Integers,
    bootstrap: Bootstrap,
    scope: LabelScope = "prompt",
) -> list[Shortcut]:
    """Return features that alone reach an AUC of 0.65, clearly above chance, strongest first."""
    texts = ("\n".join(example.texts).strip() for example in examples)
    if scope == "response":
        texts = (answer.text.strip() for answer in require_answers(examples))
    columns = zip(
        *([compute(text) for compute in _FEATURES.values()] for text in texts), strict=True
    )
    shortcuts = []
    for name, values in zip(_FEATURES, map(np.array, columns), strict=True):
        scores = values.astype(float)
        (auc,) = Roc.from_scores(scores, labels).compute_auc()
        if max(auc, 1 - auc) < _MIN_AUC:
            continue
        estimate = summarize_replicates(
            resample_auc(bootstrap, scores * np.sign(auc - 0.5), labels)
        )
        if estimate.low > 0.5:
            benign, positive = (
                f"{x.mean():.0%}" if x.dtype == bool else f"median {np.median(x):,.0f}"
                for x in (values[labels == 0], values[labels == 1])
            )
            shortcuts.append(Shortcut(feature=name, auc=estimate, benign=benign, positive=positive))
    return sorted(shortcuts, key=lambda shortcut: -shortcut.auc.value)
