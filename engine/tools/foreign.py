"""Other frameworks' tools, chains, graphs and agents, as our tools or as our model.

No framework is imported: an object is known by the package that its class comes from.
"""

import asyncio
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, Final

from agent_engine.engine.errors import UsageError
from agent_engine.engine.models.messages import ModelRequest
from agent_engine.engine.models.schemas import with_schema_in_prompt
from agent_engine.engine.tools.tool import Tool
from agent_engine.engine.values import Json, awaited, encode

# From an object and what it is given to its answer, or to an awaitable of it.
type _Ask = Callable[[Any, str], Any]
type _Use = Callable[[Any, dict[str, Json]], Any]


async def _langchain(runnable: Any, text: str) -> Any:
    is_graph = "messages" in getattr(runnable, "channels", ())
    result = await runnable.ainvoke({"messages": [("user", text)]} if is_graph else text)
    result = result["messages"][-1] if is_graph else result
    return str(result.text) if hasattr(result, "content") else result


async def _openai_agents(agent: Any, text: str) -> Any:
    return (await import_module("agents").Runner.run(agent, text)).final_output


async def _llama_index(one: Any, text: str) -> Any:
    return str(await (one.aquery(text) if hasattr(one, "aquery") else one.run(text)))


def _crewai(one: Any, text: str) -> Any:
    # A crew keeps the state of a kickoff, and its tasks take the text as {input}.
    return (one.copy().kickoff({"input": text}) if hasattr(one, "tasks") else one.kickoff(text)).raw


def _haystack(one: Any, text: str) -> Any:
    result = one.run(messages=[import_module("haystack.dataclasses").ChatMessage.from_user(text)])
    return (result.get("replies") or result["messages"])[-1].text


async def _agno(agent: Any, text: str) -> Any:
    result = await agent.arun(text)
    # It reports a failure as if that were the answer.
    if result.status == "ERROR":
        raise RuntimeError(result.content)
    return result.content


async def _autogen(agent: Any, text: str) -> Any:
    # Or each call would see, and pay for, all the earlier ones.
    before = await agent.save_state()
    try:
        return (await agent.run(task=text)).messages[-1].to_text()
    finally:
        await agent.load_state(before)


async def _semantic_kernel(agent: Any, text: str) -> Any:
    return str(await agent.get_response(messages=text))


_AGENTS: Final[dict[str, _Ask]] = {
    "langchain_core": _langchain,
    "agents": _openai_agents,
    "llama_index": _llama_index,
    "crewai": _crewai,
    "smolagents": lambda agent, text: agent.run(text),
    "haystack": _haystack,
    "agno": _agno,
    "autogen_agentchat": _autogen,
    "semantic_kernel": _semantic_kernel,
}
# These keep a call's state on the agent itself.
_ONE_AT_A_TIME: Final = ("crewai", "smolagents", "autogen_agentchat")


async def _use_openai_agents(tool: Any, arguments: dict[str, Json]) -> Any:
    text = encode(arguments).decode()
    context = import_module("agents.tool_context").ToolContext(
        None, tool_name=tool.name, tool_call_id="agent-engine", tool_arguments=text
    )
    return await tool.on_invoke_tool(context, text)


async def _use_llama_index(tool: Any, arguments: dict[str, Json]) -> Any:
    return (await tool.acall(**arguments)).content


async def _use_autogen(tool: Any, arguments: dict[str, Json]) -> Any:
    return await tool.run_json(arguments, import_module("autogen_core").CancellationToken())


def _smolagents_schema(tool: Any) -> Json:
    properties = {
        name: {key: value for key, value in part.items() if key != "nullable" and value != "any"}
        for name, part in tool.inputs.items()
    }
    required = [name for name, part in tool.inputs.items() if not part.get("nullable")]
    return {"properties": properties, "required": required}


def _agno_schema(tool: Any) -> Json:
    tool.process_entrypoint()
    return tool.parameters


def _langchain_schema(tool: Any) -> Json:
    schema = tool.tool_call_schema
    return schema if isinstance(schema, dict) else schema.model_json_schema()


# An attribute that only its tools have, how to read a tool's schema, and how to call it.
_TOOLS: Final[dict[str, tuple[str, Callable[[Any], Json], _Use]]] = {
    "langchain_core": ("args_schema", _langchain_schema, lambda t, a: t.ainvoke(a)),
    "agents": ("on_invoke_tool", lambda t: t.params_json_schema, _use_openai_agents),
    "llama_index": ("acall", lambda t: t.metadata.get_parameters_dict(), _use_llama_index),
    "crewai": ("args_schema", lambda t: t.args_schema.model_json_schema(), lambda t, a: t.run(**a)),
    "smolagents": ("forward", _smolagents_schema, lambda t, a: t(**a)),
    "haystack": ("tool_spec", lambda t: t.parameters, lambda t, a: t.invoke(**a)),
    "agno": ("entrypoint", _agno_schema, lambda t, a: t.entrypoint(**a)),
    "autogen_core": ("run_json", lambda t: t.schema["parameters"], _use_autogen),
}


class ForeignModel:
    """An `llm_provider` made of an agent, chain or graph, or of a function from text to text.

    Its own model calls cannot be seen from here, so only a cap on calls or seconds holds it.
    """

    # It stays with the objects that it refers to.
    placement = "caller"

    def __init__(self, agent: Any) -> None:
        package = _package(agent, _AGENTS)
        if package is None and not callable(agent):
            raise UsageError(
                f"{type(agent).__name__} is not an agent of a known framework. Pass a function "
                "that takes a text, calls it, and returns its answer."
            )
        self._agent = agent
        self._ask: _Ask = _AGENTS[package] if package else lambda function, text: function(text)
        self._turn = asyncio.Semaphore(1 if package in _ONE_AT_A_TIME else 32)

    async def ask(self, text: str) -> Any:
        # Shielded, as a thread goes on after a timeout and must keep its turn until it is done.
        await self._turn.acquire()
        task = asyncio.create_task(self._answer(text))
        task.add_done_callback(self._finished)
        return await asyncio.shield(task)

    async def call(self, request: ModelRequest) -> Any:
        if request.tools_json:
            raise UsageError("A foreign agent cannot call our tools. Make it one of them instead.")
        messages = request.messages
        if request.schema is not None:
            messages = with_schema_in_prompt(messages, request.schema)
        answer = await self.ask("\n\n".join(message.content for message in messages))
        return answer if isinstance(answer, str | dict | list | None) else _as_text(answer)

    async def _answer(self, text: str) -> Any:
        answer = await awaited(await asyncio.to_thread(self._ask, self._agent, text))
        # Some frameworks answer with a subclass of str, which cannot be journalled.
        return str.__str__(answer) if isinstance(answer, str) else answer

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._turn.release()
        if not task.cancelled():
            task.exception()


def foreign_tool(foreign: Any, **settings: Any) -> Tool:
    """A tool keeps its name, description and schema. An agent, chain or graph takes a `task`."""
    package = _package(foreign, _TOOLS)
    if package is not None and hasattr(foreign, _TOOLS[package][0]):
        _, schema_of, use = _TOOLS[package]
        schema = schema_of(foreign)
        about = foreign.metadata if package == "llama_index" else foreign
        name = "_".join(about.name.split())
        own = {"name": name, "description": about.description, "schema": schema}
        return Tool.of(lambda **arguments: use(foreign, arguments), **own | settings)
    if hasattr(foreign, "__kernel_function__") and inspect.isroutine(foreign):
        own = {"name": vars(foreign)["__kernel_function_name__"]}
        own["description"] = vars(foreign)["__kernel_function_description__"]
        return Tool.of(foreign, **own | settings)
    if not {"name", "description"} <= settings.keys():
        raise UsageError("Give an agent, chain or graph a `name` and a `description` as a tool.")
    model = ForeignModel(foreign)

    async def ask(task: str) -> Any:
        return await model.ask(task)

    return Tool.of(ask, **settings)


def _package(foreign: Any, known: dict[str, Any]) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(foreign).__mro__)
    return next((package for package in packages if package in known), None)


def _as_text(answer: Any) -> str:
    return str(answer.model_dump_json() if hasattr(answer, "model_dump_json") else answer)
