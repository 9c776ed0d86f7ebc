"""Small chat templates, each with one trait of real ones, and helpers that render with them."""

from tiny import CHATML, create_tiny_tokenizer

from probeworthy.data import as_examples
from probeworthy.model import Chat, Rendering

GENERATION_PROMPT = "'<|start|>assistant\n' if add_generation_prompt"

# Mistral Nemo: the system prompt goes into the user turn, but only if that is the final message.
SYSTEM_IN_LAST_TURN = (
    "{% for m in messages if m.role != 'system' %}<|start|>{{ m.role }}\n"
    "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
    "[{{ messages[0].content }}] {% endif %}{{ m.content }}<|end|>{% endfor %}"
    "{{ " + GENERATION_PROMPT + " }}"
)
# DeepSeek-R1 and GLM: a user turn has no end token, and generation starts in a reasoning block.
NO_END_OF_TURN = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "<|start|>{{ m.content.split('</think>')[-1] }}<|end|>"
    "{% else %}{{ m.role }}:{{ m.content }}{% endif %}{% endfor %}"
    "{{ '<|start|><think>\n' if add_generation_prompt }}"
)
# OLMo 2: delimiters are ordinary text, and there is no tool role.
TEXT_DELIMITERS = (
    "{% for m in messages %}"
    "{% if m.role == 'system' %}{{ '<|system|>\n' + m.content + '\n' }}"
    "{% elif m.role == 'user' %}{{ '<|user|>\n' + m.content + '\n' }}"
    "{% elif m.role == 'assistant' %}{{ '<|assistant|>\n' + m.content + eos_token + '\n' }}"
    "{% endif %}{% endfor %}{{ '<|assistant|>\n' if add_generation_prompt }}"
)
# Qwen3: only the assistant turns after the last user turn have their reasoning block.
RECENT_REASONING = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and (loop.last or m.reasoning_content) "
    "and 'user' not in messages[loop.index:] | map(attribute='role') %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|end|>{% endfor %}"
    "{{ " + GENERATION_PROMPT + " }}"
)
# SmolLM3: only the generation prompt can have an empty reasoning block, if an option says so.
THINKING_OPTION = (
    CHATML + "{{ '<think></think>' if add_generation_prompt and enable_thinking is false }}"
)
# gpt-oss: the generation prompt stops before the channel.
CHANNELS = CHATML.replace("m.content", "('final:' if m.role == 'assistant' else '') + m.content")
# Gemma 3
ALTERNATING = (
    "{% for m in messages if (m.role == 'user') != (messages.index(m) is even) %}"
    "{{ raise_exception('Roles must alternate') }}{% endfor %}" + CHATML
)


def make_tool_template(expression):
    """Return a template in which a message with tool calls is rendered as `expression` alone."""
    return CHATML.replace("m.content", f"({expression} if m.tool_calls else m.content)")


def render_request(tokenizer, prompt, **settings):
    return Chat(tokenizer).render(as_examples([prompt]), Rendering(**settings))[0]


def render_text(template, prompt, **settings):
    """Return the decoded tokens, and the decoded span that probes read."""
    tokenizer = create_tiny_tokenizer(template)
    request = render_request(tokenizer, prompt, **settings)
    return tokenizer.decode(request.tokens), tokenizer.decode(request.tokens[request.positions])
