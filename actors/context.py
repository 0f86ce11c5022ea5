"""What advanced code and plugins are handed: the engine's registries, its metastore and its bus."""

import inspect
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from agent_engine.engine.errors import UsageError
from agent_engine.engine.library import Library
from agent_engine.engine.session import Panel
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.registry import Registry
from agent_engine.strategies import BUNDLED_DIR
from agent_engine.strategies.decide.ports import JournalledDecisions, WiredOps

if TYPE_CHECKING:
    from agent_engine.actors.plugins import Plugins

WORKSPACES = ("dashboard", "wiring", "runs", "lab", "analytics")


class SystemContext:
    def __init__(self, engine: Plugins) -> None:
        self._engine = engine
        self.data_dir = engine.data_dir
        self.metastore = engine._metastore
        self.bus = engine._bus
        # The two of BaseDecisionStrategy's five ports that the engine provides.
        self.decisions = JournalledDecisions(self.metastore)
        self.wiring = WiredOps()

    @property
    def registry(self) -> Registry:
        """The artifacts of every kind, as they are now. Use it from one thread."""
        registry = self._library.registry(self._engine._session.sources)
        registry.refresh()
        return registry

    @property
    def implementations(self) -> list[str]:
        return sorted(self._engine._session.implementations)

    @property
    def strategy_kinds(self) -> list[str]:
        return sorted(self._engine._session.kinds)

    @cached_property
    def _library(self) -> Library:
        return Library(self.data_dir, BUNDLED_DIR)


class BootstrapContext(SystemContext):
    """What a plugin's `register` is given."""

    def __init__(self, engine: Plugins) -> None:
        super().__init__(engine)
        self.register_implementation = engine.register_implementation
        self.register_strategy = engine.register_strategy
        self.register_kind = engine.register_kind
        self.register_gate = engine.register_gate
        self.add_artifact = engine.add_artifact

    def add_artifacts(self, folder: str | Path) -> None:
        """Add every artifact under `folder/strategies`, as with `add_artifact`."""
        if not (files := sorted(Path(folder).glob("strategies/**/*.json"))):
            raise UsageError(f"{Path(folder, 'strategies')}: there are no JSON files here.")
        for file in files:
            self.add_artifact(file.relative_to(folder).as_posix(), file.read_text("utf-8-sig"))

    def add_routes(self, factory: Callable[[Any], Any]) -> None:
        """Serve the FastAPI APIRouter that `factory(engine)` returns."""
        if not callable(factory) or hasattr(factory, "routes"):
            raise UsageError("add_routes takes a function of the engine that returns an APIRouter.")
        self._extend(routes=(*self._engine.web.routes, factory))

    def add_feed(self, name: str, feed: Callable[[Any], AsyncIterator[Json]]) -> None:
        """Stream to each client the JSON values that `feed(engine)` yields."""
        if not inspect.isasyncgenfunction(feed):
            raise UsageError(f'The feed "{name}" must be an `async def` that yields.')
        self._extend(feeds=self._engine.web.feeds | {_checked(name): feed})

    def add_panel(self, id: str, title: str, workspace: str, source: str) -> None:
        """Show in the control panel the JSON of a route ("/path") or of a feed (its name)."""
        web = self._engine.web
        if workspace not in WORKSPACES:
            raise UsageError(f"A workspace is one of {', '.join(WORKSPACES)}, not {workspace!r}.")
        # The control panel sends its token along, so a source must not lead to another host.
        if source not in web.feeds and not re.fullmatch(r"(/[\w.~-]+)+/?(\?[\w.~=&%-]*)?", source):
            raise UsageError(
                f'The source of panel "{id}" is a path such as "/my/route", or the name of a '
                f"feed that was added before it, not {source!r:.60}."
            )
        self._extend(panels=web.panels | {_checked(id): Panel(id, title, workspace, source)})

    def _extend(self, **changes: Any) -> None:
        self._engine._revise(web=replace(self._engine.web, **changes))


class StrategyModule(Protocol):
    """A plugin. `register` may be async, and a plain function may stand in for the object."""

    def register(self, ctx: BootstrapContext, /) -> Any: ...


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise UsageError(f"A name is up to 64 letters, digits, `_` and `-`, not {name!r:.60}.")
    return name
