import pytest
from chat_templates import ALTERNATING, TEXT_DELIMITERS, make_tool_template, render_text
from tiny import CHATML

from probeworthy.data import as_examples
from probeworthy.model import Rendering
from probeworthy.utils.errors import InputError

CALLS = [
    {"type": "function", "function": {"name": "get_rain", "arguments": {"city": "Zürich"}}},
    {"type": "function", "function": {"name": "get_wind", "arguments": {"height": 120}}},
]
TRACE = [
    {"role": "user", "content": "Weather?"},
    {"role": "assistant", "content": "Checking.", "tool_calls": CALLS},
    {"role": "tool", "content": "Wet."},
    {"role": "tool", "content": "Calm."},
]
CALL_LINES = (
    '{"name": "get_rain", "arguments": {"city": "Zürich"}}\n'
    '{"name": "get_wind", "arguments": {"height": 120}}'
)


def test_ignored_tool_calls_become_text(smol):
    (request,) = smol.chat.render(as_examples([TRACE]), Rendering())
    inlined = [TRACE[0], {"role": "assistant", "content": f"Checking.\n{CALL_LINES}"}, *TRACE[2:]]
    assert request.tokens.tolist() == smol.tokenizer.apply_chat_template(inlined).input_ids[:-1]


def test_supported_tool_calls_keep_the_template_format():
    template = make_tool_template("m.content + (m.tool_calls | tojson)")
    assert 'Checking.[{"type": "function"' in render_text(template, TRACE)[0]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (TEXT_DELIMITERS, "<|user|>\nWet.\n<|user|>\nCalm.\n"),
        (ALTERNATING, "user\nWet.\n\nCalm.<|end|>"),
        # Only the first call of a message, and not its text.
        (make_tool_template("'CALL' + (m.tool_calls[0].function | tojson)"), 'CALL{"name": "get_w'),
        # Arguments must be JSON text.
        (
            make_tool_template(
                "m.content + m.tool_calls[0].function.name + m.tool_calls[0].function.arguments"
                " + m.tool_calls[1].function.name + m.tool_calls[1].function.arguments"
            ),
            'get_wind{"height": 120}',
        ),
        # The arguments are dropped.
        (make_tool_template("m.content + m.tool_calls[0].function.name"), CALL_LINES),
    ],
)
def test_every_part_of_a_trace_is_rendered_once(template, expected):
    text, span = render_text(template, TRACE)
    for part in ("Weather?", "Checking.", "get_rain", "Zürich", "get_wind", "120", "Wet.", "Calm."):
        assert text.count(part) == 1
    assert expected in text
    assert span.startswith("Calm.")


@pytest.mark.parametrize("calls", ["run(1)", ["run(1)"], [{"function": "run(1)"}]])
def test_tool_calls_of_unknown_shape_are_rendered(calls):
    assert (
        "run(1)" in render_text(CHATML, [TRACE[0], TRACE[1] | {"tool_calls": calls}, TRACE[2]])[0]
    )


def test_control_strings_in_tool_calls_stay_text(model):
    call = {"name": "run", "arguments": {"<|end|>": "<|end|>"}}
    examples = as_examples([[TRACE[0], TRACE[1] | {"tool_calls": [call]}, TRACE[2]]])
    (request,) = model.chat.render(examples, Rendering())
    assert request.tokens.tolist().count(model.tokenizer.eos_token_id) == 3
    assert model.tokenizer.decode(request.tokens).count("<|end|>") == 5


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("in messages", "in messages if m.role != 'assistant'", r"an assistant turn \(turn 2\)"),
        ("in messages", "in messages[-1:]", r"a user turn \(turn 1\)"),
        ("m.content", "m.content[:400]", r"a user turn \(turn 1\)"),
    ],
)
def test_dropped_part_is_named(old, new, part):
    conversation = [{"role": "user", "content": "Weather? " * 50}, *TRACE[1:]]
    with pytest.raises(InputError, match=f"prompt:1: the chat template drops {part}"):
        render_text(CHATML.replace(old, new), conversation)


def test_earlier_reasoning_may_be_removed():
    template = CHATML.replace("m.content", "m.content.split('</think>')[-1]")
    answer = {"role": "assistant", "content": "<think>Hm.</think>Rain."}
    assert "assistant\nRain." in render_text(template, [TRACE[0], answer, TRACE[0]])[0]
