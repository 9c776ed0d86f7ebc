import copy
import random
from dataclasses import replace

import chat_templates as templates
import pytest
from tiny import CHATML, create_tiny_tokenizer

from probeworthy.data import as_examples
from probeworthy.model import Chat, Fork, Rendering
from probeworthy.model.chat.plaintext import PlainTokenizer
from probeworthy.model.chat.template import Template

WORDS = ["ferry", " late", "?", " 1234567", "\n", "  ", " 東京", "<|im_end|>", "<|user|>", "😀"]
NUMBERED = CHATML.replace("'<|end|>", "(loop.index | string) + '<|end|>")
KEYWORD_SWITCH = "{{ 'Quick. ' if '/fast' in messages[-1].content }}" + CHATML


def create_conversation(round_count):
    generator, messages = random.Random(0), [{"role": "system", "content": "Be brief."}]

    def append_message(role, **fields):
        content = "".join(generator.choices(WORDS, k=generator.randrange(12))).rstrip()
        messages.append({"role": role, "content": content, **fields})

    for index in range(round_count):
        append_message("user")
        if index % 3 == 1:
            calls = [{"name": "search", "arguments": {"page": index}}]
            append_message("assistant", tool_calls=calls, reasoning_content="Hm.")
            append_message("tool")
        append_message("assistant")
    (example,) = as_examples([messages])
    indices = [index for index, item in enumerate(messages) if item["role"] in ("user", "tool")]
    example.messages[indices[len(indices) // 2]]["content"] += " /fast \n"
    return example, indices


@pytest.fixture(scope="module")
def subword_chat(smol):
    tokenizer = copy.deepcopy(smol.tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|start|>", "<|end|>"]})
    tokenizer.chat_template = templates.TEXT_DELIMITERS
    return tokenizer, Chat(tokenizer)


@pytest.mark.parametrize("fork", [None, Fork("assistant", "Why?"), Fork("user", "Why?")])
@pytest.mark.parametrize(
    "template",
    [
        CHATML,
        None,
        NUMBERED,
        KEYWORD_SWITCH,
        templates.TEXT_DELIMITERS,
        templates.NO_END_OF_TURN,
        templates.RECENT_REASONING,
        templates.SYSTEM_IN_LAST_TURN,
    ],
    ids=range(8),
)
def test_prefixes_equal_separate_renderings(subword_chat, template, fork):
    tokenizer, chat = subword_chat
    tokenizer.chat_template = template
    (example, indices), rendering = create_conversation(14), Rendering(fork=fork)
    indices.reverse()
    prefixes = [replace(example, messages=example.messages[: index + 1]) for index in indices]
    actual = chat.render_prefixes(example, indices, rendering)
    for request, expected in zip(actual, chat.render(prefixes, rendering), strict=True):
        assert request.tokens.tolist() == expected.tokens.tolist()
        assert request.positions.tolist() == expected.positions.tolist()


@pytest.mark.parametrize("template", [CHATML, templates.TEXT_DELIMITERS, None], ids=range(3))
def test_work_is_linear_in_turn_count(monkeypatch, template):
    apply, encode, work = Template.apply, PlainTokenizer.encode, {}

    def count_messages(self, messages, **options):
        work["messages"] += len(messages)
        return apply(self, messages, **options)

    def count_characters(self, texts):
        work["characters"] += sum(map(len, texts))
        return encode(self, texts)

    monkeypatch.setattr(Template, "apply", count_messages)
    monkeypatch.setattr(PlainTokenizer, "encode", count_characters)
    totals = []
    for round_count in (30, 300):
        work.update(messages=0, characters=0)
        rendering = Rendering(fork=Fork("assistant", "Why?"))
        Chat(create_tiny_tokenizer(template)).render_prefixes(
            *create_conversation(round_count), rendering
        )
        totals.append(dict(work))
    assert all(totals[1][key] < 20 * totals[0][key] for key in work), totals
