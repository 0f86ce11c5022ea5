"""Where a batch stands, worked out from each of its runs."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent_engine.engine.budget import CAPS, GROUP, NANODOLLARS, Amount
from agent_engine.engine.results import RunResult, Status, Usage
from agent_engine.engine.store import groups
from agent_engine.engine.store.batches import (
    UNAPPLIED,
    BatchKind,
    Design,
    Item,
    batch_key,
    group_of,
    judge_of,
    read_definition,
    read_items,
    read_request,
)
from agent_engine.engine.store.leases import is_live
from agent_engine.engine.store.reader import StoredTexts
from agent_engine.engine.values import decode

type ItemState = Literal["pending", "running", "completed", "failed", "cancelled"]
type BatchStatus = Literal["running", "completed", "paused", "cancelled", "interrupted", "crashed"]
ENDED = ("completed", "failed", "cancelled")


@dataclass(slots=True)
class Progress:
    """Runs by state. One that stopped part-way is pending again."""

    total: int
    pending: int = 0
    running: int = 0
    completed: int = 0
    failed: int = 0
    cancelled: int = 0


@dataclass(slots=True)
class BatchInfo:
    batch_id: str
    kind: BatchKind
    title: str
    owner: str | None
    created_at: float
    status: BatchStatus
    stop_reason: str | None
    error: str | None
    progress: Progress
    # How many of the completed reached their target, and how many a budget cut short.
    converged: int
    out_of_budget: int
    mean_score: float | None
    # Everything charged to its budget: judges, and goals since removed or tried again, too.
    usage: Usage
    total_cost: float | None
    total_calls: int | None
    parallel: int
    notes: list[str]


@dataclass(slots=True)
class BatchItem:
    """One goal of a batch, or one run of an experiment."""

    goal_id: str
    goal: str
    arm: str | None
    repeat: int
    run_id: str
    state: ItemState
    error: str | None
    # None until its run has started.
    result: RunResult | None
    # In an experiment, the fixed judge's run: its answer is the critique.
    verdict: RunResult | None


class Standing(NamedTuple):
    """What is known of a run without reading any of its text."""

    status: Status
    stop_reason: str | None
    converged: bool
    answered: bool
    score: float | None
    elapsed_s: float
    usage: Usage
    held: Amount

    @property
    def out_of_budget(self) -> bool:
        return (self.stop_reason or "").removeprefix(GROUP) in CAPS


def standings(db: sqlite3.Connection, batch_id: str, *run_ids: str) -> dict[str, Standing]:
    """Of every run that draws on a batch's budget, or of those named."""
    found = {}
    # The plus keeps SQLite from choosing the index by group.
    among = f"run_id IN ({', '.join('?' * len(run_ids))}) AND +" if run_ids else ""
    rows = db.execute(
        "SELECT run_id, status, summary, held, process, lease_until FROM runs "
        f"WHERE {among}group_name = ?",
        (*run_ids, group_of(batch_id)),
    )
    for id, status, summary, held, *lease in rows:
        result = decode(summary)["result"]
        found[id] = Standing(
            "crashed" if status == "running" and not is_live(*lease) else status,
            result["stop_reason"],
            result["converged"],
            result["answer"] is not None,
            result["score"],
            result["elapsed_s"],
            Usage(**result["usage"]),
            Amount(*decode(held)),
        )
    return found


def state_of(item: Item, runs: dict[str, Standing], design: Design | None) -> ItemState:
    run = runs.get(item.run_id)
    if item.error not in (None, UNAPPLIED):
        return "failed"
    if item.error and run and run.status == "completed":
        return "pending"
    if run and run.status == "completed" and run.answered and design and design.judge:
        judge = runs.get(judge_of(item.run_id))
        if judge is None or judge.status not in ENDED:
            run = judge
    if run is None:
        return "pending"
    match run.status:
        case "running" | "completed" | "failed" | "cancelled":
            return run.status
    return "pending"


def total_usage(usages: list[Usage]) -> Usage:
    costs = [usage.cost_usd for usage in usages]
    return Usage(
        sum(usage.calls for usage in usages),
        sum(usage.input_tokens for usage in usages),
        sum(usage.output_tokens for usage in usages),
        None if None in costs else sum(round((c or 0) * NANODOLLARS) for c in costs) / NANODOLLARS,
    )


def status_of(db: sqlite3.Connection, batch_id: str) -> BatchStatus:
    query = "SELECT status, process, lease_until FROM batches WHERE key = ?"
    status, *lease = db.execute(query, (batch_key(db, batch_id),)).fetchone()
    return "crashed" if status == "running" and not is_live(*lease) else status


def batch_info(db: sqlite3.Connection, batch_id: str) -> BatchInfo:
    key = batch_key(db, batch_id)
    query = (
        "SELECT kind, title, owned_by, created_at, stop_reason, error FROM batches WHERE key = ?"
    )
    kind, title, owner, created_at, reason, error = db.execute(query, (key,)).fetchone()
    definition, items, runs = read_definition(db, key), read_items(db, key), standings(db, batch_id)
    states = [state_of(item, runs, definition.design) for item in items]
    done = [runs[i.run_id] for i, state in zip(items, states, strict=True) if state == "completed"]
    # Each arm's own judge is no measure of an experiment.
    scores = [run.score for run in done if run.score is not None and kind == "batch"]
    limits = groups.standing(db, group_of(batch_id))[0]
    return BatchInfo(
        batch_id=batch_id,
        kind=kind,
        title=title,
        owner=owner,
        created_at=created_at,
        status=status_of(db, batch_id),
        stop_reason=reason,
        error=error,
        progress=Progress(len(items), **Counter[str](states)),
        converged=sum(run.converged for run in done),
        out_of_budget=sum(run.out_of_budget for run in done),
        mean_score=round(sum(scores) / len(scores), 6) if scores else None,
        usage=total_usage([run.usage for run in runs.values()]),
        total_cost=limits.max_cost,
        total_calls=limits.max_calls,
        parallel=definition.parallel,
        notes=definition.notes,
    )


def list_batches(
    db: sqlite3.Connection, kind: BatchKind | None, limit: int, offset: int, owner: str | None
) -> list[BatchInfo]:
    rows = db.execute(
        "SELECT batch_id FROM batches WHERE kind = coalesce(?, kind) "
        "AND owned_by IS coalesce(?, owned_by) ORDER BY key DESC LIMIT ? OFFSET ?",
        (kind, owner, limit, offset),
    )
    return [batch_info(db, batch_id) for (batch_id,) in rows.fetchall()]


def batch_items(
    db: sqlite3.Connection, batch_id: str, offset: int = 0, limit: int | None = None
) -> Iterator[BatchItem]:
    key = batch_key(db, batch_id)
    design = read_definition(db, key).design

    def result(run_id: str) -> RunResult | None:
        if run_id not in runs:
            return None
        (summary,) = db.execute("SELECT summary FROM runs WHERE run_id = ?", (run_id,)).fetchone()
        fields = StoredTexts(db).load(summary)["result"]
        return RunResult(**fields | {"status": runs[run_id].status, "usage": runs[run_id].usage})

    for position, item in enumerate(read_items(db, key, offset, limit), offset):
        runs = standings(db, batch_id, item.run_id, judge_of(item.run_id))
        own = result(item.run_id)
        yield BatchItem(
            goal_id=item.goal_id,
            goal=read_request(db, key, position).goal,
            arm=item.arm,
            repeat=item.repeat,
            run_id=item.run_id,
            state=state_of(item, runs, design),
            error=item.error or (own.error if own else None),
            result=own,
            verdict=result(judge_of(item.run_id)),
        )
