"""Aggregates the shifts of many prompts into the trace's results."""

from collections.abc import Mapping, Sequence
from statistics import median_high

import numpy as np
import torch
from scipy.spatial.distance import pdist

from probeworthy.stats import Floats, estimate_mean
from probeworthy.studies.trace.results import (
    ByLayer,
    CommonDirections,
    Decay,
    ReadoutShift,
    TwoTypos,
)
from probeworthy.studies.trace.shifts import Shift

RANKS = (1, 2, 4, 8)
_BASELINE_PROMPTS = 1000


class ShiftSummarizer:
    def __init__(self, layers: Sequence[int]) -> None:
        self._layers = layers

    def summarize_decay(self, shifts: Sequence[Shift]) -> Decay:
        """Each typo's curve is divided by its own value on site, and then they are averaged."""
        on_site = np.array([shift.degrees[:, 0] for shift in shifts])
        norms = [
            np.linalg.norm(s.perturbed, axis=1) / np.linalg.norm(s.clean, axis=1) for s in shifts
        ]
        return Decay(
            typos=len(shifts),
            on_site_degrees=self._key_by_layer(on_site.mean(0)),
            deviation=self._key_by_layer(on_site.std(0)),
            norm_ratio=self._key_by_layer(np.mean(norms, 0)),
            relative_decay=self._average_curves([s.degrees / s.degrees[:, :1] for s in shifts]),
            relative_size=self._average_curves([s.sizes / s.sizes[:, :1] for s in shifts]),
        )

    def compute_baseline(self, clean: Sequence[Shift]) -> ByLayer:
        """The mean angle over all pairs of prompts."""
        states = np.stack([shift.clean for shift in clean[:_BASELINE_PROMPTS]], axis=1)
        cosines = np.array([1 - pdist(layer, "cosine") for layer in states])
        return self._key_by_layer(np.degrees(np.arccos(cosines.clip(-1, 1))).mean(1))

    def summarize_readout(
        self, shifts: Sequence[Shift], baseline: Mapping[int, float]
    ) -> ReadoutShift:
        angles = np.array([shift.degrees[:, 0] for shift in shifts])
        means = self._key_by_layer(angles.mean(0))
        return ReadoutShift(
            prompts=len(shifts),
            distance=float(np.mean([shift.distance for shift in shifts])),
            degrees=means,
            interval=dict(zip(self._layers, map(estimate_mean, angles.T), strict=True)),
            share={
                layer: mean / baseline[layer] if baseline[layer] else None
                for layer, mean in means.items()
            },
        )

    def summarize_two_typos(self, first: Sequence[Shift], both: Sequence[Shift]) -> TwoTypos:
        return TwoTypos(
            prompts=len(both),
            distance=-float(np.mean([shift.distance for shift in both])),
            first=self._average_curves([shift.degrees for shift in first]),
            both=self._average_curves([shift.degrees for shift in both]),
        )

    def find_common_directions(self, shifts: Sequence[Shift]) -> list[CommonDirections]:
        """Directions come from half of the prompts, and are tried on the shifts of the rest."""
        names = list(dict.fromkeys(shift.name for shift in shifts))
        training_names = set(names[::2])
        is_training = torch.tensor(
            [shift.name in training_names for shift in shifts], dtype=torch.bool
        )
        ranks = [rank for rank in RANKS if rank < len(names) // 2]
        if not ranks:
            return []
        clean = torch.from_numpy(np.stack([shift.clean for shift in shifts], axis=1))
        perturbed = torch.from_numpy(np.stack([shift.perturbed for shift in shifts], axis=1))
        unit_shifts = torch.nn.functional.normalize(perturbed - clean, dim=-1)

        def compute_fractions(rows: torch.Tensor) -> Floats:
            """[layers, rank] mean squared length of a held-out unit shift along the top axes."""
            axes = torch.linalg.svd(rows, full_matrices=False).Vh[:, : max(ranks)]
            return np.asarray(
                (unit_shifts[:, ~is_training] @ axes.mT).square().mean(1).cumsum(1), float
            )

        shift_fractions = compute_fractions(unit_shifts[:, is_training])
        ordinary = compute_fractions(
            clean[:, is_training] - clean[:, is_training].mean(1, keepdim=True)
        )
        return [
            CommonDirections(
                rank=rank,
                share=self._key_by_layer(shift_fractions[:, rank - 1]),
                ordinary=self._key_by_layer(ordinary[:, rank - 1]),
                chance=rank / clean.shape[-1],
            )
            for rank in ranks
        ]

    def _key_by_layer(self, values: Floats) -> ByLayer:
        return dict(zip(self._layers, values.tolist(), strict=True))

    def _average_curves(self, curves: Sequence[Floats]) -> dict[int, list[float]]:
        """The mean of [layers, tokens] curves at each distance that at least half of them reach."""
        length = median_high(curve.shape[1] for curve in curves)
        padded = np.full((len(curves), len(self._layers), length), np.nan)
        for row, curve in zip(padded, curves, strict=True):
            row[:, : curve.shape[1]] = curve[:, :length]
        return dict(zip(self._layers, np.nanmean(padded, axis=0).tolist(), strict=True))
