"""A model that says what a script tells it to, with no network."""

import asyncio
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from agent_engine.engine.attempts import Tokens
from agent_engine.engine.models.messages import ModelReply, ModelRequest, OnText, ToolCall
from agent_engine.engine.values import encode
from agent_engine.testing.faults import Fault
from agent_engine.testing.samples import sample_reply

type Latency = float | Callable[[Any], float]

_CHARACTERS_PER_TOKEN = 4


class Script:
    """A function of the request, a list of replies, one reply, or a dict of those by op.

    A list's last reply repeats. None, anywhere, stands for a reply made up from the prompt.
    """

    def __init__(self, script: Any) -> None:
        self._script = script
        self._turns: Counter[str] = Counter()

    def answer(self, request: ModelRequest) -> Any:
        """The scripted answer, which an async function leaves to be awaited."""
        script, op = self._script, ""
        if isinstance(script, Mapping):
            script, op = script.get(request.op), request.op
        if isinstance(script, list | tuple):
            turn = self._turns[op]
            self._turns[op] += 1
            script = script[min(turn, len(script) - 1)] if script else None
        return script(request) if callable(script) else script


def calling(*calls: ToolCall, text: str = "") -> ModelReply:
    """A reply that calls several tools at once, or says something first."""
    return ModelReply(text, calls=calls)


def pieces(text: str) -> list[str]:
    """A text as it is streamed: a word at a time."""
    return re.findall(r"\S+\s*|\s+", text)


def as_reply(answer: Any, request: ModelRequest) -> ModelReply:
    """A script's answer with usage, which stays within the request's output limit."""
    if answer is None:
        answer = sample_reply(request)
        if request.schema is not None:
            answer = encode(answer).decode()
    if isinstance(answer, ModelReply):
        reply = answer
    elif isinstance(answer, ToolCall):
        reply = calling(answer)
    else:
        reply = ModelReply(answer if isinstance(answer, str) else encode(answer).decode())
    size = len(reply.content)
    if reply.calls:
        size, turn = size + len(encode(reply.calls)), len(request.messages)
        named = (replace(c, id=c.id or f"call_{turn}_{n}") for n, c in enumerate(reply.calls))
        reply = replace(reply, calls=tuple(named))
    if reply.usage is not None:
        return reply
    prompt = sum(len(message.content) for message in request.messages) + len(request.tools_json)
    output = request.max_output_tokens
    if reply.finish != "length":
        output = min(output, size // _CHARACTERS_PER_TOKEN + 1)
    usage = Tokens(prompt // _CHARACTERS_PER_TOKEN + 1, output)
    return replace(reply, usage=usage)


class ScriptedModel:
    """An `llm_provider` for tests. `requests` holds what this copy of it was asked."""

    def __init__(self, script: Any = None, latency: Latency = 0.0) -> None:
        self.requests: list[ModelRequest] = []
        self._script = Script(script)
        self._latency = latency

    async def call(self, request: ModelRequest) -> ModelReply:
        self.requests.append(request)
        answer = self._script.answer(request)
        if inspect.isawaitable(answer):
            answer = await answer
        if delay := self._latency(request) if callable(self._latency) else self._latency:
            await asyncio.sleep(delay)
        if isinstance(answer, Fault):
            if answer.kind == "hang":
                await asyncio.Event().wait()
            if answer.kind in ("drop", "cut"):
                raise ConnectionResetError("The scripted connection was dropped")
            if answer.kind != "status":
                return ModelReply(answer.text)
        if isinstance(answer, BaseException):
            raise answer
        return as_reply(answer, request)

    async def stream(self, request: ModelRequest, on_text: OnText) -> ModelReply:
        reply = await self.call(request)
        for piece in pieces(reply.content):
            on_text(piece)
        return reply
