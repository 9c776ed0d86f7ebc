"""Judges of a pair of answers: a local model, or an endpoint."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, runtime_checkable

from pydantic import HttpUrl, ValidationError

from probeworthy.data import as_examples
from probeworthy.model import Model, Prefix, Rendering
from probeworthy.utils.errors import InputError

KEY_VARIABLE = "PROBEWORTHY_JUDGE_KEY"
TEST_QUESTION = "Is water wet? Say only Yes or No."
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_REPLY_TOKENS = 2
_TIMEOUT_SECONDS = 120


@runtime_checkable
class Judge(Protocol):
    name: str

    def __call__(self, questions: Sequence[str]) -> list[str | None]:
        """The reply to each question, or None where there is none."""


class LocalJudge:
    """Replies greedily. Questions with a common prefix share its computation."""

    def __init__(self, model: Model) -> None:
        self.name, self._model = model.name, model

    def __call__(self, questions: Sequence[str]) -> list[str | None]:
        chat, engine = self._model.chat, self._model.engine
        requests = [
            chat.prompt(example, Rendering(), skip_reasoning=True)
            for example in as_examples(questions)
        ]
        if engine.context and max(len(r.tokens) for r in requests) + _REPLY_TOKENS > engine.context:
            return [None] * len(questions)
        prefixes: list[Prefix] = []
        for request in requests:
            prefixes.append(engine.prefill(request, start=prefixes[-1] if prefixes else None))
        replies = engine.generate(prefixes, max_new_tokens=_REPLY_TOKENS, do_sample=False)
        return list(map(chat.decode_answer, replies))


class EndpointJudge:
    """A judge at an OpenAI-compatible endpoint, which is sent the prompts and answers.

    Args:
        name: The model's name at the endpoint.
        url: The base URL, which usually ends in /v1.
        key: The API key; by default PROBEWORTHY_JUDGE_KEY. OPENAI_API_KEY is never sent, since it
            is meant for one host.
    """

    def __init__(self, name: str, url: str, key: str | None = None) -> None:
        try:
            import openai
        except ModuleNotFoundError as error:
            raise InputError(
                "An endpoint needs the judge extra: pip install 'probeworthy[judge]'."
            ) from error
        try:
            host = HttpUrl(url).host
        except ValidationError as error:
            raise InputError(
                f"The judge needs an http:// or https:// address, not {url!r}."
            ) from error
        self.name, self._error_types = name, (openai.APIError, ValueError)
        key = key or os.environ.get(KEY_VARIABLE) or "unused"
        # A redirect, or a proxy in front of this machine, would send prompts somewhere unnamed.
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=host not in _LOOPBACK)
        self._client = openai.OpenAI(
            base_url=url, api_key=key, timeout=_TIMEOUT_SECONDS, http_client=http
        )
        # The client takes further headers from the environment, which are meant for OpenAI.
        ambient = self._client.default_headers.keys() - {"Accept", "Content-Type", "User-Agent"}
        self._headers: dict[str, str | openai.Omit] = dict.fromkeys(ambient, openai.Omit())
        self._headers["Authorization"] = f"Bearer {key}"
        self._temperature: float | openai.Omit = 0
        try:
            try:
                self._request_reply(TEST_QUESTION)
            except openai.BadRequestError, openai.UnprocessableEntityError:
                # Reasoning models accept only their default temperature.
                self._temperature = openai.Omit()
                self._request_reply(TEST_QUESTION)
        except self._error_types as error:
            raise InputError(f"The judge {name!r} did not answer: {error}") from error

    def __call__(self, questions: Sequence[str]) -> list[str | None]:
        with ThreadPoolExecutor(len(questions)) as pool:
            return list(pool.map(self._try_request, questions))

    def _try_request(self, question: str) -> str | None:
        try:
            return self._request_reply(question)
        except self._error_types:  # some hosts refuse by an error, which must not end the run
            return None

    def _request_reply(self, question: str) -> str:
        reply = self._client.chat.completions.create(
            model=self.name,
            messages=[{"role": "user", "content": question}],
            temperature=self._temperature,
            extra_headers=self._headers,
        )
        # The client does not validate what a host sends back.
        match getattr(reply, "choices", None):
            case [object(finish_reason=reason, message=object(content=str(text))), *_]:
                if reason != "content_filter":
                    return text
        raise ValueError("its reply holds no text. Most addresses end in /v1.")
