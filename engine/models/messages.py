"""The provider-neutral request and reply, and the interface of a user's own provider."""

from collections.abc import Callable
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from agent_engine.engine.attempts import Tokens
from agent_engine.engine.values import Json, decode, encode

# Introduces the schema to a model whose server takes none.
SCHEMA_INSTRUCTION = "Reply with JSON only, following this JSON Schema:\n"

# Room for what a chat template adds to a prompt, and to each of its messages.
_TEMPLATE_TOKENS = 256
_ROLE_TOKENS = 16
# Room for a vendor's own instructions on using tools, and for its framing of each call.
_TOOL_USE_TOKENS = 1024
_CALL_TOKENS = 64

type OnText = Callable[[str], object]


class ToolOffer(Struct):
    """A tool as a model is told of it."""

    name: str
    description: str
    schema: Json


class ToolCall(Struct, omit_defaults=True):
    name: str
    # An object, or the model's raw text if that is not JSON.
    arguments: Json = msgspec.field(default_factory=dict)
    id: str = ""
    # What the vendor wants sent back with the call, such as a signature.
    extra: Json = None

    @property
    def arguments_text(self) -> str:
        """Servers refuse a conversation that holds a call whose arguments are not an object."""
        return encode(self.arguments).decode() if isinstance(self.arguments, dict) else "{}"


class Message(Struct, omit_defaults=True, gc=False):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    # The prompt up to here is the same for many calls, so the provider should cache it.
    cache: bool = False
    calls: tuple[ToolCall, ...] = ()
    # The reasoning behind `calls`, which the vendor wants sent back untouched.
    reasoning: Json = None
    # Of a tool's result: the call that it answers, and whether that failed.
    call_id: str = ""
    is_error: bool = False


class ModelRequest(Struct, omit_defaults=True):
    messages: list[Message]
    max_output_tokens: int
    # The op that this call serves, such as "draft" or "judge".
    op: str = ""
    # The JSON Schema of the reply, or None for plain text.
    schema: Json = None
    # Sampling parameters that the user asked for.
    params: dict[str, Json] = {}
    # Adaptations learned from this model's earlier rejections.
    quirks: tuple[str, ...] = ()
    # A list of ToolOffer as one JSON text, which is stored and translated once for all turns.
    tools_json: str = ""
    # False asks for text, while the tools stay described for the sake of earlier calls.
    may_call: bool = True
    # Someone may be listening, so the call is made in the process that started the run.
    stream: bool = False

    @property
    def tools(self) -> list[ToolOffer]:
        return offers(self.tools_json)

    @property
    def text(self) -> str:
        """The whole prompt as one string."""
        return "\n\n".join(message.content for message in self.messages)


class ModelReply(Struct):
    content: str
    usage: Tokens | None = None
    finish: Literal["stop", "length", "refusal"] = "stop"
    calls: tuple[ToolCall, ...] = ()
    reasoning: Json = None


class LlmProvider(Protocol):
    """Anything that answers a request can be the engine's model.

    One that can stream also has `stream(request, on_text)`, which returns the same as `call`.
    """

    async def call(self, request: ModelRequest) -> ModelReply: ...


def offers(tools_json: str) -> list[ToolOffer]:
    return msgspec.json.decode(tools_json or "[]", type=list[ToolOffer])


def parsed_arguments(text: str) -> Json:
    try:
        return decode(text) if text.strip() else {}
    except ValueError, RecursionError:
        return text


def input_token_bound(request: ModelRequest) -> int:
    """The most input tokens that the request can be billed: a token is at least one byte."""
    total = _TEMPLATE_TOKENS
    for message in request.messages:
        text = message.content
        size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
        total += size + _ROLE_TOKENS
        if message.calls:
            # Each call is framed again around its result, id included.
            total += 2 * len(encode(message.calls)) + _CALL_TOKENS * len(message.calls)
            total += len(encode(message.reasoning)) if message.reasoning else 0
    if request.tools_json:
        total += 2 * len(request.tools_json.encode()) + _TOOL_USE_TOKENS
    if request.schema is not None:
        # Vendors print the schema again with spaces, under instructions of their own.
        total += 2 * len(encode(request.schema)) + _TEMPLATE_TOKENS
    return total
