"""What a DecidePort is shown, and what it answers."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from agent_engine.engine.errors import UsageError
from agent_engine.engine.results import Outcome
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.problems import suggest
from agent_engine.engine.wiring.workflow import StrategyWorkflow

type MaybeAwaitable[T] = T | Awaitable[T]


@dataclass(slots=True)
class ScheduledOpIntent:
    """Run an op or a registered implementation; or a stage of the workflow, by its id."""

    op: str
    input: Json = field(default_factory=dict)
    # Any JSON. It comes back with the result, to tell it from others of the same op.
    tag: Json = None


@dataclass(slots=True)
class OpResult:
    """How an intent ended. A stage's output is its Outcome, as a dict."""

    op: str
    tag: Json = None
    output: Json = None
    error: str | None = None


@dataclass(slots=True)
class SchedulerDecision:
    next_actions: list[ScheduledOpIntent] = field(default_factory=list)
    # Ends the strategy with this outcome, and cancels whatever is still open.
    convergence_signal: Outcome | None = None
    # The best so far: what the run returns if its budget or its user stops it.
    best: Outcome | None = None
    # Any JSON, for the next decision. None keeps the state as it is.
    state: Json = None


@dataclass(slots=True)
class SchedulerDecisionContext:
    run_id: str
    # Tells this use of the strategy from others in the run, such as another stage's.
    path: str
    input: Json
    workflow: StrategyWorkflow
    # The ops and stages that the strategy's wiring declares.
    ops: list[str]
    # None for the first decision.
    triggering_event: OpResult | None
    # How many intents have yet to trigger a decision.
    open_ops: int
    state: Json


class DecidePort(Protocol):
    """Asked at the start, and again after each result. Its answers are journalled.

    So it may do anything, but must keep no memory of its own: a resumed run asks a new one.
    """

    def decide(self, context: SchedulerDecisionContext, /) -> MaybeAwaitable[SchedulerDecision]: ...


type StrategyKindFactory = Callable[[StrategyWorkflow], DecidePort]


@dataclass(frozen=True)
class RoutingStrategy:
    """A DecidePort that hands each decision to the one that `router` names."""

    strategies: Mapping[str, DecidePort]
    router: Callable[[SchedulerDecisionContext], str]

    def decide(self, context: SchedulerDecisionContext) -> MaybeAwaitable[SchedulerDecision]:
        if (name := self.router(context)) not in self.strategies:
            mend = suggest(str(name), self.strategies)
            raise UsageError(f'The router chose "{name}", which is not a strategy of it. {mend}')
        return self.strategies[name].decide(context)
