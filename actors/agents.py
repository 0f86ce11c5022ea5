"""Agents with tools: lend a run its tools, hear its text, and answer its questions."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from agent_engine.actors.approvals import Approvals, Approver
from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.inline import Backend
from agent_engine.actors.runs import Runs
from agent_engine.engine import history
from agent_engine.engine.config import Grants, RunConfig
from agent_engine.engine.errors import UsageError
from agent_engine.engine.results import RunResult
from agent_engine.engine.session import NO_MODEL, Implementation, OpContext
from agent_engine.engine.tools.spec import CALL, LIST, SCRATCH
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.compiled import load_wiring
from agent_engine.strategies.agent.results import AgentResult, Delta

# Imported when they are used, as they would slow down every start.
if TYPE_CHECKING:
    from agent_engine.engine.tools.toolbox import Toolbox
    from agent_engine.engine.tools.toolset import Toolset
    from agent_engine.strategies.agent.definition import Agent, Task

type OnText = Callable[[Delta], object]

_KIND = "agent"
# The strategy that writes the candidates of beam-agents.
_BRANCH = "agent-branch"
_OWN = "@own"
_POLL_S = 0.2


class Agents(Runs):
    # Of an engine that stores nothing: the one whose caps and tools.json it goes by.
    _origin: Agents | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._session.implementations |= {
            LIST: Implementation(self._list_tools, "caller", idempotent=True),
            CALL: Implementation(self._call_tool, "caller"),
        }

    def register_toolset(self, name: str, toolset: Toolset) -> None:
        """Let every agent of this engine list `name` among its `toolsets`."""
        self._toolbox.lend(None, {name: toolset})

    def register_agent(self, name: str, agent: Agent) -> None:
        """Make an agent a strategy, which remote callers too can then run by its name."""
        settings, toolset = agent.parted(f"@{name}")
        self.register_toolset(f"@{name}", toolset)
        workflow = {"strategyKind": _KIND, "config": self._without_secrets(settings)}
        self.add_artifact(f"strategies/{name}/workflow.json", workflow)

    async def _run_agent(
        self,
        /,
        agent: Agent | str,
        goal: str,
        *,
        on_text: OnText | None = None,
        approve: Approver | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> AgentResult:
        """Run an agent, or one by its name. Without `approve`, a question pauses the run."""
        run_id = run_id or history.new_run_id()
        starting = self._submit_agent(agent, goal, run_id=run_id, stream=bool(on_text), **options)
        return await self._accompany(starting, run_id, on_text, approve)

    async def _submit_agent(
        self,
        /,
        agent: Agent | str,
        goal: str,
        *,
        run_id: str | None = None,
        follows: str | None = None,
        most_followed: int | None = None,
        instructions: str | None = None,
        toolsets: Sequence[str] = (),
        stream: bool = False,
        **options: Any,
    ) -> str:
        """Start an agent and return the run's id. Its questions wait for `approve`.

        It goes on with the conversation of the run that it `follows`. `instructions` and
        `toolsets` are added to its own.
        """
        run_id = run_id or history.new_run_id()
        if follows is not None:
            self.reader.info(follows)
        settings: dict[str, Json] = {}
        granted: dict[str, Json] = {}
        if isinstance(agent, str):
            strategy = options["strategy"] = agent
        else:
            strategy = _KIND
            settings, toolset = agent.parted(_OWN)
            granted = self._lend(run_id, {_OWN: toolset})
            if options.setdefault("strategy", _KIND) != _KIND:
                if agent.mode != "loop":
                    raise UsageError(f'A branch is a tool loop, so its mode is not "{agent.mode}".')
                if agent.workdir is not None:
                    raise UsageError("Each branch has its own copy. Give `files`, not a workdir.")
                strategy, granted[SCRATCH] = _BRANCH, True
            elif not agent.needs_model:
                options.setdefault("model", NO_MODEL)
        if instructions:
            settings["instructions"] = (
                f"{settings.get('instructions', '')}\n\n{instructions}".strip()
            )
        if toolsets:
            settings["toolsets"] = [*settings.get("toolsets", ()), *toolsets]
        settings = self._without_secrets(settings | ({"stream": True} if stream else {}))
        grants = Grants(
            {_KIND: {strategy: settings}, CALL: granted, LIST: granted}, follows, most_followed
        )
        return await self._submit(goal, run_id=run_id, grants=grants, **options)

    async def _run_agents(
        self,
        /,
        tasks: Sequence[Task],
        *,
        goal: str | None = None,
        researcher: Agent | str | None = None,
        at_once: int = 4,
        on_overlap: Literal["reject", "serialise"] = "reject",
        approve: Approver | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> AgentResult:
        """Run tasks side by side. First a `researcher` works on `goal`, and briefs them all."""
        from agent_engine.strategies.agent.definition import refuse_overlap
        from agent_engine.strategies.agent.settings import RunSettings

        if on_overlap == "reject":
            refuse_overlap(tasks)
        run_id = run_id or history.new_run_id()
        agents, parts = _members(tasks, researcher), {}
        # Tasks that share an agent share its grant, as every op is sent all of the grants.
        for key, agent in agents.items():
            if id(agent) not in parts:
                parts[id(agent)] = key, *agent.parted(key)
        granted = self._lend(run_id, {key: toolset for key, _, toolset in parts.values()})
        members = [parts[id(agent)][1] for agent in agents.values()]
        assigned = [
            {"goal": task.goal, "agent": settings, "files": task.paths}
            for task, settings in zip(tasks, members, strict=False)
        ]
        team: Json = {"tasks": assigned, "atOnce": at_once, "onOverlap": on_overlap}
        if researcher is not None:
            team["researcher"] = researcher if isinstance(researcher, str) else members[-1]
            options["uses"] = [researcher] if isinstance(researcher, str) else None
        settings = self._without_secrets({"team": team})
        if not RunSettings(**settings).needs_model:
            options.setdefault("model", NO_MODEL)
        grants = Grants({_KIND: {_KIND: settings}, CALL: granted, LIST: granted})
        goal = goal or "\n".join(task["goal"] for task in settings["team"]["tasks"])
        starting = self._submit(goal, run_id=run_id, grants=grants, strategy=_KIND, **options)
        return await self._accompany(starting, run_id, None, approve)

    async def _resume_agent(
        self,
        /,
        run_id: str,
        agent: Agent | Sequence[Task] | None = None,
        *,
        researcher: Agent | None = None,
        on_text: OnText | None = None,
        approve: Approver | None = None,
        **options: Any,
    ) -> AgentResult:
        """Go on with a stopped run. Another process needs its agent, or its tasks, again."""
        agents = _members(agent, researcher) if isinstance(agent, Sequence) else {_OWN: agent}
        toolsets = {key: one.parted(key)[1] for key, one in agents.items() if one}
        # All are lent, even those in the journal: a workdir may have moved.
        self._toolbox.lend(run_id, toolsets, self._bridge.callers_loop)
        resuming = self._resume(run_id, wait=False, **options)
        return await self._accompany(resuming, run_id, on_text, approve)

    run_agent, arun_agent = blocking(_run_agent), awaitable(_run_agent)
    submit_agent, asubmit_agent = blocking(_submit_agent), awaitable(_submit_agent)
    run_agents, arun_agents = blocking(_run_agents), awaitable(_run_agents)
    resume_agent, aresume_agent = blocking(_resume_agent), awaitable(_resume_agent)

    @cached_property
    def _toolbox(self) -> Toolbox:
        from agent_engine.engine.tools.toolbox import Toolbox

        return Toolbox((self._origin or self).data_dir, self._session.secrets)

    async def _list_tools(self, input: Json, context: OpContext) -> Json:
        return await self._toolbox.list(input, context)

    async def _call_tool(self, input: Json, context: OpContext) -> Json:
        return await self._toolbox.call(input, context)

    def _lend(self, run_id: str, toolsets: Mapping[str, Toolset]) -> dict[str, Json]:
        """Returns what the run is to be granted, under both LIST and CALL."""
        granted = {name: toolset.stored() for name, toolset in toolsets.items()}
        # What the journal holds needs no loan, which a server would keep for every turn.
        private = {name: toolsets[name] for name, stored in granted.items() if stored is None}
        self._toolbox.lend(run_id, private, self._bridge.callers_loop)
        return granted

    async def _result(self, run_id: str) -> RunResult:
        result = await super()._result(run_id)
        # Any other run may yet be resumed, if only with a larger budget.
        if (result.converged or result.status == "cancelled") and "_toolbox" in vars(self):
            self._toolbox.loans.pop(run_id, None)
        return result

    def _without_secrets(self, settings: Json) -> Json:
        from agent_engine.strategies.agent.screening import screened_settings

        return screened_settings(settings, self._toolbox.redactor)

    def _screened(self, fields: dict[str, Json], config: RunConfig) -> dict[str, Json]:
        strategies = load_wiring(config.snapshot).strategies.values()
        if not (agents := [one for one in strategies if one.kind == _KIND]):
            return super()._screened(fields, config)
        from agent_engine.strategies.agent.screening import screened_input

        return screened_input(super()._screened(fields, config), agents, config, self._toolbox)

    async def _open(self) -> Backend:
        backend, inner = await super()._open(), self._undo
        # Runs are interrupted first, or their calls would fail as the servers went.
        self._undo = AsyncExitStack()
        self._undo.push_async_callback(self._close_servers)
        self._undo.push_async_callback(inner.aclose)
        return backend

    async def _close_servers(self) -> None:
        if "_toolbox" in vars(self):
            await self._toolbox.close()

    async def _accompany(
        self,
        starting: Coroutine[Any, Any, object],
        run_id: str,
        on_text: OnText | None,
        approve: Approver | None,
    ) -> AgentResult:
        if on_text is not None:
            self._session.listeners[run_id] = lambda *heard: on_text(Delta(*heard))
        try:
            result = await self._attend_questions(starting, run_id, approve)
        finally:
            self._session.listeners.pop(run_id, None)
        ended = result.status in ("completed", "cancelled")
        return AgentResult.of(result, [] if ended else self.reader.info(run_id).questions)

    async def _attend_questions(
        self, starting: Coroutine[Any, Any, object], run_id: str, approve: Approver | None
    ) -> RunResult:
        """A question pauses the run if there is no `approve`, or if that raises."""
        give = partial(self._approve, run_id)
        approvals = approve and Approvals(approve, self._bridge.finisher(), give)
        answering: list[asyncio.Task[None]] = []
        faults: list[Exception] = []

        async def answer() -> None:
            try:
                while True:
                    await asyncio.sleep(_POLL_S)
                    if self.reader.is_asking(run_id):
                        if not approvals:
                            break
                        await approvals.answer(self.reader.info(run_id).questions)
            except Exception as error:
                faults.append(error)
            await self._post(run_id, "stop", {"status": "paused", "grace": None})

        async def start() -> None:
            await starting
            answering.append(asyncio.create_task(answer()))

        try:
            result = await self._attend(start(), run_id)
        finally:
            for task in answering:
                task.cancel()
        if faults:
            raise faults[0]
        return result


def _members(tasks: Sequence[Task], researcher: Agent | str | None) -> dict[str, Agent]:
    """By the names of their toolsets."""
    agents = [task.agent for task in tasks]
    agents += [] if isinstance(researcher, str | None) else [researcher]
    return {f"@{n}": agent for n, agent in enumerate(agents)}
