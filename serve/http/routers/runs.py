"""Starting, listing and steering runs."""

import asyncio
import logging
from contextlib import aclosing, suppress
from dataclasses import dataclass, fields
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from pydantic import Field

from agent_engine.engine import journal
from agent_engine.engine.errors import ConflictError, EngineError
from agent_engine.engine.options import MAX_GOAL_CHARS
from agent_engine.engine.results import Question, RunInfo, RunResult, Status
from agent_engine.engine.store.erasing import Deletion
from agent_engine.engine.store.reader import RunFilter
from agent_engine.engine.views.feed import feed_for
from agent_engine.serve.http import starting
from agent_engine.serve.http.bodies import AnyJson, Body, Name, Options, Text
from agent_engine.serve.http.confined import ServedEngine
from agent_engine.serve.http.context import Engine, OwnRun, Who, owned
from agent_engine.serve.http.starting import RunRequest, unhurried

log = logging.getLogger(__name__)
router = APIRouter(tags=["runs"])

Wait = Annotated[float, Query(ge=0, le=3600)]
Key = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="Repeating it gives the same run."),
]
_SETTLED = (journal.DONE, journal.FAILED, journal.DROPPED)


@dataclass(kw_only=True)
class Run(RunResult):
    """A run's result so far, with what it was asked."""

    title: str
    strategy: str
    model: str
    created_at: float
    forked_from: str | None
    group: str | None
    owner: str | None
    last_seq: int
    questions: list[Question]

    @classmethod
    def of(cls, info: RunInfo) -> Run:
        values: dict[str, Any] = {
            name: getattr(info.result if hasattr(info.result, name) else info, name)
            for name in (field.name for field in fields(cls))
        }
        return cls(**values)


@dataclass
class RunPage:
    runs: list[Run]
    # Pass it as `cursor` for the next page. Null on the last.
    cursor: int | None


class ForkRequest(Options):
    generation: int | None = Field(None, ge=0, description="Keep this many generations.")
    event: int | None = Field(None, ge=1, description="Or keep this many events.")
    edits: dict[Text, Annotated[str, Field(min_length=1, max_length=MAX_GOAL_CHARS)]] | None = (
        Field(None, description="The new text of each candidate to replace.")
    )
    run_id: Name | None = None


class Signal(Body):
    channel: str = Field(max_length=200)
    value: AnyJson = None


class Approval(Body):
    op_id: str | None = Field(None, max_length=2000, description="Null answers every question.")
    approved: bool = True
    reason: str | None = Field(None, max_length=10_000)


async def on_start(engine: ServedEngine) -> None:
    """Take up the runs that a server left when it died."""
    async for _ in starting.takeovers(engine):
        for run_id in engine.reader.crashed("serve"):
            try:
                await engine.aresume(run_id, wait=False)
            except EngineError as error:
                log.warning("Run %s cannot be resumed: %s", run_id, error)


@router.post("/run")
async def run(
    engine: Engine, caller: Who, request: RunRequest, idempotency_key: Key = None
) -> RunResult:
    """Solve a goal, and wait for the result. The run goes on if the client hangs up."""
    return await engine.aresult(await starting.submit(engine, caller, request, idempotency_key))


@router.post("/runs", status_code=202)
async def submit_run(
    engine: Engine, caller: Who, request: RunRequest, idempotency_key: Key = None, seconds: Wait = 0
) -> Run:
    """Start a run, and answer at once, or within `seconds` as soon as it stops."""
    run_id = await starting.submit(engine, caller, request, idempotency_key)
    return Run.of(await after_waiting(engine, run_id, seconds))


@router.get("/runs")
async def list_runs(
    engine: Engine,
    caller: Who,
    status: Annotated[list[Status], Query(default_factory=list)],
    strategy: str | None = None,
    model: str | None = None,
    group: str | None = None,
    owner: str | None = None,
    forked_from: str | None = None,
    search: Annotated[str | None, Query(description="Part of the title or id.")] = None,
    since: Annotated[float | None, Query(description="Seconds since the epoch.")] = None,
    until: float | None = None,
    cursor: Annotated[int | None, Query(ge=0, lt=2**53)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> RunPage:
    """The newest first."""
    if caller.scope is not None and owner not in (None, caller.scope):
        return RunPage([], None)
    wanted = RunFilter(
        status, strategy, model, group, caller.scope or owner, forked_from, search, since, until
    )
    found, following = await asyncio.to_thread(engine.reader.page, wanted, cursor, limit)
    return RunPage([Run.of(info) for info in found], following)


@router.get("/runs/{run_id}")
async def get_run(run: OwnRun) -> Run:
    return Run.of(run)


@router.get("/runs/{run_id}/result")
async def wait_for_run(engine: Engine, run: OwnRun, seconds: Wait = 60) -> RunResult:
    """Wait until the run stops, or for this long. Its status is "running" if time ran out."""
    return (await after_waiting(engine, run.run_id, seconds)).result


@router.delete("/runs/{run_id}")
async def delete_run(engine: Engine, caller: Who, run: OwnRun) -> Deletion:
    """Remove a stopped run. Its forks stay whole, and are named."""
    deletion = await engine.adelete(run.run_id)
    visible = engine.reader.among(deletion.forks, caller.scope)
    deletion.forks = [fork for fork in deletion.forks if fork in visible]
    return deletion


@router.post("/runs/{run_id}/pause")
async def pause_run(engine: Engine, run: OwnRun) -> RunResult:
    """Stop a run once the calls in flight have been saved."""
    return await unhurried(engine.apause(run.run_id))


@router.post("/runs/{run_id}/cancel")
async def cancel_run(engine: Engine, run: OwnRun) -> RunResult:
    """End a run for good, with its best answer so far."""
    return await unhurried(engine.acancel(run.run_id))


@router.post("/runs/{run_id}/resume", status_code=202)
async def resume_run(engine: Engine, run: OwnRun, changes: Options | None = None) -> Run:
    """Go on with a stopped run, with any options changed."""
    starting.check_may_go_on(engine, run)
    engine.check_room()
    await unhurried(engine.aresume(run.run_id, wait=False, **(changes or Options()).options()))
    return _current(engine, run.run_id)


@router.post("/runs/{run_id}/fork", status_code=202)
async def fork_run(
    engine: Engine,
    caller: Who,
    run: OwnRun,
    request: ForkRequest | None = None,
    idempotency_key: Key = None,
) -> Run:
    """Start a new run from a generation, an event or the end of this one."""
    starting.check_may_go_on(engine, run)
    request = request or ForkRequest.model_construct()
    forking = engine.afork(
        run.run_id,
        generation=request.generation,
        event=request.event,
        run_id=starting.keyed_id(caller, request.run_id, idempotency_key),
        wait=False,
        **owned(engine, caller, request.options() | {"edits": request.edits}),
    )
    return _current(engine, (await unhurried(forking)).run_id)


@router.post("/runs/{run_id}/replay")
async def replay_run(engine: Engine, run: OwnRun) -> RunResult:
    """Reproduce the result from the journal alone. A divergence is a 409."""
    return await engine.areplay(run.run_id)


@router.post("/runs/{run_id}/signal", status_code=204)
async def signal_run(engine: Engine, run: OwnRun, signal: Signal) -> None:
    await engine.asignal(run.run_id, signal.channel, signal.value)


@router.post("/runs/{run_id}/approve", status_code=204)
async def approve_op(engine: Engine, run: OwnRun, approval: Approval) -> None:
    """Answer one of the run's `questions`, or all of them."""
    await engine.aapprove(run.run_id, approval.op_id, approval.approved, approval.reason)


@router.post("/runs/{run_id}/step")
async def step_run(engine: Engine, run: OwnRun) -> Run:
    """Release the phase that a run with `step` is holding, and wait until that phase is over."""
    if run.result.status != "running" or not run.questions:
        raise ConflictError(f'Run "{run.run_id}" is holding no phase. See its `questions`.')
    await engine.aapprove(run.run_id)
    waited_for = {question.op_id for question in run.questions}
    kinds = (journal.APPROVED, *_SETTLED)
    async with aclosing(feed_for(engine.data_dir).run(run.run_id, run.last_seq, kinds)) as events:
        async for event in events:
            (waited_for.discard if event.kind in _SETTLED else waited_for.add)(event.id)
            if not waited_for:
                break
    return _current(engine, run.run_id)


async def after_waiting(engine: ServedEngine, run_id: str, seconds: float) -> RunInfo:
    if seconds:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await engine.aresult(run_id)
    return engine.reader.info(run_id)


def _current(engine: ServedEngine, run_id: str) -> Run:
    return Run.of(engine.reader.info(run_id))
