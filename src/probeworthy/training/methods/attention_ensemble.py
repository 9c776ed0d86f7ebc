"""Training the `committee` head on pairs: a clean turn, and a perturbed or embedded variant."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from probeworthy.model import Activations, ActivationSpec
from probeworthy.probes import ARCHITECTURES, Classifier
from probeworthy.probes.heads.attention_ensemble import (
    MEMBER_COUNT,
    WINDOW_TOKENS,
    AttentionEnsemble,
    BatchedAttentionHeads,
)
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import Requirement
from probeworthy.training.fitting.config import MAX_ROWS
from probeworthy.training.fitting.preprocessing import fit_standardization, isolate_training
from probeworthy.training.long_context import DistractorDocuments, RowsInContext
from probeworthy.training.variants import CLEAN, PerturbedRows, Variant

_BATCH_PAIRS = 32
_LEARNING_RATE, _WEIGHT_DECAY = 4e-3, 0.1
_CONSISTENCY_WEIGHT = 0.01  # of the squared difference between a pair's logits
_DISTRACTOR_MARGIN = 2  # a long text has hundreds of windows, and any one can cause a false alarm


@dataclass(frozen=True)
class _TrainingConfig:
    step_factor: float
    """Multiplies the square root of the sample count, clamped to between 200 and `MAX_ROWS`."""
    label_smoothing: float
    max_token_dropout: float = 0
    distractor_windows: int = 0


_MEMBERS = _TrainingConfig(10, label_smoothing=0.02, max_token_dropout=0.4)
_WINDOW_HEAD = _TrainingConfig(6, label_smoothing=0.01, distractor_windows=32)


@dataclass(frozen=True)
class AttentionEnsembleMethod:
    """An `AttentionEnsemble`, trained to give a turn and its variants the same logit.

    Args:
        spec: What it reads, with `span=None`.
        typos: Families to train on. With any, two random mixtures of typos are added.
    """

    spec: ActivationSpec
    typos: Sequence[str]
    name: str = "committee"
    description: str = ARCHITECTURES["committee"].description

    def list_requirements(self) -> list[Requirement]:
        variants = (CLEAN, DistractorDocuments(), *self._list_pair_variants())
        return [(variant, self.spec) for variant in variants]

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        return [self._fit_subset(dataset, samples, quick) for samples in subsets]

    def _list_pair_variants(self) -> list[Variant]:
        noise = [PerturbedRows("noise", offset, sampled=True) for offset in (1, 2) if self.typos]
        return [*map(PerturbedRows, self.typos), *noise, RowsInContext(bool(self.typos))]

    def _fit_subset(self, dataset: ActivationDataset, samples: Integers, quick: bool) -> Classifier:
        sources = [dataset.get_variant_samples(v, samples) for v in self._list_pair_variants()]
        # A sample from outside the task's rows has no variants, and is paired with itself.
        independent, in_context = [samples[dataset.rows[samples] < 0]], sources[-1:]
        states = dataset.get_states(self.spec, samples)
        with isolate_training(dataset.seed, dataset.device):
            head = AttentionEnsemble(states.hidden_size, 1 if quick else MEMBER_COUNT)
            fit_standardization(head.to(dataset.device), states, MAX_ROWS)
            config = replace(_MEMBERS, step_factor=4) if quick else _MEMBERS
            self._train_heads(dataset, samples, head, head.members, sources + independent, config)
            if quick:
                head.scanner = head.members
            else:
                sources += in_context * (len(sources) - 2) + independent
                self._train_heads(dataset, samples, head, head.scanner, sources, _WINDOW_HEAD)
        return Classifier(self.name, (self.spec,), head.cpu().requires_grad_(False))

    def _train_heads(
        self,
        dataset: ActivationDataset,
        samples: Integers,
        head: AttentionEnsemble,
        heads: BatchedAttentionHeads,
        sources: Sequence[Integers],
        config: _TrainingConfig,
    ) -> None:
        step_count = math.ceil(config.step_factor * math.sqrt(np.clip(len(samples), 200, MAX_ROWS)))
        optimizer = torch.optim.AdamW(
            heads.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True
        )
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
        class_weights = torch.tensor(len(samples) / (2 * np.bincount(dataset.labels[samples])))
        class_targets = torch.tensor([config.label_smoothing, 1 - config.label_smoothing])
        documents = dataset.get_samples(DistractorDocuments())
        distractors = dataset.get_states(self.spec, documents).load_flat()
        stream = map(
            next,
            cycle([_shuffle_forever(s) for s in sources if len(s)] or [_shuffle_forever(samples)]),
        )
        for _ in range(step_count):
            variants = np.array(list(islice(stream, _BATCH_PAIRS)))
            originals = np.where(
                dataset.originals[variants] < 0, variants, dataset.originals[variants]
            )
            batch = Activations.from_rows(
                dataset.get_states(self.spec, np.append(originals, variants))
            )
            batch = _append_windows(batch, distractors, config.distractor_windows)
            batch = head.preprocess(_drop_tokens(batch, config.max_token_dropout))
            logits = heads(batch, dropout=True).amax(1)
            pairs, benign = logits.split([2 * _BATCH_PAIRS, config.distractor_windows])
            pairs, labels = pairs.unflatten(0, (2, -1)), dataset.labels[variants, None]
            targets, weights = (
                batch.beside(v[labels].float()) for v in (class_targets, class_weights)
            )
            loss = binary_cross_entropy_with_logits(pairs, targets.expand_as(pairs), weights)
            loss += _CONSISTENCY_WEIGHT * (pairs[0] - pairs[1]).square().mean()
            loss += softplus(benign + _DISTRACTOR_MARGIN).sum() / max(benign.numel(), 1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()


def _shuffle_forever(samples: Integers) -> Iterator[int]:
    while True:
        yield from samples[torch.randperm(len(samples)).numpy()].tolist()


def _append_windows(batch: Activations, distractors: Tensor, count: int) -> Activations:
    """Add `count` rows, each a random window of the [tokens, hidden_size] `distractors`."""
    starts = torch.randint(max(len(distractors) - WINDOW_TOKENS, 1), (count,)).tolist()
    windows = [distractors[start : start + WINDOW_TOKENS] for start in starts]
    return Activations.from_rows([*batch, *windows]) if count else batch


def _drop_tokens(batch: Activations, max_fraction: float) -> Activations:
    """Drop a random fraction of each row, so that no logit rests on one token. One always stays."""
    if not max_fraction:
        return batch
    lengths, rows = torch.tensor(batch.lengths), batch.row_indices
    mask = (torch.rand(len(rows)) > (max_fraction * torch.rand(len(lengths)))[rows]).numpy()
    mask[(lengths.cumsum(0) - 1 - (torch.rand(len(lengths)) * lengths).long()).numpy()] = True
    values = batch.values.index_select(0, batch.beside(np.flatnonzero(mask)))
    return Activations(values, np.bincount(rows[mask]))
