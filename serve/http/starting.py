"""Starting a goal for a caller, and going on with a stored run. A hang-up stops neither."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from hashlib import sha256
from typing import Any

from pydantic import Field

from agent_engine.actors.jobs import named_scorer
from agent_engine.engine.errors import UsageError
from agent_engine.engine.options import MAX_GOAL_CHARS
from agent_engine.engine.results import RunInfo
from agent_engine.engine.store.leases import LEASE_SECONDS
from agent_engine.engine.wiring.compiled import load_wiring
from agent_engine.serve.http import trust
from agent_engine.serve.http.bodies import JsonObject, Name, Options
from agent_engine.serve.http.confined import ServedEngine
from agent_engine.serve.http.context import owned
from agent_engine.serve.http.errors import ForbiddenError
from agent_engine.serve.http.policy import Caller


class RunRequest(Options):
    goal: str = Field(min_length=1, max_length=MAX_GOAL_CHARS)
    input: JsonObject | None = Field(None, description="More fields for the strategy.")
    run_id: Name | None = Field(None, description="Using it again never starts a second run.")
    scorer: Name | None = Field(None, description="The name of one of the operator's scorers.")


async def submit(
    engine: ServedEngine, caller: Caller, request: RunRequest, idempotency_key: str | None = None
) -> str:
    """The run's id."""
    options = checked(engine, caller, request)
    run_id = keyed_id(caller, request.run_id, idempotency_key)
    return await unhurried(
        engine.asubmit(request.goal, input=request.input, run_id=run_id, **options)
    )


def checked(
    engine: ServedEngine,
    caller: Caller,
    request: RunRequest,
    snapshot: Callable[[str, str | None], str] | None = None,
) -> dict[str, Any]:
    """The keyword arguments for `submit`, if the caller may run this.

    The registry looks at every file for each snapshot, so a batch gives a cached `snapshot`.
    """
    options = owned(engine, caller, {"watch": True} | request.options())
    wanted = options.get("strategy", engine.strategy_id), options.get("profile")
    wiring = load_wiring((snapshot or engine.registry.snapshot)(*wanted))
    trust.check_run(wiring, request.input or {}, engine.policy, engine.strategy_id)
    if request.scorer is not None:
        options |= named_scorer(engine.data_dir, request.scorer)
    return options


def check_may_go_on(engine: ServedEngine, run: RunInfo) -> None:
    """A run that no caller started may hold commands that the operator never offered."""
    if run.owner is None:
        wiring = load_wiring(engine.reader.config(run.run_id)["snapshot"])
        if trust.reaches_code(wiring, engine.reader.input(run.run_id), engine.policy):
            raise ForbiddenError(
                f'Run "{run.run_id}" uses local files, commands or code. Go on with it from the '
                "command line or from Python."
            )


async def takeovers(engine: ServedEngine) -> AsyncIterator[None]:
    """Yields whenever it is worth looking for what a server left when it died."""
    if engine.session.id.startswith("serve:"):
        yield
        # If it died on another host, as a replaced pod does, that shows when its leases run out.
        await asyncio.sleep(LEASE_SECONDS + 1)
        yield


def keyed_id(caller: Caller, run_id: str | None, idempotency_key: str | None) -> str | None:
    if idempotency_key is None:
        return run_id
    if run_id is not None:
        raise UsageError("Give a run_id or an Idempotency-Key, not both.")
    return "key-" + sha256(f"{caller.owner}\n{idempotency_key}".encode()).hexdigest()[:24]


async def unhurried[T](work: Coroutine[Any, Any, T]) -> T:
    """Finishes even if the request is cancelled, so that no run is left half started."""
    task = asyncio.create_task(work)
    _under_way.add(task)
    task.add_done_callback(_under_way.discard)
    return await asyncio.shield(task)


_under_way: set[asyncio.Task[Any]] = set()
