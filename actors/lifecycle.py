"""An engine's settings, what is registered with it, and starting and stopping it."""

import asyncio
import inspect
import logging
import secrets
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Self

from agent_engine.actors import startup
from agent_engine.actors.bridge import Bridge, awaitable, blocking
from agent_engine.actors.inline import Backend, InlineBackend
from agent_engine.engine.callbacks import CALLBACK, Callbacks
from agent_engine.engine.configure import client_modules
from agent_engine.engine.dispatch.scheduler import Scheduler
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.gates import Gate
from agent_engine.engine.models.endpoints import ENV_NAMES, KEY_NAMES
from agent_engine.engine.models.messages import LlmProvider
from agent_engine.engine.policies import Policies, load_policies
from agent_engine.engine.scope import Strategy
from agent_engine.engine.session import Implementation, Placement, Session, Sources, client_of
from agent_engine.engine.settings import environment, find_data_dir, in_memory, token_variables
from agent_engine.engine.store.reader import RunReader
from agent_engine.engine.store.writer import RunWriter
from agent_engine.engine.values import Json
from agent_engine.strategies.kinds import IMPLEMENTATIONS, KINDS

if TYPE_CHECKING:
    from agent_engine.actors.cluster import RayBackend

log = logging.getLogger(__name__)

# How long a stop waits for replies that are already being paid for.
GRACE_S = 2.0


@dataclass(frozen=True)
class Handoff:
    """Lets another process on the same Ray, such as a Serve replica, act for an engine."""

    data_dir: Path
    strategy_id: str
    model: str | None
    session_id: str


class Lifecycle:
    def __init__(
        self,
        strategy_id: str | None = None,
        data_dir: str | Path | None = None,
        debug: bool = False,
        llm_provider: LlmProvider | None = None,
        config_overlay_dir: str | Path | None = None,
        model: str | None = None,
        address: str | None = None,
        runtime: Literal["ray", "inline"] = "ray",
        *,
        dashboard: bool = False,
        name: str = "client",
    ) -> None:
        if runtime not in ("ray", "inline"):
            raise UsageError(f'runtime is "ray" or "inline", not {runtime!r}.')
        if llm_provider is not None and not callable(getattr(llm_provider, "call", None)):
            raise UsageError("An llm_provider needs a method `call(request)`.")
        overlay = Path(config_overlay_dir).expanduser().resolve() if config_overlay_dir else None
        if overlay is not None and not overlay.is_dir():
            raise UsageError(f"{overlay}: the overlay directory does not exist.")
        stays_here = getattr(llm_provider, "placement", None) == "caller"
        env = environment()
        self.strategy_id = strategy_id or env.get("AGENT_STRATEGY_ID", "beam-default")
        self.data_dir = find_data_dir(data_dir)
        if in_memory(self.data_dir):
            runtime = "inline"
        self.model, self.debug, self.name = model, debug, name
        self.connection: startup.Connection | None = None
        self.address, self._runtime, self._dashboard = address, runtime, dashboard
        self._session = Session(
            id=f"{name}:{secrets.token_hex(8)}/0",
            sources=Sources(overlay),
            env={variable: env[variable] for variable in ENV_NAMES if variable in env},
            provider=llm_provider,
            provider_placement="caller" if stays_here else "pool",
            implementations=dict(IMPLEMENTATIONS),
            kinds=dict(KINDS),
        )
        # What a private Ray's workers will need: modules, and the client of a model.
        self._preload: list[str] = []
        self._first_model = model
        self._published: str | None = None
        self._handoff: Handoff | None = None
        self._bridge = Bridge()
        self._opening: asyncio.Task[Backend] | None = None
        self._undo = AsyncExitStack()
        if debug:
            logging.basicConfig()
            logging.getLogger("agent_engine").setLevel(logging.DEBUG)

    def register_implementation(
        self,
        key: str,
        implementation: Any,
        *,
        placement: Placement = "pool",
        idempotent: bool = False,
        timeout_s: float | None = None,
        resources: dict[str, float] | None = None,
    ) -> None:
        """Make `implementation(input[, context])`, or its `run` method, an op for later runs."""
        function: Callable[..., Any] = getattr(implementation, "run", implementation)
        if not callable(function):
            raise UsageError(f'The implementation of "{key}" is not a function.')
        if placement not in ("pool", "task", "caller"):
            raise UsageError(f'placement is "pool", "task" or "caller", not {placement!r}.')
        if resources and placement != "task":
            raise UsageError('Only an implementation with placement="task" can take resources.')
        entry = Implementation(function, placement, idempotent, timeout_s, resources or {})
        self._revise(implementations=self._session.implementations | {key: entry})

    def register_strategy(self, strategy_id: str, strategy: Strategy) -> None:
        """Make `async def strategy(scope, input)` a kind, and a strategy of the same name."""
        self._revise(kinds=self._session.kinds | {strategy_id: strategy})
        if (path := f"strategies/{strategy_id}/workflow.json") not in dict(
            self._session.sources.added
        ):
            self.add_artifact(path, {"strategyKind": strategy_id})

    def register_gate(self, gate: Gate) -> None:
        if not isinstance(gate, Gate):
            raise UsageError(f"A gate is an instance of a subclass of Gate, not {gate!r:.60}.")
        if inspect.iscoroutinefunction(gate.before) or inspect.iscoroutinefunction(gate.after):
            raise UsageError("A gate's methods cannot be async. Do the waiting in an op.")
        self._revise(gates=[*self._session.gates, gate])

    def add_artifact(self, path: str, document: Json) -> None:
        """Add an artifact that lives in memory. A file at the same path takes its place."""
        from agent_engine.engine.wiring.artifacts import parse_artifact, to_text
        from agent_engine.engine.wiring.sources import full_path

        artifact = parse_artifact(full_path(path), to_text(document))
        added = dict(self._session.sources.added) | {artifact.path: artifact.text}
        self._revise(sources=replace(self._session.sources, added=tuple(added.items())))

    async def _start(self) -> None:
        """Start Ray and the actors now. Otherwise the first run does."""
        await self._backend()

    async def _stop(self) -> None:
        """Interrupt this engine's unfinished runs, which stay resumable, and let go of Ray."""
        opening, self._opening = self._opening, None
        if opening is not None:
            if not opening.done():
                await asyncio.wait([opening])
            opening.exception()
            self._published = None
            await asyncio.shield(self._undo.aclose())

    async def _keep_alive(self) -> None:
        """Wait for ever, or raise EngineError if Ray dies: a server should then be restarted."""
        await (await self._backend()).wait_until_lost()

    keep_alive = blocking(_keep_alive)
    start, astart = blocking(_start), awaitable(_start)
    stop, astop = blocking(_stop), awaitable(_stop)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        try:
            await self.astart()
        except BaseException:
            await self.astop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.astop()

    def handoff(self) -> Handoff:
        self.start()
        return Handoff(self.data_dir, self.strategy_id, self.model, self._session.id)

    @classmethod
    def attach(cls, handoff: Handoff) -> Self:
        from agent_engine.actors import sessions

        engine = cls(handoff.strategy_id, handoff.data_dir, model=handoff.model)
        engine._session = sessions.fetch(handoff.session_id)
        engine._handoff, engine._published = handoff, handoff.session_id
        return engine

    @property
    def is_open(self) -> bool:
        opening = self._opening
        return opening is not None and opening.done() and opening.exception() is None

    @cached_property
    def reader(self) -> RunReader:
        return RunReader(self.data_dir)

    @cached_property
    def _callbacks(self) -> Callbacks:
        callbacks = Callbacks()
        self.register_implementation(CALLBACK, callbacks, placement="caller")
        return callbacks

    @cached_property
    def _writer(self) -> RunWriter:
        return RunWriter(self.data_dir)

    def _modules_to_ship(self) -> Iterable[ModuleType]:
        """Installed code that a cluster's other nodes may lack."""
        return ()

    def _policies(self) -> Policies:
        return load_policies(self.data_dir, self._session.sources.overlay_dir)

    def _revise(self, **changes: Any) -> None:
        # Runs under way keep the session that they started with.
        client, _, version = self._session.id.rpartition("/")
        self._session = replace(self._session, id=f"{client}/{int(version) + 1}", **changes)

    def _begin_opening(self) -> asyncio.Task[Backend]:
        opening = self._opening
        if opening is None or (opening.done() and opening.exception() is not None):
            self._opening = opening = asyncio.create_task(self._open())
        return opening

    async def _backend(self) -> Backend:
        """Started, and holding the current session."""
        backend = await asyncio.shield(self._begin_opening())
        if self._published != self._session.id:
            backend.publish(self._session)
            self._published = self._session.id
        return backend

    async def _open(self) -> Backend:
        async with AsyncExitStack() as undo:
            self._bridge.hold()
            undo.callback(self._bridge.release)
            # A damaged store or policy file is reported before Ray has been waited for.
            store_file, policies = self.reader.database.path, self._policies()
            backend: Backend
            if self._runtime == "inline":
                backend = InlineBackend(self.data_dir)
            else:
                level = "debug" if self.debug else policies.logging.level
                backend = await self._open_ray(undo, store_file, level)
            undo.push_async_callback(backend.close)
            if self._handoff is None:
                undo.push_async_callback(self._interrupt_runs, backend)
            self._undo = undo.pop_all()
        return backend

    async def _open_ray(self, undo: AsyncExitStack, store_file: Path, level: str) -> RayBackend:
        modules = self._modules_to_ship() if self.address else ()
        preload = self._preload + client_modules(self._first_model, self._session)
        hidden = [*KEY_NAMES, *token_variables()]
        self.connection = await asyncio.to_thread(
            startup.connect, self.address, self._dashboard, self.debug, hidden, modules, preload
        )
        undo.push_async_callback(asyncio.to_thread, self.connection.close)
        from agent_engine.actors.cluster import RayBackend

        return RayBackend(
            self.data_dir, store_file, level, self.connection.private, self._dashboard
        )

    async def _interrupt_runs(self, backend: Backend) -> None:
        client = client_of(self._session.id)
        if self.reader.running_under(client):
            # If the scheduler cannot be reached, the runs show as crashed and resume as well.
            with suppress(EngineError, TimeoutError):
                async with asyncio.timeout(GRACE_S + 10):
                    await backend.scheduler.call(Scheduler.interrupt, client, GRACE_S)
