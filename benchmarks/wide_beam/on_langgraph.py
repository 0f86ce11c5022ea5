"""LangGraph, as it comes and tuned: one graph, with two ways of calling the model.

A branch writes and judges in one node. That halves LangGraph's tasks and checkpoint writes, at
the price of losing a paid draft in a crash, which this engine's arm does not.
"""

import asyncio
import gc
import json
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Annotated, Any, TypedDict

import httpx2
import openai
import uvloop
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.wide_beam.workload import BRANCH, MODEL, Job, Prompt, Search

type Ask = Callable[[Prompt, list[Any]], Awaitable[str]]
type Candidate = dict[str, Any]


def _collect(gathered: list[Candidate], more: list[Candidate] | None) -> list[Candidate]:
    return [] if more is None else gathered + more


class State(TypedDict):
    branches: int
    generations_left: int
    beam: list[Candidate]
    children: Annotated[list[Candidate], _collect]


def build_graph(ask: Ask, prompts: dict[str, Prompt]) -> Any:
    def fan_out(state: State) -> list[Send] | str:
        if not state["generations_left"]:
            return END
        parents = state["beam"] or [{}]
        return [Send("grow", parents[n % len(parents)]) for n in range(state["branches"])]

    async def grow(parent: Candidate) -> dict[str, Any]:
        write, judge = prompts["revise" if parent else "draft"], prompts["judge"]
        text = await ask(write, write.fill(parent.get("text", ""), parent.get("critique", "")))
        verdict = json.loads(await ask(judge, judge.fill(text)))
        return {"children": [{"text": text, **verdict}]}

    async def select(state: State) -> dict[str, Any]:
        ranked = sorted(state["beam"] + state["children"], key=lambda each: -each["score"])
        return {
            "beam": ranked[: state["branches"] // BRANCH],
            "children": None,
            "generations_left": state["generations_left"] - 1,
        }

    graph: Any = StateGraph(State)
    graph.add_node("grow", grow)
    graph.add_node("select", select)
    graph.add_conditional_edges(START, fan_out, ["grow", END])
    graph.add_edge("grow", "select")
    graph.add_conditional_edges("select", fan_out, ["grow", END])
    return graph


def _options(prompt: Prompt) -> dict[str, Any]:
    options: dict[str, Any] = {"max_tokens": prompt.max_tokens}
    if prompt.schema is not None:
        named = {"name": "reply", "schema": prompt.schema, "strict": True}
        options["response_format"] = {"type": "json_schema", "json_schema": named}
    return options


def _chat_openai() -> Ask:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, use_responses_api=False)

    async def ask(prompt: Prompt, messages: list[Any]) -> str:
        return (await model.ainvoke(messages, **_options(prompt))).text

    return ask


def _tuned_sdk(stack: AsyncExitStack) -> Ask:
    """aiohttp with no cap on connections, and `post`, which skips the SDK's typed layer."""
    limits = httpx2.Limits(max_connections=65_536, max_keepalive_connections=65_536)
    client = openai.AsyncOpenAI(
        http_client=openai.DefaultAioHttpClient(limits=limits), timeout=600, max_retries=0
    )
    stack.push_async_callback(client.close)

    async def ask(prompt: Prompt, messages: list[Any]) -> str:
        body = {"model": MODEL, "messages": messages, **_options(prompt)}
        response = await client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        return str(response.json()["choices"][0]["message"]["content"])

    return ask


@contextmanager
def start(job: Job) -> Iterator[Search]:
    tuned = job.contender == "langgraph-tuned"
    stack = AsyncExitStack()

    async def compile_graph() -> Any:
        checkpoints = AsyncSqliteSaver.from_conn_string(f"{job.folder}/checkpoints.sqlite")
        graph = build_graph(_tuned_sdk(stack) if tuned else _chat_openai(), job.prompts)
        return graph.compile(checkpointer=await stack.enter_async_context(checkpoints))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop if tuned else None) as runner:
        graph = runner.run(compile_graph())
        if tuned:
            gc.freeze()
            gc.set_threshold(500_000)

        def search(branches: int, generations: int) -> object:
            state = State(branches=branches, generations_left=generations, beam=[], children=[])
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            return runner.run(graph.ainvoke(state, config))

        try:
            yield search
        finally:
            runner.run(stack.aclose())
