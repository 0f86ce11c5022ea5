"""Conversation workflows: steps whose callbacks are the caller's own closures."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.runs import Runs, given
from agent_engine.engine import history
from agent_engine.engine.errors import UsageError
from agent_engine.engine.options import RunOptions, check_input
from agent_engine.engine.results import RunResult
from agent_engine.engine.session import NO_MODEL
from agent_engine.engine.store.writer import still_running
from agent_engine.strategies.conversation.messages import Messages
from agent_engine.strategies.conversation.steps import (
    TARGET,
    Callback,
    Steering,
    Step,
    StepCallbacks,
    steering,
)
from agent_engine.strategies.conversation.trace import (
    StepAttempt,
    WorkflowResult,
    read_input,
    read_trace,
    restore_messages,
)


class Conversations(Runs):
    def create_workflow(self, *steps: Step, base_path: str | Path = ".") -> Workflow:
        """A prompt that is a relative Path starts at `base_path`."""
        return Workflow(self, steps, Path(base_path).resolve())

    async def _trace(self, run_id: str) -> list[StepAttempt]:
        """Every attempt at every step of a conversation run."""
        return read_trace(self.reader, run_id)

    trace, atrace = blocking(_trace), awaitable(_trace)


class Workflow:
    """It holds nothing of any one run, so it can be run many times, and at once."""

    def __init__(self, engine: Conversations, steps: Sequence[Step], base_path: Path) -> None:
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise UsageError("A workflow is made of one Step or more: create_workflow(a, b).")
        self._steps = {step.name: step for step in steps}
        if len(self._steps) < len(steps):
            raise UsageError("Two steps of the workflow have the same name. Rename one.")
        self._engine, self._bridge, self._base_path = engine, engine._bridge, base_path
        self._before_each: Callback | None = None

    def before_each(self, callback: Callback) -> Callback:
        """Call this before every step, skipped and repeated ones too. It replaces the last."""
        self._before_each = callback
        return callback

    def rewind(self, step: Step | str) -> None:
        """In a callback: once it returns, go on from this step. Nothing is rolled back."""
        name, asked = step.name if isinstance(step, Step) else step, _steering()
        if name not in asked.behind:
            raise UsageError(f'Cannot rewind to "{name}": it is not this step or an earlier one.')
        asked.rewind = name

    def terminate(self) -> None:
        """In a callback: once it returns, end the run with no reply."""
        _steering().terminate = True

    async def _run(
        self, /, messages: Messages, *, run_id: str | None = None, **options: Any
    ) -> WorkflowResult:
        """Run the steps on a conversation. With the id of an earlier run, go on with that."""
        engine, run_id = self._engine, run_id or history.new_run_id()
        if not isinstance(messages, Messages):
            raise UsageError('A workflow runs on Messages, such as Messages([("User", "Hi")]).')
        if engine.reader.exists(run_id):
            return await self._resume(run_id, messages, **options)
        steps = [step.outline(self._base_path) for step in self._steps.values()]
        input = {
            "goal": "Conversation: " + ", ".join(self._steps),
            "steps": steps,
            "before_each": self._before_each is not None,
            "messages": list(messages),
            "proposed_reply": messages.proposed_reply,
        }
        model = engine.model if any(step["prompt"] is not None for step in steps) else NO_MODEL
        parsed = RunOptions.parse({"model": model} | given(options) | {"strategy": "conversation"})
        starting = engine._begin(check_input(input), parsed, run_id)
        return await self._attend(starting, run_id, messages, begun=True)

    async def _resume(self, /, run_id: str, messages: Messages, **options: Any) -> WorkflowResult:
        """Go on with a stopped run. `messages` is brought up to date from its journal."""
        engine = self._engine
        started = read_input(engine.reader, run_id)
        if engine.reader.info(run_id).result.status == "running":
            raise still_running(run_id)
        had = _shape(
            ((s["name"], s["callbacks"]) for s in started["steps"]), started["before_each"]
        )
        has = _shape(((s.name, s.callbacks) for s in self._steps.values()), self._before_each)
        if had != has:
            raise UsageError(f'Run "{run_id}" needs the workflow {had}, but this one is {has}.')
        restore_messages(engine.reader, run_id, messages)
        starting = engine._resume(run_id, wait=False, **options)
        return await self._attend(starting, run_id, messages, begun=False)

    run, arun = blocking(_run), awaitable(_run)
    resume, aresume = blocking(_resume), awaitable(_resume)

    async def _attend(
        self, starting: Any, run_id: str, messages: Messages, begun: bool
    ) -> WorkflowResult:
        engine = self._engine
        target = StepCallbacks(self._steps, self._before_each, messages, self._bridge.finisher())
        with engine._callbacks.lending(run_id, {TARGET: target}, begun):
            result = await engine._attend(starting, run_id)
        values = {field.name: getattr(result, field.name) for field in fields(RunResult)}
        return WorkflowResult(**values, trace=await engine._trace(run_id))


def _shape(steps: Iterable[tuple[str, list[str]]], before_each: object) -> str:
    parts = [f"{name}({', '.join(callbacks)})" for name, callbacks in steps]
    return ", ".join(parts) + (" with before_each" if before_each else "")


def _steering() -> Steering:
    if (asked := steering.get(None)) is None:
        raise UsageError(
            "Only a callback can rewind or terminate its run. From outside, use `engine.cancel`."
        )
    return asked
