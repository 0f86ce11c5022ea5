"""Many goals under one budget: each is an ordinary run with a stable id."""

import asyncio
import re
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.jobs import Jobs
from agent_engine.engine.budget import Limits
from agent_engine.engine.configure import check_models
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.goals import DEFAULT_TOTAL_COST, Goals
from agent_engine.engine.options import RunOptions
from agent_engine.engine.store.batches import (
    FUNCTION,
    BatchKind,
    BatchStore,
    Definition,
    Lease,
    NewBatch,
    Request,
    batch_key,
    distinct_requests,
    read_definition,
)
from agent_engine.engine.store.database import Database
from agent_engine.engine.views import batches as views
from agent_engine.engine.views.batches import BatchInfo, BatchItem

ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MAX_PARALLEL = 256
DEFAULT_PARALLEL = 4

_PORTFOLIO_PARALLEL = 2
_POLL_S = 0.1


class Batches(Jobs):
    async def _batch(
        self,
        /,
        goals: Goals,
        *,
        batch_id: str | None = None,
        total_cost: float | None = None,
        total_calls: int | None = None,
        parallel: int | None = None,
        retry_failed: bool = False,
        trust: bool = False,
        apply: bool = False,
        wait: bool = True,
        **options: Any,
    ) -> BatchInfo:
        """Solve a file's goals, a list of them, or that many of the portfolio's.

        `options` are `run`'s, for each goal. With the same file and options, or the same
        `batch_id`, only what is unfinished or new is run.
        """
        from agent_engine.actors.batch_plans import Plan

        limits = checked_limits(batch_id, total_cost, total_calls, parallel)
        plan = Plan(self, limits, self._default_total_cost())
        await plan.read(goals, trust)
        shared, _ = await plan.settle(options)
        settings = shared.options | {"watch": None}
        batch_id = batch_id or plan.name(settings)
        items = []
        for goal in plan.goals:
            request = await plan.request(goal, options)
            request.own_model = bool(goal.options.keys() & {"model", "judge_model", "models"})
            if apply and not request.options.get("files"):
                raise UsageError(f"{goal.place}: there are no files to apply a result to.")
            items.append((plan.item(batch_id, goal), request))
        # Goals that change the same files must each start from the last one's result.
        usual = 1 if apply else _PORTFOLIO_PARALLEL if isinstance(goals, int) else DEFAULT_PARALLEL
        definition = Definition(parallel or usual, plan.notes, plan.snapshots, apply)
        new = plan.finish(batch_id, settings, definition, items)
        return await self._launch_batch(new, plan.limits, plan.functions, retry_failed, wait)

    async def _resume_batch(
        self,
        batch_id: str,
        *,
        total_cost: float | None = None,
        total_calls: int | None = None,
        parallel: int | None = None,
        retry_failed: bool = False,
        wait: bool = True,
    ) -> BatchInfo:
        """Go on with what is unfinished of a batch or an experiment."""
        limits = checked_limits(None, total_cost, total_calls, parallel)
        for request in await asyncio.to_thread(self._kinds_of_request, batch_id):
            if any(str(value).startswith(FUNCTION) for value in request.options.values()):
                raise UsageError(
                    f'"{batch_id}" is scored by a Python function, which is not stored. To go on, '
                    "repeat the call that started it, with this id."
                )
            # A missing key is reported here, once, rather than by every goal.
            names = ("model", "judge_model", "models")
            chosen = RunOptions.parse({name: request.options.get(name) for name in names})
            check_models(chosen, self._session)
        await self._backend()
        lease = self._batch_store.claim(batch_id, limits, self._client_name)
        self._drive(lease, {}, retry_failed, parallel)
        return await self._attend_batch(batch_id, wait)

    async def _resume_own_batches(self) -> list[str]:
        """Take up the batches that stopped with a client of this name, and say how each went."""
        lines = []
        for batch_id in self._batch_store.left_by(self._client_name):
            try:
                await self._resume_batch(batch_id, wait=False)
                lines.append(f"Resumed {batch_id}.")
            except EngineError as error:
                lines.append(f"{batch_id} cannot be resumed: {error}")
        return lines

    async def _batch_result(self, batch_id: str) -> BatchInfo:
        """Wait until a batch stops, whichever process is running it."""
        if (driver := self._drivers.get(batch_id)) is not None:
            await asyncio.wait([driver])
        while True:
            with self._batch_store.database.read() as db:
                if views.status_of(db, batch_id) != "running":
                    break
            await asyncio.sleep(_POLL_S)
        return await self._batch_info(batch_id)

    async def _pause_batch(self, batch_id: str) -> BatchInfo:
        """Start no more goals, and stop those under way once their calls in flight are saved."""
        self._batch_store.ask(batch_id, "paused")
        return await self._batch_result(batch_id)

    async def _cancel_batch(self, batch_id: str) -> BatchInfo:
        """End a batch for good. Its results so far stay."""
        self._batch_store.ask(batch_id, "cancelled")
        if (await self._batch_result(batch_id)).status not in ("completed", "cancelled"):
            lease = self._batch_store.claim(batch_id, Limits(), "")
            self._batch_store.finish(lease, "cancelled", "cancelled", None)
        for run_id, run in self._runs_of(batch_id).items():
            if run.status not in views.ENDED:
                await self._cancel(run_id)
        return await self._batch_info(batch_id)

    async def _delete_batch(self, batch_id: str) -> None:
        """Remove a stopped batch and its runs. Their forks stay whole."""
        await asyncio.to_thread(self._batch_store.delete, batch_id, [*self._runs_of(batch_id)])

    async def _batch_info(self, batch_id: str) -> BatchInfo:
        return await self._view(lambda db: views.batch_info(db, batch_id))

    async def _batch_items(
        self, batch_id: str, offset: int = 0, limit: int | None = None
    ) -> list[BatchItem]:
        """Each goal's state and result, in the order given."""
        return await self._view(lambda db: list(views.batch_items(db, batch_id, offset, limit)))

    async def _batches(
        self,
        kind: BatchKind | None = None,
        limit: int = 50,
        offset: int = 0,
        owner: str | None = None,
    ) -> list[BatchInfo]:
        """Batches and experiments, the newest first."""
        return await self._view(lambda db: views.list_batches(db, kind, limit, offset, owner))

    async def _stop(self) -> None:
        """Interrupt this engine's batches and runs, which stay resumable, and let go of Ray."""
        await self._interrupt_batches(*self._drivers)
        await super()._stop()

    batch, abatch = blocking(_batch), awaitable(_batch)
    resume_batch, aresume_batch = blocking(_resume_batch), awaitable(_resume_batch)
    resume_own_batches = blocking(_resume_own_batches)
    aresume_own_batches = awaitable(_resume_own_batches)
    batch_result, abatch_result = blocking(_batch_result), awaitable(_batch_result)
    pause_batch, apause_batch = blocking(_pause_batch), awaitable(_pause_batch)
    cancel_batch, acancel_batch = blocking(_cancel_batch), awaitable(_cancel_batch)
    delete_batch, adelete_batch = blocking(_delete_batch), awaitable(_delete_batch)
    batch_info, abatch_info = blocking(_batch_info), awaitable(_batch_info)
    batch_items, abatch_items = blocking(_batch_items), awaitable(_batch_items)
    batches, abatches = blocking(_batches), awaitable(_batches)

    @cached_property
    def _batch_store(self) -> BatchStore:
        return BatchStore(Database(self.data_dir))

    @cached_property
    def _drivers(self) -> dict[str, asyncio.Task[None]]:
        return {}

    @property
    def _client_name(self) -> str:
        # From the session, as an attached engine acts under the name of the one that it serves.
        return self._session.id.rpartition(":")[0]

    def _default_total_cost(self) -> float:
        return DEFAULT_TOTAL_COST

    async def _view[T](self, read: Callable[[sqlite3.Connection], T]) -> T:
        """On a connection of its own, as a large batch would hold up those who share one."""

        def look() -> T:
            with closing(Database(self.data_dir)) as own, own.read() as db:
                return read(db)

        return await asyncio.to_thread(look)

    async def _launch_batch(
        self,
        new: NewBatch,
        limits: Limits,
        functions: Mapping[str, Any],
        retry_failed: bool,
        wait: bool,
    ) -> BatchInfo:
        store, client = self._batch_store, self._client_name
        # Not in a thread: an interruption must not come between the claim and its driver.
        if (lease := store.define(new, limits, client)) is None:
            return await (self._batch_result if wait else self._batch_info)(new.batch_id)
        self._drive(lease, functions, retry_failed, None)
        return await self._attend_batch(new.batch_id, wait)

    def _drive(
        self, lease: Lease, functions: Mapping[str, Any], retry_failed: bool, parallel: int | None
    ) -> None:
        from agent_engine.actors.batch_driver import Driver

        driver = Driver(self, self._batch_store, lease, functions)
        task = self._drivers[lease.batch_id] = asyncio.create_task(
            driver.drive(retry_failed, parallel)
        )

        def forget(_: object) -> None:
            if self._drivers.get(lease.batch_id) is task:
                del self._drivers[lease.batch_id]

        task.add_done_callback(forget)

    async def _attend_batch(self, batch_id: str, wait: bool) -> BatchInfo:
        """If a caller who waits is interrupted, so is the batch."""
        if not wait:
            return await self._batch_info(batch_id)
        try:
            return await self._batch_result(batch_id)
        except asyncio.CancelledError:
            await self._interrupt_batches(batch_id)
            raise

    async def _interrupt_batches(self, *batch_ids: str) -> None:
        drivers = [self._drivers[id] for id in batch_ids if id in self._drivers]
        for driver in drivers:
            if not driver.cancelling():
                driver.cancel()
        if drivers:
            await asyncio.wait(drivers)

    def _runs_of(self, batch_id: str) -> dict[str, views.Standing]:
        with self._batch_store.database.read() as db:
            runs = views.standings(db, batch_id)
        # A fork draws on the budget too, but is its maker's.
        return {id: run for id, run in runs.items() if id.startswith(f"{batch_id}:")}

    def _kinds_of_request(self, batch_id: str) -> list[Request]:
        with self._batch_store.database.read() as db:
            key = batch_key(db, batch_id)
            design = read_definition(db, key).design
            judges = [design.judge] if design and design.judge else []
            return distinct_requests(db, key) + judges


def checked_limits(
    batch_id: str | None, total_cost: float | None, total_calls: int | None, parallel: int | None
) -> Limits:
    if batch_id is not None and not re.fullmatch(ID_PATTERN, batch_id):
        raise UsageError(
            f"A batch's id is up to 64 letters, digits and `._-`, not {batch_id!r:.60}."
        )
    if parallel is not None and not (isinstance(parallel, int) and 1 <= parallel <= MAX_PARALLEL):
        raise UsageError(f"parallel is a whole number from 1 to {MAX_PARALLEL}, not {parallel!r}.")
    try:
        return Limits(
            **RunOptions.parse({"max_cost": total_cost, "max_calls": total_calls}).given()
        )
    except UsageError as error:
        raise UsageError(str(error).replace("max_", "total_", 1)) from None
