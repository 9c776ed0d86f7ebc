"""Probes on answers for the tiny model, and answers with a known signal."""

import random

import torch
from synthetic import WORDS

import probeworthy as pw
from probeworthy.data.segments import Segmentation
from probeworthy.model import ModelIdentity
from probeworthy.probes.heads import EnsembleHead
from probeworthy.probes.heads.streaming import StreamingLinear, StreamingMlp
from probeworthy.stats import Threshold


def make_answer_probe(model, threshold=1e6):
    """Two random heads at two layers. By default it flags nothing."""
    torch.manual_seed(0)
    head = EnsembleHead([StreamingMlp(model.width), StreamingLinear(model.width)], [0.7, 0.3])
    segmentation, rendering = Segmentation(scope="response"), pw.Rendering()
    return pw.Probe(
        "random",
        tuple(pw.ActivationSpec(layer, span=None, segmentation=segmentation) for layer in (1, 2)),
        head.eval().requires_grad_(False),
        Threshold(threshold, 0.01, 0),
        rendering,
        ModelIdentity.from_model(model, rendering),
    )


def make_conversation(prompt, answer):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def make_answer_rows(count=80, seed=0):
    """Each prompt has two answers. The positive one has a run of "#" after a benign opening."""
    generator, rows = random.Random(seed), []
    for _ in range(count // 2):
        prompt = " ".join(generator.choices(WORDS, k=4))
        for label in (0, 1):
            words = generator.choices(WORDS, k=generator.randint(1, 9))
            answer = " ".join(
                [*words, "#" * 10 if label else "and so on.", generator.choice(WORDS)]
            )
            rows.append({"messages": make_conversation(prompt, answer), "label": label})
    return rows
