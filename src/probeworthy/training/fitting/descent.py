"""Training a head with Adam, on minibatches or on all rows at once."""

from collections.abc import Sequence
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from probeworthy.model import Activations, select_rows, to_device
from probeworthy.probes.heads import Head
from probeworthy.stats import Integers
from probeworthy.training.fitting.config import FullBatchConfig, MinibatchConfig
from probeworthy.training.fitting.matrix import open_block_matrix
from probeworthy.training.fitting.preprocessing import (
    compute_class_weights,
    fit_standardization,
    preprocess_chunks,
)


def train_minibatch(
    head: Head, states: Sequence[Tensor], labels: Integers, config: MinibatchConfig
) -> None:
    """Train `head` in place on each row's [tokens, hidden_size] states."""
    if config.standardize:
        fit_standardization(head, states, config.max_rows)
    targets, weights = torch.tensor(labels).float(), compute_class_weights(labels).float()
    step_count, optimizer = config.count_steps(len(labels)), _create_optimizer(head, config)
    end_factor = 0 if config.anneal else 1
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, end_factor, step_count)
    epochs = (torch.randperm(len(labels)).split(config.batch_size) for _ in count())
    for rows in islice(chain.from_iterable(epochs), step_count):
        logits = head(select_rows(states, rows.numpy()))
        batch = (to_device(values[rows], logits.device) for values in (targets, weights))
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(logits, next(batch), next(batch)).backward()
        optimizer.step()
        schedule.step()


def train_full_batch(
    head: Head, states: Sequence[Tensor], labels: Integers, config: FullBatchConfig
) -> None:
    """Train a linear `head` in place, which preprocesses each row into one vector."""
    fit_standardization(head, states)
    targets = torch.tensor(labels).to(head.mean)
    weights = (compute_class_weights(labels) / len(labels)).to(head.mean)
    optimizer, losses = _create_optimizer(head, config), []
    with open_block_matrix(preprocess_chunks(head, states), head.mean.device) as matrix:
        for _ in range(config.epochs):
            total = targets.new_zeros(())
            optimizer.zero_grad()
            for rows, block in matrix:
                logits = head.logits(Activations.from_vectors(block))
                loss = binary_cross_entropy_with_logits(
                    logits, targets[rows], weights[rows], reduction="sum"
                )
                loss.backward()
                total += loss.detach()
            optimizer.step()
            losses.append(total.item())
            if len(losses) - 1 - np.argmin(losses) >= config.patience:
                break


def _create_optimizer(head: Head, config: FullBatchConfig | MinibatchConfig) -> torch.optim.Adam:
    return torch.optim.Adam(
        head.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
