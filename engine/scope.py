"""A strategy's only way out.

A strategy is a deterministic `async def`. Whatever it learns comes through its scope, and so from
the journal; that is why resume, replay and fork need no code in a strategy.
"""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Any, Concatenate

from agent_engine.engine import journal
from agent_engine.engine.budget import NANODOLLARS
from agent_engine.engine.errors import OpError, UsageError
from agent_engine.engine.pending import Pending
from agent_engine.engine.results import Outcome
from agent_engine.engine.values import Json, loaded
from agent_engine.engine.wiring.plans import BY_STRATEGY

if TYPE_CHECKING:
    from agent_engine.engine.config import RunConfig
    from agent_engine.engine.execution import Execution
    from agent_engine.engine.handling import Handling
    from agent_engine.engine.models.messages import Message
    from agent_engine.engine.options import RunOptions
    from agent_engine.engine.wiring.compiled import CompiledStrategy

type Strategy = Callable[[Scope, Json], Coroutine[Any, Any, Outcome]]
# A kind is a strategy, or its name as "module:function".
type Kinds = Mapping[str, Strategy | str]

# A model call with no prompt of its own.
MODEL = "@model"
# Ops that dispatch answers itself.
SLEEP = "@sleep"
AFFORD = "@afford"
HOLD = "@hold"
CLAIM = "@claim"


@dataclass(frozen=True, slots=True)
class Frame:
    """What a strategy's scopes share."""

    strategy: str
    options: Mapping[str, Json]
    # Whether this strategy's best answer so far is also the run's.
    leads: bool


class Scope:
    """An op's id is its scope's path plus a counter, so it does not depend on who ran first.

    When a scope's coroutine ends, the ops and children that it left open are cancelled.
    """

    def __init__(self, execution: Execution, path: str, frame: Frame) -> None:
        self.path = path
        self.closed = False
        self._execution = execution
        self._frame = frame
        self._count = 0
        self._open: dict[Pending[Any], None] = {}

    @property
    def strategy(self) -> CompiledStrategy:
        """This strategy's wiring as it is now: a hot reload or a fork can change it."""
        return self._execution.wiring.strategy(self._frame.strategy)

    @property
    def options(self) -> RunOptions:
        """The run's options as they are now: a resume or a fork can change them."""
        options, own = self._execution.options, self._frame.options
        return options.model_copy(update=own) if own else options

    @property
    def config(self) -> RunConfig:
        return self._execution.config

    @property
    def run_input(self) -> Json:
        """What the whole run was started with."""
        return self._execution.input

    @property
    def now(self) -> float:
        """The time of the event being handled, in seconds since the epoch."""
        return self._execution.now

    @property
    def spent(self) -> tuple[int, float]:
        """The model calls and the dollars that the whole run has been charged so far."""
        return self._execution.calls, self._execution.nanodollars / NANODOLLARS

    @property
    def own_cost(self) -> float:
        """The dollars charged for this scope's own calls, without its children's."""
        return self._execution.cost_by_scope[self.path] / NANODOLLARS

    @cached_property
    def random(self) -> Random:
        return Random(f"{self._execution.seed}/{self.path}")

    def call(
        self,
        op: str,
        inputs: Json = None,
        *,
        model: str | None = None,
        thread: str | None = None,
        request: Mapping[str, Json] | None = None,
        timeout_s: float | None = None,
        backoffs: Sequence[float] | None = None,
        handling: Handling | None = None,
    ) -> Pending[Json]:
        """Request an op of this strategy, a registered implementation or MODEL. It starts at once.

        For a model: `model` names one of the run's `models`; the messages of `thread` follow the
        op's prompt; `request` sets fields of the ModelRequest, and its messages come last.
        `backoffs` are the waits before each retry, in place of the policy's. An op called
        KEY:NAME is carried out by the implementation KEY, and strategy:ID by that strategy.
        """
        if delegate := self.delegate(op):
            return self.spawn(_delegated, delegate, inputs)
        data = {"strategy": self._frame.strategy, "op": op, "input": inputs}
        if model or thread or request or timeout_s or handling or backoffs is not None:
            so_far = thread and [thread, self._execution.thread_lengths[thread]]
            given: Json = {"model": model, "thread": so_far, "request": request and dict(request)}
            given |= {"timeout_s": timeout_s, "backoffs": backoffs, "handling": handling}
            data["with"] = {name: value for name, value in given.items() if value is not None}
        return self._own(self._execution.request(self._next_id(), data))

    def delegate(self, op: str) -> str | None:
        """The strategy that carries out an op, if one does."""
        key = wired.implementation if (wired := self.strategy.ops.get(op)) else op
        return key.removeprefix(BY_STRATEGY) if key.startswith(BY_STRATEGY) else None

    def append(self, thread: str, message: Message) -> None:
        """Add to a conversation. It is journalled once, however many later calls include it."""
        self.note("message", {"thread": thread, "message": message})
        self._execution.thread_lengths[thread] += 1

    def spawn[**P, T](
        self,
        child: Callable[Concatenate[Scope, P], Coroutine[Any, Any, T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Pending[T]:
        """Run `child(scope, ...)` beside this coroutine, in a scope of its own."""
        scope = Scope(self._execution, self._next_id(), self._frame)
        return self._own(self._execution.launch(scope, child(scope, *args, **kwargs)))

    def start(
        self,
        strategy: str,
        input: Json,
        options: Mapping[str, Json] | None = None,
        *,
        leads: bool = False,
    ) -> Pending[Outcome]:
        """Run another strategy as a child. With `leads`, its best answer so far counts as ours."""
        frame = Frame(
            strategy, {**self._frame.options, **(options or {})}, leads and self._frame.leads
        )
        scope = Scope(self._execution, self._next_id(), frame)
        return self._own(self._execution.launch(scope, scope.run(input)))

    async def run(self, input: Json) -> Outcome:
        kind = self.strategy.kind
        if kind not in self._execution.kinds:
            raise UsageError(f'No strategy kind "{kind}" is registered.')
        outcome = await loaded(self._execution.kinds[kind])(self, input)
        if not isinstance(outcome, Outcome):
            raise TypeError(f'The strategy kind "{kind}" must return an Outcome.')
        return outcome

    async def gather[T](self, pendings: Iterable[Pending[T]]) -> list[T]:
        """The results in the order given. The first failure in that order is raised."""
        return [await pending for pending in list(pendings)]

    def sleep(self, seconds: float) -> Pending[None]:
        return self.call(SLEEP, {"until": self.now + seconds})

    def receive(self, channel: str) -> Pending[Json]:
        """The oldest signal on the channel that nobody has taken, whenever it was sent."""
        return self._own(self._execution.receive(self._next_id(), channel))

    def afford(
        self,
        calls: list[tuple[str, Json]],
        *,
        wanted: int,
        done: int,
        rounds: int,
        spare: int = 0,
        wait: bool = True,
    ) -> Pending[int]:
        """How many of `wanted` branches to start, if each makes `calls` one after another.

        `done` such branches have run, and `rounds` rounds remain, this one included. The cost
        of `spare` more is held back. If not even one is affordable, the run stops here until it
        is resumed with a larger budget; without `wait`, the answer is 0.
        """
        # What a strategy will spend is only known from the branches that are done.
        calls = [call for call in calls if not self.delegate(call[0])]
        asked = {"calls": calls, "wanted": wanted, "done": done, "rounds": rounds}
        return self.call(AFFORD, asked | {"spare": spare, "wait": wait})

    async def claim(self, paths: list[str], *, wait: bool) -> None:
        """Have these files and folders until this scope ends, before any scope of any run.

        Without `wait`, it fails with the kind "claimed" if one is taken.
        """
        hold = self.call(HOLD, {"paths": paths})
        await self.call(CLAIM, {"hold": hold.id, "wait": wait})

    def note(self, topic: str, data: Json) -> None:
        """Put a fact in the journal, for views to show."""
        self._check_open()
        self._execution.emit(journal.NOTE + topic, self.path, data)

    def notice(self, message: str) -> None:
        """Tell the user something."""
        self.note("notice", {"message": message})

    def propose(self, answer: str | None, score: float | None = None, output: Json = None) -> None:
        """Say what the run returns if it is stopped now, by its budget or by the user."""
        if self._frame.leads:
            self.note("best", {"answer": answer, "score": score, "output": output})

    async def extended(self, outcome: Outcome) -> bool:
        """End the run with `outcome`; return True if it is later resumed or forked to do more.

        A strategy that is another's child gets False at once, and should return the outcome.
        """
        if self.path:
            return False
        await self._execution.conclude(outcome)
        return True

    def close(self) -> None:
        self.closed = True
        for pending in list(self._open):
            pending.cancel()

    def _next_id(self) -> str:
        self._check_open()
        self._count += 1
        return f"{self.path}.{self._count}" if self.path else str(self._count)

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError(f"Scope {self.path or 'root'} has ended.")

    def _own[T](self, pending: Pending[T]) -> Pending[T]:
        self._open[pending] = None
        pending.listen(self._open.pop)
        return pending


async def _delegated(scope: Scope, strategy: str, inputs: Json) -> Json:
    outcome = await scope.start(strategy, inputs)
    if outcome.error is not None:
        raise OpError("error", outcome.error, outcome.stop_reason)
    return outcome.output if outcome.answer is None else outcome.answer
