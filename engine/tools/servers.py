"""The tools of MCP servers, over stdio or HTTP, through the official SDK."""

import asyncio
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from typing import IO, TYPE_CHECKING, Any, Self

from pydantic import AliasChoices, Field, model_validator

from agent_engine.engine.guardrails.shape import Setting
from agent_engine.engine.tools.errors import IntegrationError, ToolError
from agent_engine.engine.tools.spec import ToolSpec
from agent_engine.engine.tools.tool import Tool
from agent_engine.engine.values import Json

if TYPE_CHECKING:
    from mcp import Client

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|cred|cookie", re.IGNORECASE)
_MOST_TOOLS = 10_000


class McpServer(Setting):
    """A `command` to start, or a `url`. ${NAME} in any value is read from the environment."""

    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    command: str | None = None
    args: list[str] = Field(default=[])
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None
    url: str | None = Field(default=None, validation_alias=AliasChoices("url", "server_url"))
    headers: dict[str, str] = Field(default={}, repr=False)
    # Seconds for starting, and for each call.
    timeout: float = Field(default=60, gt=0)
    # Patterns of TOOL or SERVER:TOOL. Deny wins.
    allow: list[str] = Field(default=["*"])
    deny: list[str] = Field(default=[])

    @model_validator(mode="after")
    def _is_somewhere(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        return self

    def secrets(self, environment: Mapping[str, str]) -> set[str]:
        found = set()
        for name, value in (self.env | self.headers).items():
            if _SECRET_NAME.search(name):
                # Without the "Bearer".
                found.add(filled(value, environment, strict=False).rpartition(" ")[2])
        names = filter(_SECRET_NAME.search, _VARIABLE.findall(self.model_dump_json()))
        return found | {environment[name] for name in names if name in environment}


class Connection:
    """One server, started when first needed and again if it has gone."""

    def __init__(self, server: McpServer, environment: Mapping[str, str]) -> None:
        self._server, self._fill = server, partial(filled, environment=environment)
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[tuple[Client, list[Tool]]]

    async def tools(self) -> list[Tool]:
        return (await self._open())[1]

    async def close(self) -> None:
        if (holder := self._holder) is not None:
            self._holder = None
            holder.cancel()
            await asyncio.wait([holder])

    def _open(self) -> asyncio.Future[tuple[Client, list[Tool]]]:
        if self._holder is None or self._holder.done():
            self._opened = asyncio.Future()
            self._holder = asyncio.create_task(self._hold(self._opened))
        return asyncio.shield(self._opened)

    async def _hold(self, opened: asyncio.Future[tuple[Client, list[Tool]]]) -> None:
        """The SDK's client must be left by the task that entered it."""
        server = self._server
        # What a server prints may hold its keys, so it does not go to our own stderr.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with asyncio.timeout(server.timeout) as limit, AsyncExitStack() as stack:
                    client = await _connect(server, self._fill, stack, log)
                    opened.set_result((client, await self._list(client)))
                    limit.reschedule(None)
                    await asyncio.Future()
            except Exception as error:
                log.seek(0)
                said = log.read().strip().rpartition("\n")[2]
                message = f'MCP server "{server.name}" cannot be used: {_cause(error)}. {said}'
                if not opened.done():
                    opened.set_exception(IntegrationError(message.strip()))
            finally:
                opened.cancel()

    async def _list(self, client: Client) -> list[Tool]:
        server, page = self._server, await client.list_tools()
        listed = list(page.tools)
        while page.next_cursor and len(listed) < _MOST_TOOLS:
            page = await client.list_tools(cursor=page.next_cursor)
            listed += page.tools
        tools = []
        for one in listed:
            hints = one.annotations
            spec = ToolSpec(
                _offered_name(f"{server.name}_{one.name}"),
                one.description or "",
                {"type": "object", "properties": {}} | one.input_schema,
                aliases=(one.name,),
                read_only=bool(hints and hints.read_only_hint),
                idempotent=bool(hints and hints.idempotent_hint),
                timeout_s=server.timeout,
                origin=f"{server.name}:{one.name}",
            )
            bare = ToolSpec(one.name, "", None, origin=spec.origin)
            if bare.is_among(server.allow) and not bare.is_among(server.deny):
                tools.append(Tool(spec, partial(self._call, one.name)))
        return tools

    async def _call(self, name: str, /, **arguments: Json) -> Json:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        client, holder = (await self._open())[0], self._holder
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                raise ToolError(error.message) from None
            if holder is self._holder:
                await self.close()
            raise ConnectionError(f'MCP server "{self._server.name}": {_cause(error)}') from None
        text = "\n".join(map(_shown, result.content))
        if result.is_error:
            raise ToolError(text or "The tool failed.")
        return text or result.structured_content


async def _connect(
    server: McpServer, fill: Callable[[str], str], stack: AsyncExitStack, log: IO[str]
) -> Client:
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    transport: Any
    if server.url:
        headers = {name: fill(value) for name, value in server.headers.items()}
        http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
        transport = streamable_http_client(fill(server.url), http_client=http)
    else:
        # The SDK adds only PATH, HOME and the like to this environment.
        parameters = StdioServerParameters(
            command=fill(server.command or ""),
            args=list(map(fill, server.args)),
            env={name: fill(value) for name, value in server.env.items()},
            cwd=server.cwd and fill(server.cwd),
        )
        transport = stdio_client(parameters, errlog=log)  # type: ignore[arg-type]
    return await stack.enter_async_context(Client(transport))


def filled(text: str, environment: Mapping[str, str], strict: bool = True) -> str:
    def value(found: re.Match[str]) -> str:
        if strict and found[1] not in environment:
            raise ValueError(f"{found[1]} is not set")
        return environment.get(found[1], "")

    return _VARIABLE.sub(value, text)


def _offered_name(name: str) -> str:
    """Vendors take 64 letters, digits, _ and -. The digest keeps mended names apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    return safe if safe == name else f"{safe[:57]}_{sha256(name.encode()).hexdigest()[:6]}"


def _shown(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type} {getattr(block, 'uri', 'not shown')}]" if text is None else str(text)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time" if type(error) is TimeoutError else str(error) or repr(error)
