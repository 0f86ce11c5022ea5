"""The messages protocol, through the anthropic SDK."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

import anthropic
import msgspec
from anthropic._models import FinalRequestOptions
from msgspec import Raw, Struct

from agent_engine.engine.attempts import Tokens
from agent_engine.engine.models.connection import Connection, Events
from agent_engine.engine.models.endpoints import Endpoint
from agent_engine.engine.models.failures import ReplyError
from agent_engine.engine.models.messages import (
    Message,
    ModelReply,
    ModelRequest,
    OnText,
    ToolCall,
    offers,
    parsed_arguments,
)
from agent_engine.engine.models.quirks import SCHEMA_IN_PROMPT, accepted_params
from agent_engine.engine.models.schemas import object_schemas, with_schema_in_prompt
from agent_engine.engine.values import Json, decode, encode

_MAX_CACHE_MARKERS = 4
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")


class _Block(Struct, gc=False):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Json = None
    thinking: str = ""
    signature: str = ""
    data: str = ""


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Message(Struct, gc=False):
    content: list[_Block] | None
    stop_reason: str | None = None
    usage: _Usage | None = None


_decode_message = msgspec.json.Decoder(_Message, strict=False).decode


class _Events(Events):
    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: dict[str, Json] = {}

    def take(self, event: bytes) -> None:
        try:
            self._take(decode(event))
        except AttributeError, LookupError, TypeError, ValueError:
            self.fault = event[:300].decode(errors="replace")

    def reply(self) -> ModelReply:
        for (index, field), pieces in self._pieces.items():
            if field == "partial_json":
                self._blocks[index]["input"] = parsed_arguments("".join(pieces))
            else:
                self._blocks[index][field] = "".join(pieces)
        content = list(self._blocks.values())
        message = {"content": content, "stop_reason": self.finish, "usage": self._usage}
        return _whole_reply(encode(message))

    def _take(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                # Its output count is a placeholder, which would pass for the whole bill.
                self._usage = (event["message"].get("usage") or {}) | {"output_tokens": None}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for field in ("text", "partial_json", "thinking", "signature"):
                    if piece := event["delta"].get(field):
                        self._pieces[event["index"], field].append(piece)
                        if field == "text":
                            self.on_text(piece)
            case "message_delta":
                self.finish = event["delta"].get("stop_reason") or self.finish
                # Each count is a total so far, so the last one stands.
                usage = event.get("usage") or {}
                self._usage |= {name: count for name, count in usage.items() if count}
            case "error":
                self.fault = str(event["error"])


class AnthropicMessages(Connection):
    events: type[Events] | None = _Events

    def __init__(self, endpoint: Endpoint, direct: bool = True) -> None:
        super().__init__(endpoint, "/v1/messages", direct)
        # `client.post` would build these anew for each call, at a fifth of the call's CPU.
        self._options = FinalRequestOptions.construct(
            method="post",
            url=self.url,
            headers={} if endpoint.api_key else {"Authorization": anthropic.omit},
            idempotency_key="",
        )

    def options(self, body: bytes) -> FinalRequestOptions:
        return self._options.model_copy(update={"content": body})

    def new_client(self) -> Any:
        return self.build(anthropic.AsyncAnthropic, api_key=self.endpoint.api_key or "unused")

    def build(self, kind: Any, **credentials: Any) -> Any:
        client = kind(
            base_url=self.endpoint.address,
            max_retries=0,
            timeout=None,
            open_telemetry=False,
            http_client=self.http,
            **credentials,
        )
        # The SDK has no switch against reading these from ANTHROPIC_CUSTOM_HEADERS.
        client._custom_headers = {}
        return client

    def read(self, content: bytes) -> ModelReply:
        return _whole_reply(content)

    def body(self, request: ModelRequest, stream: bool = False) -> bytes:
        body = accepted_params(request)
        messages = request.messages
        if request.schema is not None:
            native = SCHEMA_IN_PROMPT not in request.quirks and _format(encode(request.schema))
            if native:
                body["output_config"] = {**body.get("output_config", {}), "format": native}
            else:
                messages = with_schema_in_prompt(messages, request.schema)
        # The API rejects a blank text block.
        messages = [
            each
            for each in messages
            if (each.content and not each.content.isspace()) or each.calls or each.call_id
        ]
        marked = [index for index, each in enumerate(messages) if each.cache]
        if request.tools_json:
            body["tools"] = _tools(request.tools_json)
            if not request.may_call:
                body["tool_choice"] = {"type": "none"}
            # The next turn of a tool loop repeats all of this one.
            marked.append(len(messages) - 1)
        if stream:
            body["stream"] = True
        marked = marked[-_MAX_CACHE_MARKERS:]
        system: list[Json] = []
        turns: list[Json] = []
        for index, message in enumerate(messages):
            role = "user" if message.call_id else message.role
            blocks: list[Json] = [{"type": "text", "text": message.content}]
            if message.calls or message.call_id:
                blocks = _tool_blocks(message)
            if index in marked:
                blocks[-1]["cache_control"] = {"type": "ephemeral"}
            if role == "system":
                system += blocks
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
        if system:
            body["system"] = system
        body.update(model=self.endpoint.name, messages=turns, max_tokens=request.max_output_tokens)
        return encode(body)


def _tool_blocks(message: Message) -> list[Json]:
    if message.call_id:
        result = {"type": "tool_result", "tool_use_id": _NOT_IN_AN_ID.sub("_", message.call_id)}
        return [result | {"content": message.content, "is_error": message.is_error}]
    # A text is another protocol's reasoning.
    blocks = list(message.reasoning) if isinstance(message.reasoning, list) else []
    if message.content.strip():
        blocks.append({"type": "text", "text": message.content})
    return blocks + [
        {"type": "tool_use", "id": _NOT_IN_AN_ID.sub("_", call.id)}
        | {"name": call.name, "input": Raw(call.arguments_text)}
        for call in message.calls
    ]


@lru_cache(maxsize=64)
def _tools(tools_json: str) -> Raw:
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for tool in offers(tools_json)
    ]
    return Raw(encode(tools))


@lru_cache(maxsize=256)
def _format(encoded: bytes) -> Raw | None:
    """The schema as the API takes it, or None if the API cannot express it."""
    schema = decode(encoded)
    # The SDK closes every object, which would leave a free-form one only {}.
    if not all(part.get("properties") for part in object_schemas(schema)):
        return None
    try:
        return Raw(encode({"type": "json_schema", "schema": anthropic.transform_schema(schema)}))
    except AssertionError, TypeError, ValueError:
        return None


def _whole_reply(content: bytes) -> ModelReply:
    try:
        message = _decode_message(content)
    except ValueError:
        raise ReplyError(content) from None
    tokens = _tokens(message.usage)
    text = "".join(block.text for block in message.content or () if block.type == "text")
    match message.stop_reason:
        case "max_tokens" | "model_context_window_exceeded" | "pause_turn":
            return ModelReply(text, tokens, "length")
        case "refusal":
            return ModelReply(text, tokens, "refusal")
        case "schema_enforcement_failed":
            return ModelReply("", tokens)
    blocks = message.content or ()
    if not (uses := [block for block in blocks if block.type == "tool_use"]):
        return ModelReply(text, tokens)
    calls = tuple(ToolCall(use.name, use.input or {}, use.id) for use in uses)
    reasoning = [_thought(block) for block in blocks if block.type.endswith("thinking")]
    return ModelReply(text, tokens, calls=calls, reasoning=reasoning or None)


def _thought(block: _Block) -> Json:
    if block.type == "redacted_thinking":
        return {"type": block.type, "data": block.data}
    return {"type": block.type, "thinking": block.thinking, "signature": block.signature}


def _tokens(usage: _Usage | None) -> Tokens | None:
    if usage is None or usage.input_tokens is None or usage.output_tokens is None:
        return None
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    total = usage.input_tokens + read + written
    if not total or min(usage.input_tokens, usage.output_tokens, read, written) < 0:
        return None
    return Tokens(total, usage.output_tokens, read, written)
