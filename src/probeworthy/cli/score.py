"""`probeworthy score`: the score of each prompt, from one saved probe or several."""

__lazy_modules__ = ["probeworthy.monitor", "probeworthy.probes", "probeworthy.stats.joint"]

import json
import sys
from itertools import takewhile
from typing import Any

import typer

from probeworthy.cli import data_options as d
from probeworthy.cli import model_options as m
from probeworthy.cli import options as o
from probeworthy.cli.groups import expand_option_groups
from probeworthy.cli.probe_arguments import is_probe, is_probe_set, load_probe_argument
from probeworthy.monitor import Decision, Monitor, load_probes
from probeworthy.probes import Score, score_in_chunks
from probeworthy.stats.joint import describe_joint_fpr

_FIELDS = ("score", "flagged", "logit", "turn", "message", "role")


@expand_option_groups(without=d.LABELLING)
def score(
    probe_directory: o.ProbeDirectory,
    paths: d.DataPaths = None,
    *,
    trusted_roles: o.TrustedRoles = None,
    model: m.ProbeModel = None,
    loading: m.LoadingOptions,
    columns: d.ColumnOptions,
) -> None:
    """Print each prompt's score and whether it is flagged, as JSON Lines in input order.

    More probes may follow PROBE. The model runs once for all of them.
    """
    others = list(takewhile(lambda path: is_probe(path) or is_probe_set(path), paths or ()))
    examples = columns.load((paths or [])[len(others) :], "ignored")
    probes = (
        load_probes([probe_directory, *others]) if others else load_probe_argument(probe_directory)
    )
    loaded_model = loading.load(model or next(iter(probes.values())).model.name)
    probes = Monitor(probes, loaded_model, trusted_roles=trusted_roles or ()).probes
    if len(probes) > 1:
        typer.echo(describe_joint_fpr([probe.threshold for probe in probes.values()]), err=True)
    for chunk, rows in score_in_chunks(list(probes.values()), loaded_model, examples):
        for example, scores in zip(examples[chunk], rows, strict=True):
            record = _format_score(
                scores[0] if "" in probes else Decision.from_scores(probes, scores)
            )
            print(json.dumps(record | {"id": example.id}))
        sys.stdout.flush()


def _format_score(score: Score) -> dict[str, Any]:
    record = {name: getattr(score, name) for name in _FIELDS}
    if isinstance(score, Decision):
        by_name = {name: _format_score(value) for name, value in score.probes.items()}
        record |= {"probe": score.probe, "probes": by_name}
    return record
