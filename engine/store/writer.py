"""Writing runs.

Every method is one transaction, and is safe to call again if its caller never heard back: the
MetaStore actor can die between committing and replying.
"""

import sqlite3
import time
from pathlib import Path

from msgspec import Struct

from agent_engine.engine.budget import Amount, Limits
from agent_engine.engine.errors import ConflictError
from agent_engine.engine.journal import WRITTEN, Row, Texts
from agent_engine.engine.models.messages import Message
from agent_engine.engine.store import groups, threads
from agent_engine.engine.store.database import Database
from agent_engine.engine.store.leases import LEASE_SECONDS, is_live
from agent_engine.engine.store.reader import read_journal, run_key
from agent_engine.engine.values import Json, decode, encode


class Writer(Struct):
    """Who takes a lease. `owner` outlives a restart of the scheduler; `process` does not."""

    owner: str
    process: str
    session: str


class NewRun(Struct):
    run_id: str
    # Of the input and options, to tell a repeated request from a different one.
    fingerprint: str
    title: str
    strategy: str
    model: str
    group: str | None
    rows: list[Row]
    texts: dict[str, str]
    summary: str
    forked_from: str | None = None
    owned_by: str | None = None


class Claim(Struct):
    key: int
    epoch: int
    group: str | None
    rows: list[Row]
    texts: dict[str, str]
    # The run's own key and address, encrypted.
    sealed: bytes | None


class Commit(Struct):
    key: int
    epoch: int
    rows: list[Row]
    texts: dict[str, str]
    status: str
    summary: str
    # Inbox messages that these events answer.
    handled: list[int] = []
    # For a run in a group: what it holds now, and the calls that it wants room for.
    held: Amount = Amount()
    in_flight: int = 0
    wants: tuple[Amount, int] = (Amount(), 0)


class Receipt(Struct):
    fenced: bool = False
    share: groups.Share | None = None


class Letter(Struct):
    """A message to a run from outside its scheduler."""

    id: int
    key: int
    kind: str
    data: Json


class RunWriter:
    def __init__(self, data_dir: Path) -> None:
        self.database = Database(data_dir)

    def create(self, run: NewRun, writer: Writer) -> Claim | None:
        """Store a new run and claim it. None if the same run is there already."""
        with self.database.write() as db:
            if _exists(db, run):
                # If the caller holds it already, it never heard the answer to its first request.
                own = "SELECT key FROM runs WHERE run_id = ? AND owner = ? AND lease_until > 0"
                held = db.execute(own, (run.run_id, writer.owner)).fetchone()
                return None if held is None else _claim(db, held[0], writer)
            (key,) = db.execute(
                "INSERT INTO runs (run_id, fingerprint, title, strategy, model, forked_from, "
                "group_name, owned_by, created_at, status, summary) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'running', ?) RETURNING key",
                (
                    *(run.run_id, run.fingerprint, run.title, run.strategy, run.model),
                    *(run.forked_from, run.group, run.owned_by, time.time(), run.summary),
                ),
            ).fetchone()
            _append(db, key, run.rows, run.texts)
            return _claim(db, key, writer)

    def exists(self, run: NewRun) -> bool:
        with self.database.read() as db:
            return _exists(db, run)

    def claim(self, run_id: str, writer: Writer) -> Claim:
        with self.database.write() as db:
            key = run_key(db, run_id)
            refuse_if_live(db, key, writer.owner)
            # A request to stop was meant for the run's last life, unless that life was cut short.
            db.execute(
                "DELETE FROM inbox WHERE run = ?1 AND kind = 'stop' AND NOT EXISTS (SELECT 1 FROM "
                "runs WHERE key = ?1 AND status = 'running' AND owner = ?2)",
                (key, writer.owner),
            )
            return _claim(db, key, writer)

    def conversation(self, run_id: str, most_runs: int | None) -> list[Message]:
        with self.database.read() as db:
            return threads.conversation(db, run_id, most_runs)

    def release(self, key: int, epoch: int) -> None:
        with self.database.write() as db:
            db.execute("UPDATE runs SET lease_until = 0 WHERE key = ? AND epoch = ?", (key, epoch))

    def orphans(self, owner: str) -> list[tuple[str, str]]:
        """The run and session ids of what a restarted scheduler was running."""
        with self.database.read() as db:
            return db.execute(
                "SELECT run_id, session FROM runs "
                "WHERE status = 'running' AND owner = ? AND lease_until > 0",
                (owner,),
            ).fetchall()

    def commit(self, commits: list[Commit]) -> list[Receipt]:
        with self.database.write() as db:
            return [_commit(db, commit) for commit in commits]

    def post(self, run_id: str, kind: str, data: Json) -> None:
        with self.database.write() as db:
            key = run_key(db, run_id)
            db.execute(
                "INSERT INTO inbox (run, kind, data) VALUES (?, ?, ?)",
                (key, kind, encode(data).decode()),
            )
            _file_envelopes(db, key)

    def letters(self, owner: str) -> list[Letter]:
        with self.database.read() as db:
            rows = db.execute(
                "SELECT id, key, kind, data FROM inbox JOIN runs ON run = key "
                "WHERE owner = ? AND lease_until > 0 ORDER BY id",
                (owner,),
            ).fetchall()
        return [Letter(id, key, kind, decode(data)) for id, key, kind, data in rows]

    def renew(self, leases: list[tuple[int, int]]) -> list[int]:
        """Extend these (key, epoch) leases. Returns the keys of those that have been lost."""
        until = time.time() + LEASE_SECONDS
        update = "UPDATE runs SET lease_until = ? WHERE key = ? AND epoch = ? AND lease_until > 0"
        with self.database.write() as db:
            return [
                lease[0] for lease in leases if not db.execute(update, (until, *lease)).rowcount
            ]

    def define_group(self, name: str, limits: Limits) -> None:
        with self.database.write() as db:
            groups.define(db, name, limits)


def _exists(db: sqlite3.Connection, run: NewRun) -> bool:
    found = db.execute("SELECT fingerprint FROM runs WHERE run_id = ?", (run.run_id,)).fetchone()
    if found is not None and found[0] != run.fingerprint:
        raise ConflictError(
            f'Run "{run.run_id}" exists with another goal or other options. Choose another run '
            "id, or use `resume` or `fork` to change that run."
        )
    return found is not None


def refuse_if_live(db: sqlite3.Connection, key: int, claimant: str | None) -> None:
    run_id, owner, *lease = db.execute(
        "SELECT run_id, owner, process, lease_until FROM runs WHERE key = ?", (key,)
    ).fetchone()
    if owner != claimant and is_live(*lease):
        raise still_running(run_id)


def still_running(run_id: str) -> ConflictError:
    return ConflictError(
        f'Run "{run_id}" is still running. Wait for it, or stop it with '
        f"`agent-engine pause {run_id}`."
    )


def _claim(db: sqlite3.Connection, key: int, writer: Writer) -> Claim:
    epoch, group, run_id = db.execute(
        "UPDATE runs SET epoch = epoch + 1, owner = ?, process = ?, session = ?, lease_until = ? "
        "WHERE key = ? RETURNING epoch, group_name, run_id",
        (writer.owner, writer.process, writer.session, time.time() + LEASE_SECONDS, key),
    ).fetchone()
    own = db.execute("SELECT sealed FROM chat_runs WHERE run_id = ?", (run_id,)).fetchone()
    return Claim(key, epoch, group, *read_journal(db, key), own[0] if own else None)


def _commit(db: sqlite3.Connection, commit: Commit) -> Receipt:
    until = time.time() + LEASE_SECONDS if commit.status == "running" else 0
    row = db.execute(
        "UPDATE runs SET status = ?, summary = ?, in_flight = ?, lease_until = ? "
        "WHERE key = ? AND epoch = ? RETURNING last_seq, group_name",
        (commit.status, commit.summary, commit.in_flight, until, commit.key, commit.epoch),
    ).fetchone()
    if row is None:
        return Receipt(fenced=True)
    last_seq, group = row
    repeated = bool(commit.rows) and commit.rows[0][0] <= last_seq
    if not repeated:
        _append(db, commit.key, commit.rows, commit.texts)
    db.executemany("DELETE FROM inbox WHERE id = ?", [(id,) for id in commit.handled])
    if commit.status != "running":
        _file_envelopes(db, commit.key)
    if group is None:
        return Receipt()
    return Receipt(share=groups.draw(db, group, commit.key, commit.held, *commit.wants))


def _file_envelopes(db: sqlite3.Connection, key: int) -> None:
    """Journal the envelopes in a run's inbox, if it has stopped and no scheduler holds it."""
    stopped = "SELECT last_seq FROM runs WHERE key = ? AND status != 'running' AND lease_until = 0"
    for (last_seq,) in db.execute(stopped, (key,)).fetchall():
        taken = "DELETE FROM inbox WHERE run = ? AND kind GLOB ? RETURNING id, kind, data"
        letters, texts = sorted(db.execute(taken, (key, f"{WRITTEN}*"))), Texts()
        rows = [
            (seq, time.time(), kind, "", texts.dump(decode(data)))
            for seq, (_, kind, data) in enumerate(letters, last_seq + 1)
        ]
        _append(db, key, rows, texts.unsaved)


def _append(db: sqlite3.Connection, key: int, rows: list[Row], texts: dict[str, str]) -> None:
    if texts:
        db.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", texts.items())
        db.executemany("INSERT OR IGNORE INTO run_texts VALUES (?, ?)", [(key, h) for h in texts])
    if rows:
        db.executemany(f"INSERT INTO events VALUES ({key:d}, ?, ?, ?, ?, ?)", rows)
        db.execute("UPDATE runs SET last_seq = ? WHERE key = ?", (rows[-1][0], key))
