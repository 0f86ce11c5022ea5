"""One machine as it runs: its context, its state, and what its templates and hooks are shown."""

import re
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from agent_engine.engine.errors import OpError
from agent_engine.engine.expressions import ExpressionError, parse_expression
from agent_engine.engine.pending import Pending, Race
from agent_engine.engine.scope import Scope
from agent_engine.engine.values import Json
from agent_engine.strategies.machine.agents import Call
from agent_engine.strategies.machine.hooks import Hooks
from agent_engine.strategies.machine.shapes import MAX_STEPS, Bundle, HookRef, State
from agent_engine.strategies.machine.templates import render, render_kept

MAX_DEPTH = 32
MAX_MACHINES = 200_000

# States that call nothing would otherwise keep the scheduler from its other runs, and from a stop.
_STEPS_BETWEEN_PAUSES = 500
_READS_OUTPUT = re.compile(r"(?<![.\w])output\b")
_ERROR_TYPES = dict.fromkeys(("rate_limited", "unavailable", "timeout"), "RetryableError")

Runner = Callable[[Scope, "Family", str, Json, "Instance | None"], Coroutine[Any, Any, Json]]


def error_type(error: OpError) -> str:
    """The name of an exception's class, as `on_error` mappings in existing files use them."""
    # Of a model's unusable reply, the detail is that reply.
    if isinstance(error.detail, str) and error.kind in ("error", "bad_input", "timeout"):
        return error.detail
    return _ERROR_TYPES.get(error.kind, "RuntimeError")


class Family:
    """What a machine shares with all its descendants."""

    def __init__(self, bundle: Bundle, given: Json, runner: Runner) -> None:
        self.bundle, self.runner = bundle, runner
        self.id: str = given["run_id"]
        # What the caller gave with the run, besides what the files name.
        self.wide_hooks = [HookRef(name=name) for name in given.get("hooks", ())]
        self.toolsets: list[str] = given.get("toolsets", [])
        self.hooks = Hooks()
        self.steps = self.machines = 0

    def call(self, scope: Scope, key: str, input: Json) -> Call:
        agent = self.bundle.agents[key]
        # A run whose model overrides the files' does not have theirs.
        spec = agent.model.spec
        return Call(agent, input, spec if spec in scope.config.models else None)


class Instance:
    def __init__(
        self, scope: Scope, family: Family, key: str, input: Json, parent: Instance | None
    ) -> None:
        self.scope, self.family, self.input = scope, family, input
        self.machine = family.bundle.machines[key]
        self.name = self.machine.entry
        self.context: dict[str, Json] = {}
        self.wide_hooks = self.machine.hooks + ([] if parent else family.wide_hooks)
        # A transition that came to hold in the middle of a tool loop.
        self.exit_to: str | None = None
        # By state, the conversations of the tool loops that ran to their end.
        self.threads: dict[str, str] = {}
        self._key, self._parent = key, parent
        self._id: str = f"{family.id}/{scope.path}".rstrip("/")
        self._depth: int = parent._depth + 1 if parent else 0
        self.steps = 0

    @property
    def state(self) -> State:
        return self.machine.states[self.name]

    @property
    def state_hooks(self) -> list[HookRef]:
        return self.wide_hooks + self.state.hooks

    async def enter(self, name: str) -> None:
        self.name, self.exit_to = name, None
        self.steps += 1
        self.family.steps += 1
        if self.steps > self.machine.max_steps + self.state.is_final:
            raise OpError(
                "step_limit",
                f"It reached its limit of {self.machine.max_steps:,} steps. Look for a loop that "
                "never ends, or raise settings.max_steps.",
            )
        if self.family.steps > MAX_STEPS:
            raise OpError("step_limit", f"The run reached its limit of {MAX_STEPS:,} steps.")
        self.note("state", {"machine": self._key, "state": name})
        if self.family.steps % _STEPS_BETWEEN_PAUSES == 0:
            await self.scope.sleep(0.001)

    def leave(self) -> None:
        self.note("state", {"machine": self._key, "state": None})

    def note(self, topic: str, data: Json) -> None:
        if not self.scope.closed:
            self.scope.note(topic, data)

    def facts(self, output: Json = None) -> dict[str, Json]:
        # One dialect keeps the caller's input, and another makes `input` a name for the context.
        return {"context": self._shown(), "input": self.context | self.input, "output": output}

    def mapping(self, templates: Json, facts: dict[str, Json] | None = None) -> dict[str, Json]:
        """The input of an agent, a machine or a strategy."""
        facts = dict(facts or self.facts())
        if facts["output"] is None:
            del facts["output"]
        if not isinstance(value := render(templates, facts), dict):
            raise OpError(
                "bad_input", f"An input must be a mapping, not {value!r:.60}.", "TypeError"
            )
        return value

    def absorb(self, output: Json) -> None:
        """Apply output_to_context. Later keys see earlier ones."""
        for key, template in self.state.output_to_context.items():
            # An action has no output, and what it has just set must not be wiped.
            if output is not None or not _READS_OUTPUT.search(str(template)):
                self.context[key] = render_kept(template, self.facts(output))

    def first_transition(self, output: Json, *, conditional: bool = False) -> str | None:
        facts = self.facts(output)
        for way in self.state.transitions:
            if isinstance(way.condition, bool):
                if way.condition and not conditional:
                    return way.to
                continue
            try:
                if parse_expression(way.condition, loose=True)(facts):
                    return way.to
            except ExpressionError as error:
                raise OpError("bad_input", str(error), "ValueError") from None
        return None

    def start_child(self, scope: Scope, name: str, input: Json) -> Pending[Json]:
        family = self.family
        family.machines += 1
        if self._depth >= MAX_DEPTH or family.machines > MAX_MACHINES:
            raise OpError(
                "step_limit",
                f"A run has at most {MAX_MACHINES:,} machines, nested {MAX_DEPTH} deep. "
                "Look for one that starts itself without end.",
            )
        return scope.spawn(family.runner, family, self.machine.machines[name], input, self)

    async def tell(
        self, scope: Scope, refs: list[HookRef], method: str, wanted: str = "", /, **values: Json
    ) -> Json:
        """Call a method of each hook in turn. Returns one of the values as they leave it."""
        for ref in self.family.hooks.having(refs, method):
            asked = {"state": self.name, "context": self._shown(), **values}
            changed = await self.family.hooks.ask(scope, ref, method, asked)
            own_machine_key = "machine" in self.context
            self.context = changed.pop("context")
            if not own_machine_key:
                self.context.pop("machine", None)
            values |= changed
            if method == "on_error" and values["to"] is not None:
                break
        return values.get(wanted)

    def _shown(self) -> dict[str, Json]:
        calls, cost = self.scope.spent
        about = {
            "execution_id": self._id,
            "parent_execution_id": self._parent and self._parent._id,
            "machine_name": self.machine.name,
            "spec_version": self.machine.spec_version,
            "current_state": self.name,
            "step": self.steps,
            "total_api_calls": calls,
            "total_cost": cost,
        }
        return {"machine": about, **self.context}


async def within(scope: Scope, seconds: float, pending: Pending[Json]) -> Json:
    """Its result, unless that takes longer than `seconds`. 0 is no limit."""
    if seconds:
        timer = scope.sleep(seconds)
        if await Race([pending, timer]).next() is timer:
            abandon(scope, [pending])
            raise OpError("timeout", f"It timed out after {seconds:g} s.", "TimeoutError")
        timer.cancel()
    return await pending


def abandon(scope: Scope, pendings: Sequence[Pending[Json]]) -> None:
    if unfinished := [pending for pending in pendings if not pending.done]:
        scope.note("abandoned", {"paths": [pending.id for pending in unfinished]})
    for pending in unfinished:
        pending.cancel()
