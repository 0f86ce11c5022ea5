"""A tool that posts its arguments to one address. The operator chooses it; a model cannot."""

import asyncio
import hmac
import re
import time
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Any

from pydantic import Field

from agent_engine.engine.guardrails.redaction import Redactor
from agent_engine.engine.guardrails.shape import Setting
from agent_engine.engine.settings import environment
from agent_engine.engine.tools.errors import ToolError
from agent_engine.engine.tools.servers import filled
from agent_engine.engine.tools.tool import Tool, ToolContext
from agent_engine.engine.values import Json, decode, encode

_MOST_BYTES = 2_000_000
_KEY_HEADER = re.compile(r"auth|cookie|credential|key|pass|secret|sig|token", re.IGNORECASE)
_ANY_OBJECT = {"type": "object", "additionalProperties": True}


class HttpTool(Setting):
    """${NAME} in the URL, a header or the secret is read from the environment."""

    url: str = Field(pattern=r"^(https?://|\$\{)", repr=False)
    description: str = ""
    # The JSON Schema of the arguments, which are the request's body.
    parameters: dict[str, Any] = Field(default=_ANY_OBJECT)
    headers: dict[str, str] = Field(default={}, repr=False)
    # Signs each request as Standard Webhooks lays down.
    secret: str | None = Field(default=None, repr=False)
    timeout: float = Field(default=30, gt=0, le=3600)
    read_only: bool = False
    idempotent: bool = False

    def tool(self, name: str) -> Tool:
        async def post(_context: ToolContext, **arguments: Json) -> Json:
            # The same for every attempt at one op, so that a receiver can drop repeats.
            key = sha256(f"{_context.run_id}\n{_context.op_id}".encode()).hexdigest()[:32]
            return await self._post(f"msg_{key}", encode(arguments))

        return Tool.of(
            post,
            name=name,
            description=self.description or f"Sends its arguments to {name}.",
            schema=self.parameters,
            read_only=self.read_only,
            idempotent=self.idempotent,
            timeout_s=self.timeout + 5,
        )

    async def _post(self, message_id: str, body: bytes) -> Json:
        env = environment()
        try:
            url, secret = filled(self.url, env), filled(self.secret or "", env)
            own = {name: filled(value, env) for name, value in self.headers.items()}
            signed = _signature(secret, message_id, body) if secret else {}
        except ValueError as error:
            raise ToolError(f"This tool is not set up: {error}.") from None
        headers = {"Content-Type": "application/json", "webhook-id": message_id, **own, **signed}
        status, content = await _send(url, headers, body, self.timeout)
        # A hook's address is its password, and a server may echo what it was sent.
        path = "/" + url.partition("://")[2].partition("/")[2]
        hidden = [url, path, secret]
        # A header that is neither from the environment nor named like a key may be any word.
        hidden += [
            value.rpartition(" ")[2]
            for name, value in own.items()
            if value != self.headers[name] or _KEY_HEADER.search(name)
        ]
        text = Redactor(hidden).text(content.decode(errors="replace"))
        if status >= 300:
            # Dispatch may try again after any exception but a ToolError.
            kind = ConnectionError if status >= 500 or status in (408, 429) else ToolError
            raise kind(f"The server answered {status} ({' '.join(text[:300].split())}).")
        try:
            return decode(text)
        except ValueError, RecursionError:
            return text


async def _send(
    url: str, headers: dict[str, str], body: bytes, seconds: float
) -> tuple[int, bytearray]:
    """Redirects are not followed: they lead to an address that the operator did not choose."""
    import httpx2

    content = bytearray()
    try:
        async with (
            asyncio.timeout(seconds),
            httpx2.AsyncClient(timeout=None) as client,
            client.stream("POST", url, headers=headers, content=body) as response,
        ):
            async for piece in response.aiter_bytes():
                content += piece
                if len(content) > _MOST_BYTES:
                    raise ToolError(f"The answer is over the limit of {_MOST_BYTES:,} bytes.")
    except httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError:
        raise ToolError("This tool's url or one of its headers is malformed.") from None
    except (httpx2.HTTPError, TimeoutError) as error:
        raise ConnectionError(f"The server did not answer ({type(error).__name__}).") from None
    return response.status_code, content


def _signature(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    try:
        key = b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        raise ValueError("its secret is not Base64. Use `openssl rand -base64 32`") from None
    now = str(int(time.time()))
    digest = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {"webhook-timestamp": now, "webhook-signature": f"v1,{b64encode(digest).decode()}"}
