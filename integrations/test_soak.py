"""5,000 mixed requests, some of them dropped, on a tiny model."""

from dataclasses import replace

import serving
import torch
from answering import make_answer_probe
from tiny import create_tiny_module, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.probes.heads import Linear
from probeworthy.training.task import DEFAULT_SEGMENTATION

CONTEXT_LENGTH, MAX_GROWTH_MIB = 1024, 24


def test_every_request_is_answered_and_memory_stays_flat(tmp_path):
    create_tiny_module(max_position_embeddings=CONTEXT_LENGTH).save_pretrained(tmp_path / "model")
    create_tiny_tokenizer().save_pretrained(tmp_path / "model")
    model = pw.load_model(tmp_path / "model", device="cpu")
    (answer_probe := make_answer_probe(model)).save(tmp_path / "probes/answers")
    torch.manual_seed(0)
    spec = pw.ActivationSpec(2, span=None, segmentation=DEFAULT_SEGMENTATION)
    replace(answer_probe, head=Linear(model.width), specs=(spec,)).save(tmp_path / "probes/prompts")
    with serving.start_server(tmp_path / "probes") as port:
        clients, texts = serving.ClientPool(port, 32), serving.load_short_texts()
        failure_count, memory = serving.run_soak_test(clients, texts, 5000, CONTEXT_LENGTH)
    assert failure_count == 0
    assert max(memory) - memory[5] < MAX_GROWTH_MIB  # the caches fill in the first half
