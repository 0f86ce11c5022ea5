"""Calls into the long-lived actors as if they were the objects that they wrap."""

import asyncio
import gc
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agent_engine.engine.dispatch.ports import Local, Service
from agent_engine.engine.errors import EngineError

log = logging.getLogger(__name__)

# A method's name and arguments.
type Call = tuple[str, tuple[Any, ...], dict[str, Any]]
# These last until a run stops, and would hold up whatever crossed with them.
_LONG_CALLS = ("wait", "interrupt")
RAY_DIED = "Ray has died. Whatever was committed is safe, and runs can be resumed."
COLLECT_AFTER = 50_000


@dataclass(frozen=True)
class Home:
    """Where the actors of one data directory live."""

    data_dir: Path
    node_id: str
    namespace: str
    log_level: str
    # Whether Ray collects metrics.
    observed: bool = False


class Shell:
    """The base of the long-lived actors. An EngineError crosses Ray as a value, without a log."""

    _local: Local[Any]

    async def invoke(self, calls: list[Call]) -> list[Any]:
        return await asyncio.gather(*map(self._answer, calls))

    async def _answer(self, call: Call) -> Any:
        try:
            return await self._local.invoke(*call)
        except EngineError as error:
            return error
        except Exception as error:
            # The calls that crossed with this one are none the worse.
            log.exception("%s raised", call[0])
            return EngineError(f"The {type(self).__name__} actor failed: {error!r}")


def settle_in(home: Home) -> None:
    """Prepare an actor's process."""
    logging.basicConfig()
    logging.getLogger("agent_engine").setLevel(home.log_level.upper())
    # Thousands of calls in flight are live objects that frequent collections would scan in vain.
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER, 20, 20)


class Remote[T](Service[T]):
    """A named actor on the data directory's node, created if need be and restarted by Ray.

    Calls wait out a restart and are then repeated, so every method must be safe to run twice.
    """

    def __init__(self, actor: type, home: Home, lost: asyncio.Future[None] | None = None) -> None:
        self._lost = lost
        self._create: Callable[[], Any] = lambda: (
            ray.remote(actor)
            .options(
                name=actor.__name__,
                namespace=home.namespace,
                get_if_exists=True,
                lifetime="detached",
                num_cpus=0,
                max_restarts=-1,
                max_task_retries=-1,
                max_concurrency=100_000,
                enable_task_events=False,
                scheduling_strategy=NodeAffinitySchedulingStrategy(home.node_id, soft=False),
            )
            .remote(home)
        )
        self._name = actor.__name__
        self._gathered: list[Call] = []
        self.handle: Any = self._create()

    async def invoke(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = name, args, kwargs
        if name in _LONG_CALLS:
            [result] = await self._send([call])
        else:
            # Calls made at the same moment cross together, as a crossing costs more than most.
            if not self._gathered:
                self._crossing = asyncio.create_task(self._send_gathered())
            place = len(self._gathered)
            self._gathered.append(call)
            result = (await asyncio.shield(self._crossing))[place]
        if isinstance(result, EngineError):
            raise result
        return result

    async def _send_gathered(self) -> list[Any]:
        calls, self._gathered = self._gathered, []
        return await self._send(calls)

    async def _send(self, calls: list[Call]) -> list[Any]:
        try:
            try:
                return await self._ask(calls)
            except RayActorError:
                # Ray does not restart an actor that an operator has killed.
                self.handle = self._create()
                return await self._ask(calls)
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            return [EngineError(f"The {self._name} actor failed: {cause}") for _ in calls]

    async def _ask(self, calls: list[Call]) -> list[Any]:
        if self._lost is None:
            return list(await self.handle.invoke.remote(calls))
        if not self._lost.done():
            reply = asyncio.wrap_future(self.handle.invoke.remote(calls).future())
            await asyncio.wait([reply, self._lost], return_when=asyncio.FIRST_COMPLETED)
            if reply.done():
                return list(reply.result())
        return [EngineError(RAY_DIED) for _ in calls]
