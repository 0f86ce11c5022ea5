"""Research first, and then several agents side by side, each with the files that it declared."""

from collections.abc import Callable, Coroutine
from typing import Any

from agent_engine.engine.errors import OpError
from agent_engine.engine.pending import Pending, Race
from agent_engine.engine.results import Outcome
from agent_engine.engine.scope import Scope
from agent_engine.engine.tools.errors import OrchestratorError
from agent_engine.engine.values import Json
from agent_engine.strategies.agent.settings import Assignment, Settings, Team

type Act = Callable[[Scope, Settings, Json, list[str] | None], Coroutine[Any, Any, Outcome]]


async def lead(scope: Scope, team: Team, goal: str, act: Act) -> Outcome:
    research = None
    if team.researcher is not None:
        if isinstance(team.researcher, str):
            found = await scope.start(team.researcher, {"goal": goal})
        else:
            found = await scope.spawn(act, team.researcher, {"goal": goal}, [])
        if found.error is not None:
            error = f"The research failed, so nothing was edited. {found.error}"
            return Outcome(stop_reason=OrchestratorError.code, error=error)
        research = found.answer
    running: Race[Outcome] = Race()
    started: list[Pending[Outcome]] = []
    for task in team.tasks:
        if len(running) >= team.at_once:
            await running.next()
        started.append(scope.spawn(_carry_out, act, task, research, team.on_overlap != "reject"))
        running.add(started[-1])
    outcomes = await scope.gather(started)
    answer = "\n\n".join(one.answer or one.error or "" for one in outcomes)
    output = {"research": research, "tasks": outcomes}
    if errors := [one.error for one in outcomes if one.error is not None]:
        error = f"{len(errors)} of {len(outcomes)} tasks failed. {errors[0]}"
        return Outcome(answer, None, OrchestratorError.code, False, output, error)
    return Outcome(answer, converged=all(one.converged for one in outcomes), output=output)


async def _carry_out(
    scope: Scope, act: Act, task: Assignment, research: str | None, wait: bool
) -> Outcome:
    try:
        if task.files:
            await scope.claim(task.files, wait=wait)
    except OpError as error:
        return Outcome(stop_reason=OrchestratorError.code, error=error.message)
    return await act(scope, task.agent, {"goal": task.goal, "previous": research}, task.files)
