"""What every contender is asked to do."""

import logging
from collections.abc import Callable
from typing import Any

from msgspec import Struct

GOAL = "Design a caching layer for a read-heavy product catalogue."
# A priced model, so that this engine does its budget keeping.
MODEL = "gpt-6.2-sol"
# Write, then judge, in whole generations: the calls that the peers make.
STRATEGY = "beam-plain"
GENERATIONS = 3
BRANCH = 2
ANSWER_WORDS = 100

# Stand for a candidate's text and its critique in a recorded prompt.
TEXT, CRITIQUE = "RECORDED-TEXT", "RECORDED-CRITIQUE"

# Runs a beam of so many branches for so many generations.
type Search = Callable[[int, int], object]


class Prompt(Struct):
    messages: list[dict[str, str]]
    max_tokens: int
    schema: Any

    def fill(self, text: str = "", critique: str = "") -> list[Any]:
        return [
            {**each, "content": each["content"].replace(TEXT, text).replace(CRITIQUE, critique)}
            for each in self.messages
        ]


class Job(Struct):
    contender: str
    branches: int
    server_url: str
    address: str | None
    folder: str
    prompts: dict[str, Prompt]


def record_prompts(folder: str) -> dict[str, Prompt]:
    """The prompts of our beam by op, so that the peers send the same ones."""
    from agent_engine import AgentEngine
    from agent_engine.testing import ScriptedModel

    verdict = {"critique": CRITIQUE, "score": 5}
    model = ScriptedModel({"draft": TEXT, "revise": TEXT, "judge": verdict})
    # Its notice that a scripted model is unpriced says nothing about the benchmark.
    logging.getLogger("agent_engine").setLevel(logging.ERROR)
    with AgentEngine(STRATEGY, folder, llm_provider=model, runtime="inline") as engine:
        engine.run(GOAL, width=1, branch=1, generations=2)
    return {
        request.op: Prompt(
            [{"role": each.role, "content": each.content} for each in request.messages],
            request.max_output_tokens,
            request.schema,
        )
        for request in model.requests
    }
