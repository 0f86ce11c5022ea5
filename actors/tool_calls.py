"""A call of one of our tools that another program's model chose and approved, so it is no run."""

import asyncio
import uuid
from typing import TYPE_CHECKING

import msgspec

from agent_engine.engine.session import OpContext
from agent_engine.engine.tools.arguments import checked
from agent_engine.engine.tools.errors import ToolError
from agent_engine.engine.tools.spec import ToolSpec
from agent_engine.engine.values import Json

if TYPE_CHECKING:
    from agent_engine.actors.agents import Agents

_USUAL_TIMEOUT_S = 120


async def list_tools(engine: Agents, toolset: str) -> list[ToolSpec]:
    listed = _output(await engine._list_tools([toolset], OpContext("", "", {})))
    return msgspec.json.decode(listed, type=list[ToolSpec])


async def call_tool(engine: Agents, spec: ToolSpec, arguments: Json) -> Json:
    asked = {"toolset": spec.toolset, "name": spec.name, "arguments": checked(spec, arguments)}
    try:
        async with asyncio.timeout(seconds := spec.timeout_s or _USUAL_TIMEOUT_S):
            return _output(await engine._call_tool(asked, OpContext("", uuid.uuid4().hex, {})))
    except TimeoutError:
        raise ToolError(f'"{spec.name}" timed out (its limit is {seconds:g} s).') from None


def _output(answer: Json) -> Json:
    if "error" in answer:
        raise ToolError(answer["error"])
    return answer["output"]
