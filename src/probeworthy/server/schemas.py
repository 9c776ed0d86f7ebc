"""Request bodies. A field that cannot be honoured is rejected by name, never ignored."""

import codecs
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from probeworthy.server.errors import ApiError, create_unsupported_error

MAX_INPUTS = 2048
MAX_TURNS = 8192
MAX_EXPLAIN_CHARACTERS = 20_000
MAX_JSON_VALUES = 100_000
# Dividing logits by a lower temperature can overflow, and selects the most likely token anyway.
_MIN_TEMPERATURE = 1e-4

# Listing every error of a large body would block the event loop, and take gigabytes.
type Turns = Annotated[
    list[dict[str, Any]], Field(fail_fast=True, min_length=1, max_length=MAX_TURNS)
]


def parse_json(body: bytes) -> dict[str, Any]:
    """Return the JSON object in `body`, which may start with a byte order mark."""
    # Count commas and containers outside strings first: building the values would take seconds.
    syntax = b"".join(body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    if syntax.count(b",") + syntax.count(b"}") + syntax.count(b"]") > MAX_JSON_VALUES:
        message = f"The body holds more than {MAX_JSON_VALUES:,} JSON values, which is the limit."
        raise ApiError(413, "body_too_large", message)
    try:
        fields = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "invalid_request", f"Invalid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ApiError(400, "invalid_request", "The body must be a JSON object.")
    return fields


class Body(BaseModel):
    """A JSON object in which null means absent."""

    model_config = ConfigDict(extra="forbid", strict=True)
    ignored_fields: ClassVar[set[str]] = set()
    """Fields that do not affect the result."""
    neutral_values: ClassVar[dict[str, list[Any]]] = {}
    """Unsupported fields, with the values at which they have no effect."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Return the validated body, or raise an `ApiError` that names the first invalid field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            detail = error.errors(include_input=False)[0]
        param = ".".join(map(str, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            raise create_unsupported_error(param)
        reason = detail["msg"].removeprefix("Value error, ")
        raise ApiError(400, "invalid_request", f"{param or 'The body'}: {reason}.", param or None)

    @model_validator(mode="before")
    @classmethod
    def _drop_neutral_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {
            name: value
            for name, value in fields.items()
            if name not in cls.ignored_fields
            and value not in [None, *cls.neutral_values.get(name, [])]
        }


def _to_conversations(value: Any) -> Any:
    """A string, a list of content parts or a list of turns is one input; another list is many."""
    if not isinstance(value, list):
        value = [value]
    elif value and all(isinstance(item, dict) for item in value):
        return [value if "role" in value[0] else [{"role": "user", "content": value}]]
    if sum(len(item) for item in value if isinstance(item, list)) > MAX_TURNS:
        raise ValueError(f"a request holds at most {MAX_TURNS} turns")
    return [
        [{"role": "user", "content": item}] if isinstance(item, str) else item for item in value
    ]


class ModerationBody(Body):
    ignored_fields = {"model", "user"}

    input: Annotated[
        list[Turns],
        Field(fail_fast=True, min_length=1, max_length=MAX_INPUTS),
        BeforeValidator(_to_conversations),
    ]


class StreamOptions(Body):
    neutral_values = {"include_obfuscation": [False]}

    include_usage: bool = False


class StreamingBody(Body):
    """The fields that every chat needs, whether it is answered here or upstream."""

    messages: Turns
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()


class Function(Body):
    neutral_values = {"strict": [False]}

    name: str = Field(pattern=r"^[\w.-]{1,128}$")
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class Tool(Body):
    ignored_fields = {"cache_control"}

    type: Literal["function"]
    function: Function


def _read_tool_choice(choice: Any) -> Any:
    """Return the object that names a function as a list of that name."""
    match choice:
        case {"type": "function", "function": {"name": str(name)}}:
            return [name]
        case "auto" | "none" | "required":
            return choice
    raise ValueError('give "auto", "none", "required" or a function by name')


class ChatBody(StreamingBody):
    ignored_fields = {"model", "user", "metadata", "safety_identifier", "prompt_cache_key"}
    neutral_values = {
        "n": [1],
        "logprobs": [False],
        "top_logprobs": [0],
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
        "service_tier": ["auto", "default"],
        "store": [False],
    }

    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=1000)]],
        Field(max_length=16),
        BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
    ] = []
    frequency_penalty: float = Field(0, ge=-2, le=2)
    presence_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[
        Annotated[int, Field(strict=False, ge=0)], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, max_length=1024)
    tools: list[Tool] = Field([], fail_fast=True, max_length=128)
    tool_choice: Annotated[str | list[str], BeforeValidator(_read_tool_choice)] = "auto"
    parallel_tool_calls: bool = True

    @model_validator(mode="after")
    def _check_token_limits(self) -> Self:
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens disagree; give one")
        return self

    @model_validator(mode="after")
    def _check_tool_choice(self) -> Self:
        if self.tool_choice not in ("auto", "none") and not self.required_tool_names:
            message = "tool_choice: the function to call is not in tools."
            raise ApiError(400, "invalid_request", message, "tool_choice")
        return self

    @property
    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """The tools that the model is shown, as chat templates take them."""
        return [] if self.tool_choice == "none" else [tool.model_dump() for tool in self.tools]

    @property
    def required_tool_names(self) -> list[str]:
        """The functions of which the answer must call one."""
        names = (tool.function.name for tool in self.tools)
        return [name for name in names if self.tool_choice in ("required", [name])]

    @property
    def sampling_options(self) -> dict[str, Any]:
        """Options for `Backend.generate`. OpenAI's API has no top-k, and no beam search."""
        adjustments = {"frequency_penalty", "presence_penalty", "logit_bias"}
        options = self.model_dump(include=adjustments, exclude_defaults=True)
        if self.temperature < _MIN_TEMPERATURE:
            return {"do_sample": False, "num_beams": 1, **options}
        options |= self.model_dump(include={"temperature", "top_p", "seed"}, exclude_none=True)
        return {"do_sample": True, "num_beams": 1, "top_k": 0, **options}


class UpstreamStreamOptions(StreamOptions):
    model_config = ConfigDict(extra="ignore")


class UpstreamChatBody(StreamingBody):
    """A chat whose other fields the upstream server validates."""

    model_config = ConfigDict(extra="ignore")

    stream_options: UpstreamStreamOptions = UpstreamStreamOptions()


class ExplainBody(Body):
    text: str = Field(max_length=MAX_EXPLAIN_CHARACTERS)
    seed: int = 0
