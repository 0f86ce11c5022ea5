"""200 tool loops at once, here and on LangGraph with SQLite checkpoints.

    python -m benchmarks.agents_loops [--latency S] [--repeats N]

The model is simulated, behind real HTTP on loopback. Each loop is a run, or a thread, of its own:
five calls of one async tool and then an answer. Each contender has its own process, and is timed
after a few loops have warmed it up. A loop counts only if its answer is the right sum.
"""

import argparse
import asyncio
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from operator import add as joined
from typing import Annotated, Any, TypedDict

import uvloop

from agent_engine.testing import ModelServer, ServedRequest, ToolCall

MODEL = "gpt-6.2-sol"
TOOL_CALLS = 5
WARM_UP_LOOPS = 8
CONTENDERS = ("agent-engine", "agent-engine-inline", "langgraph", "langgraph-tuned")
type Loop = Callable[[str], Awaitable[str | None]]


async def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def script(request: ServedRequest) -> ToolCall | str:
    so_far = request.messages[-1].content
    if sum(message.role == "tool" for message in request.messages) == TOOL_CALLS:
        return so_far
    return ToolCall("add", {"a": int(so_far), "b": 1})


async def on_engine(stack: AsyncExitStack, folder: str, loops: int, inline: bool) -> Loop:
    from agent_engine import AgentEngine
    from agent_engine.agents import Agent, tool

    runtime: Any = "inline" if inline else "ray"
    engine = AgentEngine(data_dir=folder, model=f"openai:{MODEL}", runtime=runtime)
    await stack.enter_async_context(engine)
    agent = Agent(tools=[tool(add, read_only=True)], basic=False)

    async def loop(goal: str) -> str | None:
        return (await engine.arun_agent(agent, goal, concurrency=loops)).answer

    return loop


class Plain(TypedDict):
    messages: Annotated[list[Any], joined]


def usual_graph() -> Any:
    from langchain_openai import ChatOpenAI
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=MODEL, use_responses_api=False).bind_tools([add])

    async def ask(state: MessagesState) -> Any:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph: Any = StateGraph(MessagesState)
    graph.add_node("ask", ask).add_node("tools", ToolNode([add]))
    return graph.add_conditional_edges("ask", tools_condition)


def tuned_graph(stack: AsyncExitStack) -> Any:
    """Plain dicts, no checking of arguments, and the SDK's untyped `post` on aiohttp."""
    import httpx2
    import openai
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.graph import END, StateGraph

    limits = httpx2.Limits(max_connections=65_536, max_keepalive_connections=65_536)
    client = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient(limits=limits))
    stack.push_async_callback(client.close)
    offered = [convert_to_openai_tool(add)]

    async def ask(state: Plain) -> Plain:
        body = {"model": MODEL, "messages": state["messages"], "tools": offered}
        response = await client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        return {"messages": [response.json()["choices"][0]["message"]]}

    async def tools(state: Plain) -> Plain:
        (call,) = state["messages"][-1]["tool_calls"]
        result = await add(**json.loads(call["function"]["arguments"]))
        return {"messages": [{"role": "tool", "tool_call_id": call["id"], "content": str(result)}]}

    async def onward(state: Plain) -> str:
        return "tools" if state["messages"][-1].get("tool_calls") else END

    graph: Any = StateGraph(Plain)
    return graph.add_node("ask", ask).add_node("tools", tools).add_conditional_edges("ask", onward)


async def on_langgraph(stack: AsyncExitStack, folder: str, tuned: bool) -> Loop:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(f"{folder}/db"))
    graph = tuned_graph(stack) if tuned else usual_graph()
    graph = graph.set_entry_point("ask").add_edge("tools", "ask").compile(checkpointer=saver)
    if tuned:
        gc.freeze()
        gc.set_threshold(50_000)

    async def loop(goal: str) -> str | None:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        state = await graph.ainvoke({"messages": [{"role": "user", "content": goal}]}, config)
        last = state["messages"][-1]
        return str(last["content"] if tuned else last.content)

    return loop


async def seconds_for(contender: str, loops: int) -> float:
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if contender.startswith("langgraph"):
            loop = await on_langgraph(stack, folder, tuned=contender.endswith("tuned"))
        else:
            loop = await on_engine(stack, folder, loops, inline=contender.endswith("inline"))
        await asyncio.gather(*(loop("0") for _ in range(WARM_UP_LOOPS)))
        began = time.perf_counter()
        answers = await asyncio.gather(*(loop(str(n)) for n in range(loops)))
        seconds = time.perf_counter() - began
    if answers != [str(n + TOOL_CALLS) for n in range(loops)]:
        raise SystemExit(f"{contender} gave wrong answers.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--loops", type=int, default=200)
    parser.add_argument("--latency", type=float, default=0.05, help="of the model, in seconds")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--be", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be:
        run = asyncio.run if options.be == "langgraph" else uvloop.run
        return print(run(seconds_for(options.be, options.loops)))
    rates: dict[str, list[float]] = {name: [] for name in options.contenders}
    with ModelServer(script, options.latency, record=False) as server:
        for name in list(rates) * options.repeats:
            argv = [sys.executable, "-m", "benchmarks.agents_loops", f"--loops={options.loops}"]
            said = subprocess.check_output([*argv, "--be", name], env=os.environ | server.env)
            rates[name].append(options.loops / float(said))
    first = statistics.median(rates[options.contenders[0]])
    print(f"| Contender | Loops a second (range) | {options.contenders[0]} is |\n|---|---|---|")
    for name, found in rates.items():
        median = statistics.median(found)
        spread = f"{min(found):.1f} to {max(found):.1f}"
        print(f"| {name} | {median:.1f} ({spread}) | {first / median:.2f} times as fast |")


if __name__ == "__main__":
    main()
