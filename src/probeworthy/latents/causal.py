"""An ablation test of whether a unit causes a later readout or only correlates with it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from probeworthy.model import Edit, Model, Site
from probeworthy.readouts import Readout, Unit, read_plain


@dataclass(frozen=True)
class Ablation:
    """The mean change in the later readout without the unit, and under a magnitude-matched null."""

    effect: float
    null_mean: float
    null_deviation: float
    z: float


def run_ablation(
    model: Model,
    unit: Unit,
    later: Readout,
    texts: Sequence[str],
    *,
    null_count: int = 20,
    seed: int = 0,
) -> Ablation:
    """Ablate `unit` at each token of `texts`, and measure the change in `later`.

    Each of `null_count` samples of the null subtracts the unit's activity along a random direction,
    with the same norm as the ablation.
    """
    residual_site = Site(unit.site.layer) if unit.site.kind == "neurons" else unit.site
    bos_length = len(model.vocabulary.bos)
    first_position = max(bos_length, len(unit.get_prefix(model)))

    def ablate_states(states: Tensor, positions: Tensor) -> Tensor:
        return torch.where(positions[:, None] >= first_position, unit.ablate(states), states)

    def read_tokens(site: Site, *edits: Edit) -> Tensor:
        states = dict(read_plain(model, texts, site, last=None, edits=edits))
        return torch.cat([states[i][first_position - bos_length :] for i in range(len(texts))])

    ablation = Edit(unit.site, ablate_states)
    contribution = read_tokens(residual_site) - read_tokens(residual_site, ablation)
    scale = contribution.norm() / unit.activity(read_tokens(unit.site)).norm().clamp(min=1e-12)

    def create_null_edits(direction: Tensor) -> list[Edit]:
        # The engine may run forward passes on several threads at once.
        current_pass = threading.local()

        def record_activity(states: Tensor, positions: Tensor) -> Tensor:
            current_pass.activity = unit.activity(states) * (positions >= first_position)
            return states

        def subtract_direction(states: Tensor, positions: Tensor) -> Tensor:
            activity: Tensor = current_pass.activity
            return states - activity[:, None].to(states) * direction.mul(scale).to(states)

        return [Edit(unit.site, record_activity), Edit(residual_site, subtract_direction)]

    noise = torch.randn(null_count, model.width, generator=torch.Generator().manual_seed(seed))
    treatments = [[], [ablation], *map(create_null_edits, normalize(noise))]
    clean, ablated, *null = (later.measure(model, texts, edits).mean() for edits in treatments)
    mean, deviation = float(np.mean(null)), float(np.std(null, ddof=1))
    z = (ablated - mean) / deviation if deviation else 0
    return Ablation(float(ablated - clean), float(mean - clean), deviation, float(z))
