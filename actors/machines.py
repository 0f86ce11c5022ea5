"""YAML machines and agents: load and check them here, then run them like any strategy."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from agent_engine.actors.agents import Agents
from agent_engine.actors.approvals import Approver
from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.runs import given
from agent_engine.engine import history
from agent_engine.engine.config import Grants
from agent_engine.engine.configure import check_models
from agent_engine.engine.errors import UsageError
from agent_engine.engine.library import Library
from agent_engine.engine.options import RunOptions, check_input
from agent_engine.engine.policies import Policies
from agent_engine.engine.results import RunResult
from agent_engine.engine.session import NO_MODEL
from agent_engine.engine.settings import in_memory
from agent_engine.engine.tools.spec import BASIC, CALL, LIST
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.problems import Alert
from agent_engine.strategies import BUNDLED_DIR

# Imported when they are used, as YAML and Jinja would slow down every start.
if TYPE_CHECKING:
    from agent_engine.strategies.machine.loading import Loaded
    from agent_engine.strategies.machine.shapes import Bundle
    from agent_engine.strategies.machine.view import MachineView

log = logging.getLogger(__name__)

# A file's path, or the document itself.
type Source = str | Path | Mapping[str, Json] | Loaded

# The names of the hooks object and of the tools that are given with one run.
_RUN_HOOKS = "hooks"
_RUN_TOOLS = "@tools"


class Machines(Agents):
    def register_hooks(self, name: str, hooks: Any, *, idempotent: bool = False) -> None:
        """Make an object, or a class to be given `args`, the hooks that files call `name`."""
        from agent_engine.strategies.machine.hooks import HookObject

        self._callbacks.targets[None, name] = HookObject(hooks, idempotent, self._bridge.finisher())

    def register_machine(self, strategy_id: str, source: Source) -> None:
        """Make a machine a strategy, which can then be a stage of `meta`."""
        loaded = _load(source, overridden=True)
        self._provide(loaded)
        self.add_artifact(*loaded.as_artifact(strategy_id))

    async def _run_machine(
        self,
        /,
        source: Source,
        input: Mapping[str, Json] | None = None,
        *,
        hooks: Any = None,
        tools: Sequence[Any] = (),
        approve: Approver | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> RunResult:
        """Run a machine or an agent. `hooks` is an object or a registered name, for every state."""
        from agent_engine.strategies.machine.hooks import HookObject

        run_id = run_id or history.new_run_id()
        is_object = hooks is not None and not isinstance(hooks, str)
        loaded = await asyncio.to_thread(_load, source, self.overrides_models(options))
        self._provide(loaded, None if is_object else hooks)
        forgets = loaded.in_memory and not in_memory(self.data_dir)
        if forgets and any(state.wait_for for state in loaded.checked().states):
            raise _not_stored("be sent a signal")
        async with AsyncExitStack() as undo:
            if hooks is not None or loaded.checked().hook_refs:
                finish = self._bridge.finisher()
                own = {_RUN_HOOKS: HookObject(hooks, False, finish)} if is_object else {}
                begun = forgets or not self.reader.exists(run_id)
                undo.enter_context(self._callbacks.lending(run_id, own, begun))
                undo.callback(self._drop_hook_instances, run_id)
            host = self._twin_in_memory() if forgets else self
            if forgets:
                undo.push_async_callback(host._stop)
                # Nobody else can reach this run to answer it.
                approve = approve or (lambda question: False)
            name = _RUN_HOOKS if is_object else hooks
            starting = host._begin_machine(loaded, input, name, tools, run_id, options)
            if approve is None:
                return await host._attend(starting, run_id)
            return await host._attend_questions(starting, run_id, approve)

    async def _submit_machine(
        self,
        /,
        source: Source,
        input: Mapping[str, Json] | None = None,
        *,
        hooks: str | None = None,
        tools: Sequence[Any] = (),
        run_id: str | None = None,
        **options: Any,
    ) -> str:
        """Start a machine or an agent, and return the run's id."""
        run_id = run_id or history.new_run_id()
        loaded = await asyncio.to_thread(_load, source, self.overrides_models(options))
        if loaded.in_memory and not in_memory(self.data_dir):
            raise _not_stored("be looked up later")
        self._provide(loaded, hooks)
        return await self._begin_machine(loaded, input, hooks, tools, run_id, options)

    async def _validate_machine(self, source: Source) -> list[Alert]:
        """Every mistake in a file and in those that it refers to. It needs no key."""
        loaded = await asyncio.to_thread(_load, source, False)
        alerts = list(loaded.alerts)
        if loaded.strategies:
            library = Library(self.data_dir, BUNDLED_DIR)
            for name, spot in loaded.strategies.items():
                try:
                    library.snapshot(self._session.sources, name, None)
                except UsageError as error:
                    alerts.append(spot.alert(str(error)))
            await library.close()
        return alerts

    async def _machine_view(self, run_id: str) -> MachineView:
        """A machine run's states and transitions, where it stands and what it waits for."""
        from agent_engine.strategies.machine.view import machine_view

        return await asyncio.to_thread(machine_view, self.reader, run_id)

    run_machine, arun_machine = blocking(_run_machine), awaitable(_run_machine)
    submit_machine, asubmit_machine = blocking(_submit_machine), awaitable(_submit_machine)
    validate_machine, avalidate_machine = blocking(_validate_machine), awaitable(_validate_machine)
    machine_view, amachine_view = blocking(_machine_view), awaitable(_machine_view)

    def overrides_models(self, options: Mapping[str, Any]) -> bool:
        """Whether a run with these options ignores the models that its files name."""
        return bool(options.get("model") or self.model or self._session.has_provider)

    def _provide(self, loaded: Loaded, wide_hooks: str | None = None) -> None:
        """Register what the files name and a journal cannot hold. None may be missing."""
        from agent_engine.strategies.machine.hooks import import_hooks

        names = [ref.name for ref in loaded.checked().hook_refs]
        for name in names + ([wide_hooks] if wide_hooks else []):
            if not isinstance(name, str):
                raise UsageError("Here `hooks` is a name. Pass the object to `register_hooks`.")
            if (None, name) in self._callbacks.targets:
                continue
            if name not in loaded.hook_classes:
                raise UsageError(
                    f'The hooks "{name}" are not registered. Call `register_hooks`, or pass '
                    f"--hooks {name}=FILE.py:CLASS."
                )
            self.register_hooks(name, import_hooks(name))
        for name, toolset in loaded.toolsets.items():
            self.register_toolset(name, toolset)

    async def _begin_machine(
        self,
        loaded: Loaded,
        input: Mapping[str, Json] | None,
        hooks: str | None,
        tools: Sequence[Any],
        run_id: str,
        options: dict[str, Any],
    ) -> str:
        bundle = loaded.checked()
        if not isinstance(input or {}, Mapping):
            raise UsageError(f"A machine's input is a JSON object, not {input!r:.60}.")
        for alert in loaded.alerts:
            log.warning("%s", alert)
        fields = {
            "goal": f"Machine: {bundle.machines[bundle.root].name}",
            "machine": bundle.as_json(),
            "input": dict(input or {}),
            "hooks": [hooks] if hooks else [],
            "toolsets": [_RUN_TOOLS] if tools else [],
            "run_id": run_id,
        }
        overridden = self.overrides_models(options)
        chosen = {"model": self.model} if overridden else self._own_models(bundle)
        chosen |= {"uses": bundle.strategies or None} | given(options) | {"strategy": "machine"}
        grants = self._grant_tools(loaded, tools, run_id)
        return await self._begin(
            check_input(fields), RunOptions.parse(chosen), run_id, grants=grants
        )

    def _grant_tools(self, loaded: Loaded, tools: Sequence[Any], run_id: str) -> Grants:
        from agent_engine.engine.tools.toolset import Toolset
        from agent_engine.strategies.agent.settings import KIND
        from agent_engine.strategies.machine.servers import journalled

        granted = {name: journalled(toolset) for name, toolset in loaded.toolsets.items()}
        settings: dict[str, Json] = {CALL: granted, LIST: granted}
        if tools:
            granted |= self._lend(run_id, {_RUN_TOOLS: Toolset(functions=list(tools), basic=False)})
            # The tool agents that its states start have them too.
            settings[KIND] = {
                name: {"toolsets": [BASIC, _RUN_TOOLS]} for name in (KIND, f"{KIND}-branch")
            }
        return Grants(settings)

    def _own_models(self, bundle: Bundle) -> dict[str, Any]:
        named = {spec: spec for spec in bundle.models if spec}
        for spec in named:
            try:
                check_models(RunOptions.parse({"model": spec}), self._session)
            except UsageError as error:
                raise UsageError(
                    f"An agent asks for {spec}, and --model would override that. {error}"
                ) from None
        needs_default = None in bundle.models or bundle.strategies
        return {"model": None if needs_default else next(iter(named), NO_MODEL), "models": named}

    def _drop_hook_instances(self, run_id: str) -> None:
        from agent_engine.strategies.machine.hooks import HookObject

        for target in list(self._callbacks.targets.values()):
            if isinstance(target, HookObject):
                target.instances.pop(run_id, None)

    def _policies(self) -> Policies:
        return self._origin._policies() if self._origin else super()._policies()

    def _twin_in_memory(self) -> Self:
        """An engine like this one that stores nothing."""
        twin, session = type(self)(data_dir=":memory:", model=self.model), self._session
        twin._origin = self
        # The data directory's prices and strategies still apply.
        overlay = session.sources.overlay_dir or (self.data_dir if self.data_dir.is_dir() else None)
        # It starts MCP servers of its own, which stop when it does.
        tool_ops = {name: twin._session.implementations[name] for name in (CALL, LIST)}
        twin._session = replace(
            session,
            sources=replace(session.sources, overlay_dir=overlay),
            implementations=session.implementations | tool_ops,
        )
        for name, loan in self._toolbox.loans[None].items():
            twin.register_toolset(name, loan.toolset)
        return twin


def _load(source: Source, overridden: bool) -> Loaded:
    from agent_engine.strategies.machine.loading import Loaded, load

    return source if isinstance(source, Loaded) else load(source, overridden=overridden)


def _not_stored(so_cannot: str) -> UsageError:
    return UsageError(
        f"This machine's persistence is in memory, so its run cannot {so_cannot} in a data "
        'directory. Set persistence.backend to local, or use data_dir=":memory:".'
    )
