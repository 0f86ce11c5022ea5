"""The engine as another framework's tool, and another framework's objects as ours."""

import inspect
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from agent_engine.actors.tool_calls import call_tool, list_tools
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.results import RunResult
from agent_engine.engine.tools.foreign import ForeignModel, foreign_tool
from agent_engine.engine.tools.spec import ToolSpec
from agent_engine.engine.values import Json, encode

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine
    from agent_engine.engine.tools.toolset import Toolset

__all__ = ["ForeignModel", "as_async_function", "as_function", "foreign_tool", "tool_functions"]


_DESCRIPTION = "Searches for the best answer to a hard goal, by drafting, judging and revising."
_GOAL = {"goal": "What is wanted, with all its context."}
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_TYPES |= {"array": list, "object": dict}


def as_function(
    engine: Any, name: str = "solve", description: str = _DESCRIPTION, **options: Any
) -> Callable[[str], str]:
    """`engine` is an AgentEngine or a RemoteEngine. Each call is a run with these options."""

    def solve(goal: str) -> str:
        return _answer(engine.run(goal, **options))

    return _described(solve, name, description, _GOAL)


def as_async_function(
    engine: Any, name: str = "solve", description: str = _DESCRIPTION, **options: Any
) -> Callable[[str], Awaitable[str]]:
    async def solve(goal: str) -> str:
        return _answer(await engine.arun(goal, **options))

    return _described(solve, name, description, _GOAL)


def tool_functions(engine: AgentEngine, toolset: Toolset) -> dict[str, Callable[..., str]]:
    """A toolset's tools as typed functions, by name. A call is no run: its framework approves."""
    if toolset.servers:
        raise UsageError("A toolset with MCP servers cannot be bridged. Connect to them directly.")
    engine.register_toolset(key := f"@{uuid.uuid4().hex}", toolset)
    specs = engine._bridge.start(list_tools(engine, key))[0].result()
    return {spec.name: _tool_function(engine, spec) for spec in specs}


def _tool_function(engine: AgentEngine, spec: ToolSpec) -> Callable[..., str]:
    parts, required = spec.schema["properties"], spec.schema.get("required", ())
    if not parts and spec.schema.get("additionalProperties"):
        raise UsageError(f'Tool "{spec.name}" has no named arguments. Give it `parameters`.')
    names = sorted(parts, key=lambda name: name not in required)
    try:
        parameters = [_parameter(name, parts[name], name in required) for name in names]
    except ValueError as error:
        raise UsageError(f'Tool "{spec.name}" cannot be a Python function: {error}.') from None
    signature = inspect.Signature(parameters, return_annotation=str)

    def call(*args: Any, **kwargs: Any) -> str:
        arguments = dict(signature.bind(*args, **kwargs).arguments)
        output = engine._bridge.start(call_tool(engine, spec, arguments))[0].result()
        return output if isinstance(output, str) else encode(output).decode()

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {one.name: one.annotation for one in parameters} | {"return": str}
    notes = {name: parts[name].get("description", name) for name in names}
    return _described(call, spec.name, spec.description, notes)


def _parameter(name: str, schema: Json, required: bool) -> inspect.Parameter:
    kind: Any = _TYPES.get(str(schema.get("type")), Any)
    default = inspect.Parameter.empty if required else schema.get("default")
    annotation = kind | None if default is None else kind
    return inspect.Parameter(
        name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
    )


def _described[F: Callable[..., Any]](
    function: F, name: str, description: str, notes: Mapping[str, str]
) -> F:
    """Frameworks make a tool's schema from these, and some insist on the Args section."""
    function.__name__ = function.__qualname__ = name
    arguments = "".join(f"    {argument}: {note}\n" for argument, note in notes.items())
    function.__doc__ = f"{description}\n\nArgs:\n{arguments}"
    return function


def _answer(result: RunResult) -> str:
    if result.status != "completed":
        raise EngineError(f'Run "{result.run_id}" is {result.status}. {result.error or ""}'.strip())
    return encode(result.output).decode() if result.answer is None else result.answer
