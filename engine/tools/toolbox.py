"""The ops that list and call tools. They run in the process that started the run.

An op only names a toolset, so nothing in an input or a reply can choose what is executed.
Whatever leaves here, result or error, has had the credentials taken out.
"""

import asyncio
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from agent_engine.engine.dispatch.worker import in_thread
from agent_engine.engine.errors import NotFoundError, OpError, UsageError
from agent_engine.engine.guardrails.redaction import Redactor, holds_key
from agent_engine.engine.session import OpContext
from agent_engine.engine.settings import TOKEN_VARIABLE, environment
from agent_engine.engine.tools.errors import (
    AgentError,
    GuardrailError,
    IntegrationError,
    ToolError,
    ToolNotFoundError,
)
from agent_engine.engine.tools.servers import Connection, McpServer
from agent_engine.engine.tools.spec import BASIC, SCRATCH, ToolSpec
from agent_engine.engine.tools.tool import Tool, ToolContext
from agent_engine.engine.tools.toolset import Toolset, operators_toolsets
from agent_engine.engine.values import Json, awaited, decode, encode
from agent_engine.engine.wiring.problems import suggest

MAX_RESULT_BYTES = 20_000_000

_encode = msgspec.json.Encoder(enc_hook=partial(to_jsonable_python, fallback=str)).encode


@dataclass(frozen=True)
class Loan:
    toolset: Toolset
    # Where its async functions run, as they may use that loop's connections and locks.
    loop: asyncio.AbstractEventLoop | None = None


class Toolbox:
    def __init__(self, data_dir: Path, model_keys: Iterable[str]) -> None:
        # By run id, or None for every run, and then by name.
        self.loans: dict[str | None, dict[str, Loan]] = {None: {BASIC: Loan(Toolset())}}
        tokens = (v for name, v in self._environment.items() if name.startswith(TOKEN_VARIABLE))
        self.redactor = Redactor.of_model_keys(model_keys)
        self.redactor.add(tokens)
        self._data_dir = data_dir
        self._connections: dict[str, Connection] = {}

    def lend(
        self,
        run_id: str | None,
        toolsets: Mapping[str, Toolset],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        for name, toolset in toolsets.items():
            self.loans.setdefault(run_id, {})[name] = self._guarded(Loan(toolset, loop))

    def find(self, name: str, run_id: str | None = None, granted: Json = None) -> Loan:
        if loan := self.loans.get(run_id, {}).get(name) or self.loans[None].get(name):
            return loan
        if name in (granted or ()):
            if granted[name] is None:
                raise OpError(
                    "no_caller",
                    "This run's tools were given in Python. Go on from there with `resume_agent`. "
                    "If they are a machine's, run the machine again with the same run id.",
                )
            return self._guarded(Loan(_granted_toolset(encode(granted[name]))))
        file = self._data_dir / "tools.json"
        listed = _listed(file, file.stat().st_mtime_ns) if file.is_file() else {}
        if name not in listed:
            mend = suggest(name, listed, "Name it in tools.json, or use `register_toolset`.")
            raise NotFoundError(f'There is no toolset "{name}". {mend}')
        return self._guarded(Loan(listed[name]))

    async def list(self, names: Json, context: OpContext) -> Json:
        """The specs as one JSON text, which the store holds once for all runs."""
        specs: dict[str, ToolSpec] = {}
        try:
            for name in names:
                tools = await self._tools(self._loan(name, context).toolset)
                specs |= {key: replace(one.spec, toolset=name) for key, one in tools.items()}
        except IntegrationError as error:
            return self._failure(error)
        return {"output": self.redactor.text(encode([*specs.values()]).decode())}

    async def call(self, input: Json, context: OpContext) -> Json:
        own = ToolContext(context.run_id, context.op_id, input.get("feedback"), input.get("files"))
        loan = None if "scratch" in input else self._loan(input["toolset"], context)
        personal = input.get("personal", False)
        try:
            value = await (self._run(loan, input, own) if loan else _in_a_copy(input, context))
            if len(encoded := _encoded(value)) > MAX_RESULT_BYTES:
                raise ToolError(f"The result is over the limit of {MAX_RESULT_BYTES:,} bytes.")
            output = decode(encoded)
            if input.get("block_leaks") and holds_key(output):
                raise GuardrailError("The result holds what looks like a key, so it is withheld.")
        except AgentError as error:
            return self._failure(error, personal)
        except asyncio.CancelledError:
            own.cancelled.set()
            raise
        except (Exception, SystemExit) as error:
            problem = self.redactor.text(str(error), keys=True, personal=personal)
            failure = OpError(type(error).__name__, problem)
        else:
            return {"output": self.redactor.value(output, personal=personal)}
        # Out here, so that no log can reach the original through the new exception.
        raise failure

    async def close(self) -> None:
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.close() for connection in connections.values()))

    @cached_property
    def _environment(self) -> Mapping[str, str]:
        return environment()

    def _loan(self, name: str, context: OpContext) -> Loan:
        try:
            return self.find(name, context.run_id, context.config)
        except UsageError as error:
            # The run is suspended, and goes on once this is mended.
            raise OpError("no_caller", str(error)) from None

    def _guarded(self, loan: Loan) -> Loan:
        self.redactor.add(loan.toolset.secrets)
        for server in loan.toolset.servers:
            self.redactor.add(server.secrets(self._environment))
        return loan

    async def _tools(self, toolset: Toolset) -> dict[str, Tool]:
        tools = toolset.own_tools(self._data_dir)
        if not toolset.servers:
            return tools
        served = await asyncio.gather(*(self._connection(one).tools() for one in toolset.servers))
        return {one.spec.name: one for some in served for one in some} | tools

    def _connection(self, server: McpServer) -> Connection:
        if (key := server.model_dump_json()) not in self._connections:
            self._connections[key] = Connection(server, self._environment)
        return self._connections[key]

    async def _run(self, loan: Loan, input: Json, context: ToolContext) -> Any:
        toolset, name = loan.toolset, input["name"]
        if "helper" in input and name in toolset.helpers:
            call = partial(toolset.helpers[name], input["helper"])
        elif "helper" not in input and (found := (await self._tools(toolset)).get(name)):
            call = partial(found.function, **found.keywords(input["arguments"], context))
        else:
            raise ToolNotFoundError(f'"{name}" is no longer among this agent\'s functions.')
        value = call() if inspect.iscoroutinefunction(call) else await in_thread(call)
        # A server's client and a command's pipes belong to this loop instead.
        loop = loan.loop if "helper" in input or name in toolset.names else None
        if loop is None or loop.is_closed() or not inspect.isawaitable(value):
            return await awaited(value)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(awaited(value), loop))

    def _failure(self, error: AgentError, personal: bool = False) -> Json:
        message = self.redactor.text(str(error), keys=True, personal=personal)
        return {"error": message, "code": error.code}


def _encoded(result: object) -> bytes:
    """What JSON cannot hold goes as text. After an error, the model would repeat the call."""
    try:
        return _encode(result)
    except TypeError, RecursionError, UnicodeEncodeError:
        return encode(repr(result))


async def _in_a_copy(input: Json, context: OpContext) -> Json:
    """bash for a beam's branch, whose files are in the request."""
    from agent_engine.engine.tools.shell import run_command

    if SCRATCH not in context.config:
        raise ToolNotFoundError("This run was not given bash.")
    return await run_command(**input["arguments"], files=input["scratch"])


@lru_cache(maxsize=64)
def _granted_toolset(stored: bytes) -> Toolset:
    return Toolset(**decode(stored))


@lru_cache(maxsize=8)
def _listed(file: Path, modified: int) -> dict[str, Toolset]:
    return operators_toolsets(file)
