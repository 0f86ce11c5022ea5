"""Extending an engine: plugins, whether registered or installed, and strategies that decide."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import TYPE_CHECKING, Any

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.bus import Bus
from agent_engine.actors.inline import Backend
from agent_engine.actors.lifecycle import Lifecycle
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.scope import Strategy
from agent_engine.engine.session import Placement, Session, Web
from agent_engine.engine.values import awaited, loaded
from agent_engine.engine.views.metastore import MetaStore
from agent_engine.strategies.kinds import IMPLEMENTATIONS, KINDS

if TYPE_CHECKING:
    from agent_engine.actors.context import BootstrapContext, StrategyModule, SystemContext
    from agent_engine.strategies.decide.decisions import DecidePort, StrategyKindFactory

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "agent_engine.plugins"


class Plugins(Lifecycle):
    _plugins: tuple[object, ...] = ()
    _installing: asyncio.Task[None] | None = None
    _installed = False

    def register_strategy(self, strategy_id: str, strategy: Strategy | DecidePort) -> None:
        """Make an `async def strategy(scope, input)` or a DecidePort a kind, and a strategy."""
        if hasattr(strategy, "decide"):
            port: Any = strategy
            self.register_kind(strategy_id, lambda workflow: port)
            super().register_strategy(strategy_id, loaded(self._session.kinds[strategy_id]))
        elif callable(strategy):
            super().register_strategy(strategy_id, strategy)
        else:
            raise UsageError(
                f'The strategy "{strategy_id}" must be an `async def`, or have a method `decide`.'
            )

    def register_kind(
        self, kind: str, factory: StrategyKindFactory, *, placement: Placement = "caller"
    ) -> None:
        """Let `factory(workflow)` make the DecidePort of each strategy of this `strategyKind`."""
        from agent_engine.strategies.decide import strategy

        if not callable(factory):
            raise UsageError(f'The factory of the kind "{kind}" is not a function.')
        self.register_implementation(
            strategy.op_of(kind), strategy.Decider(factory), placement=placement, idempotent=True
        )
        self._revise(kinds=self._session.kinds | {kind: strategy.decide})

    async def _register_plugin(
        self, plugin: StrategyModule | Callable[[BootstrapContext], Any]
    ) -> None:
        """Call the plugin's `register(ctx)` now. If it fails, nothing of it stays registered."""
        await self._apply(plugin, f'The plugin "{getattr(plugin, "__name__", _type_of(plugin))}"')

    async def _get_system_context(self) -> SystemContext:
        """The registries, the metastore and the bus. It does not start Ray."""
        from agent_engine.actors.context import SystemContext

        await self._load_installed()
        return SystemContext(self)

    async def _stop(self) -> None:
        try:
            await super()._stop()
            await self._bus.catch_up()
        finally:
            self._bus.pause()

    register_plugin, aregister_plugin = blocking(_register_plugin), awaitable(_register_plugin)
    get_system_context = blocking(_get_system_context)
    aget_system_context = awaitable(_get_system_context)

    @property
    def web(self) -> Web:
        """The routes, feeds and panels that plugins have added."""
        return self._session.web

    @cached_property
    def _metastore(self) -> MetaStore:
        return MetaStore(self.data_dir, self._session.secrets)

    @cached_property
    def _bus(self) -> Bus:
        return Bus(self._metastore, self._bridge)

    async def _backend(self) -> Backend:
        self._begin_opening()  # Ray starts meanwhile.
        await self._load_installed()
        self._bus.resume()
        return await super()._backend()

    async def _load_installed(self) -> None:
        """Register the entry points' plugins, once. An attached engine has them in its session."""
        if not self._installed and self._handoff is None:
            if self._installing is None or self._installing.done():
                self._installing = asyncio.create_task(self._install())
            await asyncio.shield(self._installing)

    def _modules_to_ship(self) -> Iterator[ModuleType]:
        for entry in entry_points(group=ENTRY_POINT_GROUP):
            # `_install` says what is wrong with it.
            with suppress(Exception):
                yield import_module(entry.module)

    async def _install(self) -> None:
        found = await asyncio.to_thread(entry_points, group=ENTRY_POINT_GROUP)
        for entry in sorted(found, key=lambda entry: entry.name):
            own = self._session
            await self._apply_installed(entry)
            self._prefer(own)
        self._installed = True

    async def _apply_installed(self, entry: EntryPoint) -> None:
        package = entry.dist.name if entry.dist else entry.module
        name = f'The plugin "{entry.name}" ({entry.value})'
        mend = f' Mend or uninstall the package "{package}".'
        try:
            plugin = await asyncio.to_thread(entry.load)
        except Exception as error:
            raise _broken(f"{name} cannot be imported", error, mend) from error
        await self._apply(plugin, name, mend)

    async def _apply(self, plugin: Any, name: str, mend: str = "") -> None:
        from agent_engine.actors.context import BootstrapContext

        if plugin in self._plugins:
            return
        if not callable(getattr(plugin, "register", plugin)):
            raise UsageError(f"{name} is not a function and has no method `register`.{mend}")
        before, subscribed = self._session, self._bus.subscriptions
        try:
            made = plugin() if isinstance(plugin, type) else plugin
            await awaited(getattr(made, "register", made)(BootstrapContext(self)))
        except Exception as error:
            self._session = replace(before, id=self._session.id)
            self._revise()
            for subscription in self._bus.subscriptions - subscribed:
                self._bus.unsubscribe(subscription)
            raise _broken(f"{name} failed to register", error, mend) from error
        self._plugins += (plugin,)

    def _prefer(self, earlier: Session) -> None:
        """What the user registered wins over an installed plugin, though that loads later."""
        now = self._session
        implementations = {
            k: v for k, v in earlier.implementations.items() if v is not IMPLEMENTATIONS.get(k)
        }
        kinds = {k: v for k, v in earlier.kinds.items() if v is not KINDS.get(k)}
        added = dict(now.sources.added) | dict(earlier.sources.added)
        self._revise(
            implementations=now.implementations | implementations,
            kinds=now.kinds | kinds,
            sources=replace(now.sources, added=tuple(added.items())),
        )


def _type_of(value: object) -> str:
    return type(value).__name__


def _broken(what: str, error: Exception, mend: str) -> UsageError:
    log.debug("%s", what, exc_info=error)
    cause = str(error) if isinstance(error, EngineError) else f"{_type_of(error)}: {error}"
    return UsageError(f"{what}: {' '.join(cause.split()).rstrip('.')}.{mend}")
