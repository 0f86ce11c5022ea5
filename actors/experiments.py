"""An experiment: a batch with arms, pinned to its wiring and scored by one fixed judge."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agent_engine.actors.batches import DEFAULT_PARALLEL, Batches, checked_limits
from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.engine.goals import Goals
from agent_engine.engine.store.batches import Definition

if TYPE_CHECKING:
    from agent_engine.engine.views.experiments import ExperimentReport


class Experiments(Batches):
    async def _experiment(
        self,
        /,
        goals: Goals,
        arms: Sequence[Mapping[str, Any]],
        *,
        repeats: int | None = None,
        phases: Sequence[str] = (),
        judge: str | None = None,
        batch_id: str | None = None,
        total_cost: float | None = None,
        total_calls: int | None = None,
        parallel: int | None = None,
        trust: bool = False,
        wait: bool = True,
        **options: Any,
    ) -> ExperimentReport:
        """Run the same goals, on the same budget, under each arm, and compare each to the first.

        An arm holds the options in which it differs, and may hold a `name` and a `prompt` to add
        to the system prompt. With `phases`, the arms differ only in the ops so named.
        """
        from agent_engine.actors.batch_plans import Plan
        from agent_engine.actors.experiment_plans import design_experiment

        limits = checked_limits(batch_id, total_cost, total_calls, parallel)
        plan = Plan(self, limits, self._default_total_cost())
        await plan.read(goals, trust)
        design, trials = await design_experiment(plan, arms, options, repeats, phases, judge)
        # An edited prompt or goal makes another experiment, so that no old result stands in it.
        settings = [design, [(trial.goal.id, trial.request) for trial in trials]]
        batch_id = batch_id or plan.name(settings)
        items = [(plan.item(batch_id, t.goal, t.arm, t.repeat), t.request) for t in trials]
        count = parallel or DEFAULT_PARALLEL
        definition = Definition(count, plan.notes, plan.snapshots, design=design)
        new = plan.finish(batch_id, settings, definition, items)
        await self._launch_batch(new, plan.limits, plan.functions, False, wait)
        return await self._experiment_report(batch_id)

    async def _experiment_report(self, batch_id: str) -> ExperimentReport:
        """What an experiment shows, or shows so far."""
        from agent_engine.engine.views.experiments import experiment_report

        return await self._view(lambda db: experiment_report(db, batch_id))

    experiment, aexperiment = blocking(_experiment), awaitable(_experiment)
    experiment_report = blocking(_experiment_report)
    aexperiment_report = awaitable(_experiment_report)
