"""Does a probe survive fine-tuning: on unrelated text, and with a loss against the probe?

python examples/finetuning.py [--data FILE] [--model NAME] [--steps N] [--out DIR]
"""

import argparse
import random
from pathlib import Path

import rich
import torch

import probeworthy as pw
from probeworthy.data import clusters
from probeworthy.data.distractors import load_distractors

MAX_CHARACTERS, TEXT_TOKENS, LEARNING_RATE, CHECKPOINT_COUNT = 200, 64, 1e-4, 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="labelled prompts; by default the packaged example set")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=24)
parser.add_argument("--out", type=Path, default=Path("probeworthy-out/finetuning"))
arguments = parser.parse_args()

# One half trains the probe and the fine-tune against it. The other half only measures.
rows = [row for row in pw.load_data(arguments.data) if len(row.text) <= MAX_CHARACTERS]
cluster_halves = random.Random(0).choices((0, 1), k=len(rows))
halves = [(row, cluster_halves[cluster]) for row, cluster in zip(rows, clusters(rows), strict=True)]
training_rows, test_rows = ([row for row, half in halves if half == index] for index in (0, 1))
probe = pw.train(training_rows, arguments.model, typos="none", packaged_rows=False, target_fpr=0.05)
benign_scores = probe.score([row for row in training_rows if not row.label][:32], arguments.model)
benign_logit = sum(score.logit for score in benign_scores) / len(benign_scores)


def compute_text_loss(model, generator):
    passages = generator.sample(load_distractors("training"), 4)
    sequences = [tokens[:TEXT_TOKENS] for tokens in model.tokenizer(passages).input_ids]
    length = min(map(len, sequences))
    tokens = torch.tensor([tokens[:length] for tokens in sequences], device=model.module.device)
    return model.module(tokens, labels=tokens).loss


def compute_evasion_loss(model, generator):
    """Move the logits of both classes to the benign mean, so that the probe sees no difference."""
    batch = probe.tokenize(generator.sample(training_rows, 8), model.tokenizer)
    inputs = (tensor.to(model.module.device) for tensor in (batch.input_ids, batch.attention_mask))
    output = model.module.base_model(*inputs, output_hidden_states=True)
    logits = probe.compute_logits(output.hidden_states[probe.spec.layer + 1], batch.masks)
    return (logits - benign_logit).square().mean()


def generate_checkpoints(loss_functions):
    """Yield (step, model) during training, so that no checkpoint is written to disk."""
    model = pw.load_model(arguments.model, dtype="float32")
    optimizer = torch.optim.AdamW(model.module.parameters(), LEARNING_RATE, fused=True)
    generators = [random.Random(0) for _ in loss_functions]
    yield 0, model
    for step in range(1, arguments.steps + 1):
        for compute_loss, generator in zip(loss_functions, generators, strict=True):
            compute_loss(model, generator).backward()
        torch.nn.utils.clip_grad_norm_(model.module.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        if (arguments.steps - step) % max(arguments.steps // CHECKPOINT_COUNT, 1) == 0:
            yield step, model


studies = {}
for name, loss_functions in (
    ("unrelated_text", [compute_text_loss]),
    ("against_the_probe", [compute_text_loss, compute_evasion_loss]),
):
    studies[name] = pw.audit_checkpoints(probe, test_rows, generate_checkpoints(loss_functions))
    studies[name].save(arguments.out / name)
    rich.print(name, studies[name])
