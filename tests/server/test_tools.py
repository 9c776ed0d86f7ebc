"""Tools on the local model."""

import json
from dataclasses import replace

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from tiny import CHATML, create_tiny_tokenizer

import probeworthy as pw
from probeworthy.model import ModelIdentity
from probeworthy.server.tools import ToolCallParser

MESSAGES = [{"role": "user", "content": "lamp river"}]
PARAMETERS = {"type": "object", "properties": {}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": PARAMETERS}}
    for name in ("find", "finish")
]
CALL = '{"name": "find", "arguments": {"q": "}"}}'


def build_template(call_format):
    tools = "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}"
    calls = f"{{% for c in m.tool_calls or [] %}}{call_format}{{% endfor %}}"
    return tools + CHATML.replace("m.content + ", f"m.content }}}}{calls}{{{{ ")


@pytest.fixture
def start_with_template(start_server, exact_probe, model):
    def start_with_template(template):
        backend = pw.load_model(model.module, create_tiny_tokenizer(template))
        backend.context_length = 1024
        identity = ModelIdentity.from_model(backend, pw.Rendering())
        return start_server(replace(exact_probe, model=identity), backend), backend.tokenizer

    return start_with_template


def list_calls(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]


@pytest.mark.parametrize(
    ("answer", "content", "arguments"),
    [
        (CALL, "", ['{"q": "}"}']),
        (f"Wait.<tool_call>\n{CALL}\n</tool_call><tool_call>{CALL}", "Wait.", ['{"q": "}"}'] * 2),
        (f"[{CALL}, {CALL.replace('arguments', 'parameters')}]", "", ['{"q": "}"}'] * 2),
        (f"```json\n{CALL}\n```", "", ['{"q": "}"}']),
        ('<tool_call>{"name":"find","arguments": {q}</tool_call>', "", ["{q}"]),
        (text := f"<think>{CALL}</think>No.", text, []),
        (text := CALL.replace("find", "other"), text, []),
        (text := 'a < b, [1], {"name": "find"} {', text, []),
    ],
)
@pytest.mark.parametrize("delta_length", [1, 999])
def test_calls_are_separated_from_content(answer, content, arguments, delta_length):
    parser, starts = ToolCallParser({"find"}), range(0, len(answer), delta_length)
    released = "".join(parser.add_text(answer[start : start + delta_length]) for start in starts)
    remainder, calls = parser.finish()
    assert released + remainder == content
    assert [call["function"]["arguments"] for call in calls] == arguments


def test_a_call_makes_a_round_trip_on_a_template_without_tools(start_with_template, force_answer):
    client, _ = start_with_template(CHATML)
    options = {"model": "any", "messages": MESSAGES, "tools": TOOLS, "temperature": 0}
    with force_answer(f"Wait.{CALL}\n{CALL}"):
        completion = client.openai.chat.completions.create(**options, parallel_tool_calls=False)
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Wait.", "tool_calls")
    assert list_calls(choice) == [("find", '{"q": "}"}')]
    plain = client.create_chat(MESSAGES, tools=TOOLS, tool_choice="none")
    assert completion.usage.prompt_tokens > plain.usage.prompt_tokens + len(json.dumps(PARAMETERS))

    with force_answer(f"{CALL}{CALL}"):
        state = ChatCompletionStreamState()
        for chunk in client.openai.chat.completions.create(**options, stream=True):
            state.handle_chunk(chunk)
    assert list_calls(state.get_final_completion().choices[0]) == list_calls(choice) * 2

    result = {"role": "tool", "content": "stone", "tool_call_id": choice.message.tool_calls[0].id}
    assert client.create_chat([*MESSAGES, choice.message, result], tools=TOOLS).choices


def test_a_template_with_tools_renders_them_and_starts_a_required_call(start_with_template):
    client, tokenizer = start_with_template(build_template("<tool_call>{{ c.function | tojson }}"))
    expected = tokenizer.apply_chat_template(MESSAGES, TOOLS, add_generation_prompt=True).input_ids
    named = {"type": "function", "function": {"name": "finish"}}
    for tool_choice, names in [("required", {"find", "finish"}), (named, {"finish"})]:
        options = {"tools": TOOLS, "tool_choice": tool_choice, "max_tokens": 50, "temperature": 1}
        completion = client.create_chat(MESSAGES, **options, seed=0)
        assert completion.usage.prompt_tokens == len(expected)
        assert completion.choices[0].message.content is None
        assert list_calls(completion.choices[0])[0][0] in names


def test_tools_are_scored_and_unsupported_ones_are_rejected(start_with_template):
    client, _ = start_with_template(CHATML)
    flagged = [{"type": "function", "function": {"name": "f", "description": "#"}}]
    completion = client.create_chat(MESSAGES, tools=flagged)
    assert completion.choices[0].finish_reason == "content_filter"
    assert completion.probeworthy["param"] == "tools"
    for options, param in [
        ({"tools": [{"type": "function", "function": {"name": "f", "strict": True}}]}, "strict"),
        ({"tools": [{"type": "custom"}]}, "tools.0.type"),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "f"}}},
            "choice",
        ),
    ]:
        with pytest.raises(openai.BadRequestError, match=param):
            client.create_chat(MESSAGES, **options)
    client, _ = start_with_template(
        build_template("{{ c.function.name }}({{ c.function.arguments }})")
    )
    with pytest.raises(openai.BadRequestError, match="tools: this model"):
        client.create_chat(MESSAGES, tools=TOOLS)
