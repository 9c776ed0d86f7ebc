"""A very small suppression study, as a command."""

import json
import re

from synthetic import make_contrast_rows

_SIZES = "--length 4 --steps 6 --batch 8 --seeds 2 --bodies 1 --windows 20"


def build_study_arguments(model_directory, out):
    (rows := out / "rows.json").write_text(json.dumps(make_contrast_rows()))
    return [
        "suppress",
        str(rows),
        "--model",
        str(model_directory),
        "--out",
        str(out),
        *_SIZES.split(),
    ]


def read_untimed_results(out):
    return re.sub(r'"seconds": [\d.e-]+', "", (out / "results.json").read_text(encoding="utf-8"))
