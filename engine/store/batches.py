"""What a batch was asked to do, and who is driving it. Its progress is that of its runs."""

import sqlite3
import time
from typing import Literal

import msgspec
from msgspec import Struct

from agent_engine.engine.budget import Limits
from agent_engine.engine.errors import ConflictError, NotFoundError
from agent_engine.engine.store import erasing, groups
from agent_engine.engine.store.database import Database
from agent_engine.engine.store.leases import LEASE_SECONDS, is_live, this_process
from agent_engine.engine.values import Json, encode

type BatchKind = Literal["batch", "experiment"]
# Starts what stands in the stored options for a scorer that is a Python function.
FUNCTION = "function:"
# An item's error from the start of its run until its files are written: a stop may come between.
UNAPPLIED = "Its result has not been applied yet."


class Request(Struct, omit_defaults=True):
    """How to start one run."""

    goal: str
    input: dict[str, Json]
    options: dict[str, Json]
    # A key of `Definition.snapshots`.
    wiring: str | None = None
    # The most that its share of the batch's budget may come to, for each cap that is shared out.
    ceilings: dict[str, float] = {}
    # Whether the goal chose its model, so that a wrong name is no fault of the others'.
    own_model: bool = False


class Item(Struct):
    run_id: str
    goal_id: str
    title: str
    arm: str | None
    repeat: int
    # What kept it from its end, other than its run's own failure. It is tried again on a resume.
    error: str | None = None


class Design(Struct):
    """What makes a batch an experiment. The first arm is the baseline."""

    arms: dict[str, dict[str, Json]]
    repeats: int
    phases: list[str]
    # What each run may spend.
    limits: Limits
    # Given each goal and answer. None if the user's scorer decides.
    judge: Request | None
    minimize: bool


class Definition(Struct):
    parallel: int
    notes: list[str]
    snapshots: dict[str, str]
    apply: bool = False
    design: Design | None = None


class NewBatch(Struct):
    batch_id: str
    title: str
    owner: str | None
    # Of everything that using the same id again may not change.
    fingerprint: str
    definition: Definition
    items: list[tuple[Item, Request]]
    default_limits: Limits
    # A shared budget that it draws on, besides its own.
    within: str | None


class Lease(Struct, frozen=True):
    batch_id: str
    key: int
    epoch: int


def group_of(batch_id: str) -> str:
    return f"batch:{batch_id}"


def judge_of(run_id: str) -> str:
    return f"{run_id}:judge"


def batch_key(db: sqlite3.Connection, batch_id: str) -> int:
    row = db.execute("SELECT key FROM batches WHERE batch_id = ?", (batch_id,)).fetchone()
    if row is None:
        raise NotFoundError(
            f'No batch or experiment "{batch_id}" in this data directory. '
            "See `agent-engine batches`."
        )
    return int(row[0])


def owner_of(db: sqlite3.Connection, batch_id: str) -> str | None:
    query = "SELECT owned_by FROM batches WHERE key = ?"
    owner: str | None = db.execute(query, (batch_key(db, batch_id),)).fetchone()[0]
    return owner


def read_items(
    db: sqlite3.Connection, key: int, offset: int = 0, limit: int | None = None
) -> list[Item]:
    rows = db.execute(
        "SELECT run_id, goal_id, title, arm, repeat, error FROM batch_items "
        "WHERE batch = ? AND position >= ? ORDER BY position LIMIT coalesce(?, -1)",
        (key, offset, limit),
    )
    return [Item(*row) for row in rows]


def read_definition(db: sqlite3.Connection, key: int) -> Definition:
    (stored,) = db.execute("SELECT definition FROM batches WHERE key = ?", (key,)).fetchone()
    return msgspec.json.decode(stored, type=Definition)


def read_request(db: sqlite3.Connection, key: int, position: int) -> Request:
    query = "SELECT request FROM batch_items WHERE batch = ? AND position = ?"
    return msgspec.json.decode(db.execute(query, (key, position)).fetchone()[0], type=Request)


def distinct_requests(db: sqlite3.Connection, key: int) -> list[Request]:
    """One for each set of options."""
    query = "SELECT request FROM batch_items WHERE batch = ? GROUP BY json_extract(request, ?)"
    rows = db.execute(query, (key, "$.options"))
    return [msgspec.json.decode(stored, type=Request) for (stored,) in rows]


class BatchStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def define(self, new: NewBatch, limits: Limits, client: str) -> Lease | None:
        """Store a batch, or its new list of goals, and claim it. None if it is running already."""
        with self.database.write() as db:
            kind = "experiment" if new.definition.design else "batch"
            created = db.execute(
                "INSERT OR IGNORE INTO batches (batch_id, kind, title, owned_by, created_at, "
                "fingerprint, definition, status) VALUES (?, ?, ?, ?, ?, ?, '', 'running')",
                (new.batch_id, kind, new.title, new.owner, time.time(), new.fingerprint),
            ).rowcount
            key = batch_key(db, new.batch_id)
            query = "SELECT fingerprint, process, lease_until FROM batches WHERE key = ?"
            fingerprint, *lease = db.execute(query, (key,)).fetchone()
            if fingerprint != new.fingerprint:
                raise ConflictError(
                    f'"{new.batch_id}" exists with other options. Choose another id.'
                )
            known = {_first_try(item.run_id): item for item in read_items(db, key)}
            if is_live(*lease) and list(known) == [item.run_id for item, _ in new.items]:
                return None
            if created:
                _open_budget(db, new)
            claimed = _claim(db, new.batch_id, limits, client)
            definition = encode(new.definition).decode()
            db.execute("UPDATE batches SET definition = ? WHERE key = ?", (definition, key))
            db.execute("DELETE FROM batch_items WHERE batch = ?", (key,))
            for position, (item, request) in enumerate(new.items):
                kept = known.get(item.run_id, item)
                db.execute(
                    "INSERT INTO batch_items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (key, position, *msgspec.structs.astuple(kept), encode(request).decode()),
                )
            return claimed

    def claim(self, batch_id: str, limits: Limits, client: str) -> Lease:
        with self.database.write() as db:
            return _claim(db, batch_id, limits, client)

    def renew(self, lease: Lease) -> None:
        with self.database.write() as db:
            db.execute(
                "UPDATE batches SET lease_until = ? WHERE key = ? AND epoch = ? AND lease_until",
                (time.time() + LEASE_SECONDS, lease.key, lease.epoch),
            )

    def wanted(self, lease: Lease) -> str | None:
        """The status that someone has asked for, or "lost" if another driver has taken over."""
        with self.database.read() as db:
            query = "SELECT wanted FROM batches WHERE key = ? AND epoch = ?"
            row = db.execute(query, (lease.key, lease.epoch)).fetchone()
        return "lost" if row is None else row[0]

    def ask(self, batch_id: str, status: str) -> None:
        with self.database.write() as db:
            key = batch_key(db, batch_id)
            db.execute("UPDATE batches SET wanted = ? WHERE key = ?", (status, key))

    def finish(self, lease: Lease, status: str, reason: str | None, error: str | None) -> None:
        with self.database.write() as db:
            db.execute(
                "UPDATE batches SET status = ?, stop_reason = ?, error = ?, lease_until = 0 "
                "WHERE key = ? AND epoch = ?",
                (status, reason, error, lease.key, lease.epoch),
            )

    def update(self, lease: Lease, position: int, item: Item) -> None:
        with self.database.write() as db:
            db.execute(
                "UPDATE batch_items SET run_id = ?, error = ? WHERE batch = ? AND position = ?",
                (item.run_id, item.error, lease.key, position),
            )

    def left_by(self, client: str) -> list[str]:
        """The batches that stopped only because a client of this name did."""
        with self.database.read() as db:
            rows = db.execute(
                "SELECT batch_id, process, lease_until FROM batches WHERE client = ? "
                "AND status IN ('running', 'interrupted') AND wanted IS NULL ORDER BY key",
                (client,),
            ).fetchall()
        return [batch_id for batch_id, *lease in rows if not is_live(*lease)]

    def delete(self, batch_id: str, run_ids: list[str]) -> None:
        with self.database.write() as db:
            key, _ = _stopped(db, batch_id)
            erasing.delete_runs(db, run_ids)
            db.execute("DELETE FROM batches WHERE key = ?", (key,))
            # A fork of one of its runs still draws on its budget.
            db.execute(
                "DELETE FROM groups WHERE name = ?1 "
                "AND NOT EXISTS (SELECT 1 FROM runs WHERE group_name = ?1)",
                (group_of(batch_id),),
            )
        erasing.erase(self.database)


def next_try(run_id: str) -> str:
    first, _, number = run_id.partition("::")
    return f"{first}::{int(number or 1) + 1}"


def _first_try(run_id: str) -> str:
    return run_id.partition("::")[0]


def _open_budget(db: sqlite3.Connection, new: NewBatch) -> None:
    # Forks of the runs of a deleted batch of this id still draw on the group.
    group = group_of(new.batch_id)
    query = "SELECT 1 FROM runs WHERE group_name = ? AND owned_by IS NOT ?"
    if db.execute(query, (group, new.owner)).fetchone():
        raise ConflictError(f'"{new.batch_id}" is in use. Choose another id.')
    groups.begin(db, group, new.default_limits, new.within)


def _stopped(db: sqlite3.Connection, batch_id: str) -> tuple[int, str]:
    """The key and status of a batch that nobody is driving."""
    key = batch_key(db, batch_id)
    query = "SELECT status, process, lease_until FROM batches WHERE key = ?"
    status, *lease = db.execute(query, (key,)).fetchone()
    if is_live(*lease):
        raise ConflictError(
            f'"{batch_id}" is still running. Wait for it, or stop it with '
            f"`agent-engine batches pause {batch_id}`."
        )
    return key, status


def _claim(db: sqlite3.Connection, batch_id: str, limits: Limits, client: str) -> Lease:
    key, status = _stopped(db, batch_id)
    if status == "cancelled":
        raise ConflictError(f'"{batch_id}" was cancelled. To start afresh, give another id.')
    groups.define(db, group_of(batch_id), limits)
    (epoch,) = db.execute(
        "UPDATE batches SET status = 'running', stop_reason = NULL, error = NULL, wanted = NULL, "
        "client = ?, epoch = epoch + 1, process = ?, lease_until = ? WHERE key = ? RETURNING epoch",
        (client, this_process(), time.time() + LEASE_SECONDS, key),
    ).fetchone()
    return Lease(batch_id, key, epoch)
