"""A DecidePort in five parts, of which the engine provides two. Any method may be async."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent_engine.engine import journal
from agent_engine.engine.errors import UsageError
from agent_engine.engine.values import awaited
from agent_engine.engine.views.metastore import MetaStore
from agent_engine.engine.wiring.problems import suggest
from agent_engine.strategies.decide.decisions import (
    MaybeAwaitable,
    OpResult,
    SchedulerDecision,
    SchedulerDecisionContext,
)


class DecisionMetaStorePort(Protocol):
    def results(self, context: SchedulerDecisionContext, /) -> list[OpResult]:
        """Every result that this strategy has been shown, the triggering one last."""


class WiringPort(Protocol):
    def schedulable_ops(
        self, context: SchedulerDecisionContext, /
    ) -> MaybeAwaitable[Sequence[str]]:
        """The ops that can be run at all."""


class TransitionPolicyPort[State](Protocol):
    def next_ops(
        self, context: SchedulerDecisionContext, state: State, /
    ) -> MaybeAwaitable[Sequence[str]]:
        """The ops that may run next: the transition space."""


class StrategyStateAdapterPort[State, View](Protocol):
    def load_state(
        self, context: SchedulerDecisionContext, metastore: DecisionMetaStorePort, /
    ) -> MaybeAwaitable[State]: ...

    def build_view(self, state: State, /) -> MaybeAwaitable[View]: ...


class StrategyActionTranslatorPort[Intent](Protocol):
    def translate(
        self, context: SchedulerDecisionContext, intents: Sequence[Intent], /
    ) -> MaybeAwaitable[SchedulerDecision]: ...


@dataclass(eq=False)
class BaseDecisionStrategy[State, View, Intent](ABC):
    """Loads the state, works out which ops are legal, lets a subclass choose, and checks it."""

    metastore: DecisionMetaStorePort
    wiring: WiringPort
    transition_policy: TransitionPolicyPort[State]
    state_adapter: StrategyStateAdapterPort[State, View]
    action_translator: StrategyActionTranslatorPort[Intent]

    @abstractmethod
    def compute_next_actions(
        self, context: SchedulerDecisionContext, state: State, view: View, space: list[str], /
    ) -> MaybeAwaitable[Sequence[Intent]]:
        """The algorithm. `space` holds the ops that it may choose from."""

    @abstractmethod
    def extract_op_spec_id(self, intent: Intent, /) -> str | None:
        """The op that an intent would run, if any."""

    async def decide(self, context: SchedulerDecisionContext) -> SchedulerDecision:
        state = await awaited(self.state_adapter.load_state(context, self.metastore))
        view = await awaited(self.state_adapter.build_view(state))
        wired = await awaited(self.wiring.schedulable_ops(context))
        legal = await awaited(self.transition_policy.next_ops(context, state))
        space = [op for op in legal if op in wired]
        intents = await awaited(self.compute_next_actions(context, state, view, space))
        for op in map(self.extract_op_spec_id, intents):
            if op is not None and op not in wired:
                raise UsageError(f'The strategy\'s wiring has no op "{op}". {suggest(op, wired)}')
            if op is not None and op not in space:
                raise UsageError(f'The transition policy allows {space} now, and not "{op}".')
        decision: SchedulerDecision = await awaited(
            self.action_translator.translate(context, intents)
        )
        return decision


@dataclass(frozen=True)
class JournalledDecisions:
    """The engine's DecisionMetaStorePort."""

    metastore: MetaStore

    def results(self, context: SchedulerDecisionContext) -> list[OpResult]:
        # A decision is committed before the next is asked for, so none can be missing here.
        notes = self.metastore.query(journal.NOTE + "decision", run_id=context.run_id)
        triggers = [note.data["triggering_event"] for note in notes if note.id == context.path]
        earlier = [OpResult(**trigger) for trigger in triggers if trigger]
        return [*earlier, context.triggering_event] if context.triggering_event else earlier


class WiredOps:
    """The engine's WiringPort. It follows the run's own snapshot, not the files."""

    def schedulable_ops(self, context: SchedulerDecisionContext) -> list[str]:
        return context.ops
