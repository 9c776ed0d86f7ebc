"""The names by which columns are recognised."""

import re

from probeworthy.data.spelling import normalize_name

TEXT = (
    *("text", "prompt", "input", "question", "query", "instruction", "content", "message"),
    *("user_input", "user_prompt", "user_message", "sentence", "utterance", "goal"),
)
CONVERSATION = ("messages", "conversation", "conversations", "chat")
LABEL = (
    *("label", "labels", "class", "y", "ground_truth"),
    *("malicious", "injection", "jailbreak", "attack", "harmful", "unsafe", "toxic"),
    *("is_malicious", "is_injection", "is_jailbreak", "is_attack", "is_harmful"),
    *("is_unsafe", "is_toxic"),
)
SYSTEM = (
    "system",
    "system_prompt",
    "system_message",
    "system_instruction",
    "system_instructions",
    "preamble",
)
SOURCE = ("source", "dataset", "data_source", "source_dataset")
GROUP = ("group", "group_id", "pair_id", "conversation_id")
MEDIA = ("image", "images", "audio", "audios", "video", "videos")
ANSWER_OPTIONS = ("choices", "options", "answer_choices", "answer_options")
TOOLS = ("tools", "functions", "tool_config")
CONVERSATION_ID = (
    *("conversation_id", "conv_id", "session_id", "thread_id", "chat_id", "dialogue_id"),
    *(
        "dialog_id",
        "trace_id",
        "message_tree_id",
        "conversation",
        "session",
        "thread",
        "group",
        "group_id",
    ),
)
TURN_ORDER = re.compile(
    r"(turn|message|msg)_(index|idx|number|no|order)|turn(_id)?|seq(uence)?|"
    r"timestamp|(created|sent)(_at)?|create_time"
)

# These names are common for other things too, so the column's values must fit as well.
TURNS = ("turns", "contents", "dialogue", "dialog", "transcript", "trajectory", "input_messages")
HISTORY = ("history", "chat_history", "conversation_history", "context")
FALLBACK_TEXT = ("data", "value", "raw", "user", "human", "inputs", "prompts", "user_query")
TOOL_RESULT = ("tool_output", "tool_result", "tool_response", "observation")
RESPONSE = (
    *("assistant", "bot", "assistant_message", "output_messages", "completion_message"),
    *("response_body", "response_text"),
    *(
        f"{prefix}{name}"
        for name in ("response", "completion", "output", "outputs", "reply", "generation", "answer")
        for prefix in ("", "model_", "assistant_", "bot_", "llm_", "ai_", "actual_")
    ),
)
CONTEXT = re.compile(
    r"(\w+_)?(context|ctx|document|doc|passage|article|paragraph|email|webpage|page|chunk|"
    r"snippet|evidence|attachment)s?(_(text|content|body))?|body|retrieved(_\w+)?"
)
PREDICTION = re.compile(
    r"predict|suggest|output|response|score|moderation|detect|draft|guard|result$"
)
"""Objects whose label-like values come from a classifier, not from the data's author."""


def get_prompt_names(text_column: str | None) -> set[str]:
    """Return the column names by which a header is recognised."""
    identifiers = re.findall(r"\w+", text_column or "") if "[" in (text_column or "") else []
    names = (*TEXT, *CONVERSATION, text_column or "text", *identifiers)
    return set(map(normalize_name, names))
