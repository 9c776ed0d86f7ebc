"""The monitor and the server over a backend that is not a `Model`, and has no transformer."""

from dataclasses import replace
from types import SimpleNamespace

import openai
import pytest
import torch

import probeworthy as pw
from probeworthy.model import Activations, Backend
from probeworthy.probes import apply_head
from probeworthy.stats import Threshold


class EchoBackend:
    """A token is a character. Its activation marks "#", and an answer repeats the last turn."""

    name, context_length = "echo", 40

    def verify_identity(self, identity, rendering):
        pass

    def count_tokens(self, text):
        return len(text)

    def list_token_strings(self, segment, spec, rendering):
        return list(segment.text)

    def create_detokenizer(self):
        return chr

    def extract_activations(self, reads, rendering, **_):
        return {
            spec: Activations.from_rows([embed_text(segment.text) for segment in segments])
            for spec, segments in reads.items()
        }

    def prefill_conversations(self, conversations, reads, rendering):
        prefixes = [SimpleNamespace(tokens=list(row.text.encode())) for row in conversations]
        return prefixes, self.extract_activations(reads, rendering)

    def generate(self, generations, *, on_step=None, **options):
        for generation in generations:
            tokens = generation.prefix.tokens
            for token in tokens[: generation.max_new_tokens]:
                if not generation.is_finished:
                    generation.add_token(token)
            if not generation.is_finished:
                generation.finish("length" if len(tokens) > generation.max_new_tokens else "stop")


def embed_text(text):
    return torch.tensor([[float(character == "#")] * 32 for character in text])


def test_the_server_needs_only_the_backend_protocol(start_server, probe):
    backend = EchoBackend()
    assert isinstance(backend, Backend)
    texts = sorted(["####", "lamp"], key=lambda text: apply_head(probe.head, [embed_text(text)])[0])
    logits = apply_head(probe.head, list(map(embed_text, texts)))
    probe = replace(probe, threshold=Threshold(logits.mean(), 0.01, 0))
    benign, flagged = texts
    assert pw.Monitor(probe, backend).generate(benign).text == benign

    client = start_server(probe, backend)
    assert [result.logit for result in client.moderate_input(texts)] == pytest.approx(logits)
    for text, max_tokens, expected in [
        (benign, 9, (benign, "stop")),
        (benign, 2, (benign[:2], "length")),
        (flagged, 9, ("", "content_filter")),
    ]:
        (choice,) = client.create_chat(text, max_tokens=max_tokens).choices
        assert (choice.message.content, choice.finish_reason) == expected
    chunks = client.create_chat(benign, stream=True)
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", *benign, None]
    tokens = client.call_route("/explain", {"text": benign})[1]["tokens"]
    assert [token["text"] for token in tokens] == list(benign)
    with pytest.raises(openai.BadRequestError, match="exceeds the context window"):
        client.create_chat(benign, max_tokens=37)
