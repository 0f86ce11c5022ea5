"""Reading runs. It needs no Ray, and works while they run."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec

from agent_engine.engine import journal
from agent_engine.engine.budget import Amount, Limits
from agent_engine.engine.errors import NotFoundError, StoreError
from agent_engine.engine.journal import Event, Row, expand
from agent_engine.engine.results import RunInfo
from agent_engine.engine.store import groups
from agent_engine.engine.store.database import Database
from agent_engine.engine.store.leases import is_live
from agent_engine.engine.values import Json, decode, encode

_INFO = (
    "SELECT run_id, title, strategy, model, created_at, forked_from, group_name, owned_by, "
    "last_seq, summary, process, lease_until, key FROM runs"
)
_PAGE = 2000


@dataclass(frozen=True)
class RunFilter:
    """A run must match every field that is set."""

    statuses: Sequence[str] = ()
    strategy: str | None = None
    model: str | None = None
    group: str | None = None
    owner: str | None = None
    forked_from: str | None = None
    # Part of the title or of the id, in either case.
    search: str | None = None
    since: float | None = None
    until: float | None = None


_MATCHES = {
    # A crash writes nothing, so a crashed run is stored as running.
    "statuses": "status IN (SELECT replace(value, 'crashed', 'running') FROM json_each(?))",
    "strategy": "strategy = ?",
    "model": "model = ?",
    "group": "group_name = ?",
    "owner": "owned_by = ?",
    "forked_from": "forked_from = ?",
    "search": "instr(folded(title || ' ' || run_id), folded(?))",
    "since": "created_at >= ?",
    "until": "created_at < ?",
}


class StoredTexts(dict[str, str]):
    """Fetches each text when it is first asked for."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __missing__(self, reference: str) -> str:
        row = self._db.execute("SELECT body FROM texts WHERE hash = ?", (reference,)).fetchone()
        if row is None:
            raise StoreError(f"The store is damaged: text {reference} is missing.")
        self[reference] = row[0]
        return self[reference]

    def load(self, stored: str) -> Json:
        return expand(decode(stored), self)


class RunReader:
    def __init__(self, data_dir: Path) -> None:
        self.database = Database(data_dir)
        with self.database.read() as db:
            # SQLite's own lower() knows only ASCII.
            db.create_function("folded", 1, str.casefold, deterministic=True)

    def exists(self, run_id: str, owner: str | None = None) -> bool:
        return bool(self.among([run_id], owner))

    def among(self, run_ids: Iterable[str], owner: str | None) -> set[str]:
        """Those of these runs that this owner has, or with None that anyone has."""
        with self.database.read() as db:
            rows = db.execute(
                "SELECT run_id FROM json_each(?1) CROSS JOIN runs ON run_id = value "
                "WHERE ?2 IS NULL OR owned_by = ?2",
                (encode(list(run_ids)).decode(), owner),
            )
            return {run_id for (run_id,) in rows}

    def info(self, run_id: str) -> RunInfo:
        with self.database.read() as db:
            row = db.execute(f"{_INFO} WHERE key = ?", (run_key(db, run_id),)).fetchone()
            return _info(row, StoredTexts(db))

    def runs(self, limit: int = 50) -> list[RunInfo]:
        """The newest first."""
        return self.page(RunFilter(), None, limit)[0]

    def page(
        self, wanted: RunFilter, cursor: int | None, limit: int
    ) -> tuple[list[RunInfo], int | None]:
        """The newest first, and the next page's cursor. New runs never shift a later page."""
        statuses = encode(wanted.statuses).decode() if wanted.statuses else None
        given = {n: v for n, v in (vars(wanted) | {"statuses": statuses}).items() if v is not None}
        where = " AND ".join(["key <= ?", *(_MATCHES[name] for name in given)])
        found: list[RunInfo] = []
        with self.database.read() as db:
            texts = StoredTexts(db)
            values = 2**62 if cursor is None else cursor, *given.values()
            with closing(db.execute(f"{_INFO} WHERE {where} ORDER BY key DESC", values)) as rows:
                for row in rows:
                    info = _info(row, texts)
                    if wanted.statuses and info.result.status not in wanted.statuses:
                        continue
                    if len(found) == limit:
                        return found, row[-1]
                    found.append(info)
        return found, None

    def events(self, run_id: str, after: int = 0, kinds: Sequence[str] = ()) -> Iterator[Event]:
        """Events after a sequence number, a page at a time. A kind may hold `*` wildcards."""
        wanted = " OR ".join(["kind GLOB ?"] * len(kinds)) or "1"
        while True:
            with self.database.read() as db:
                texts = StoredTexts(db)
                rows = db.execute(
                    "SELECT seq, at, kind, id, data FROM events "
                    f"WHERE run = ? AND seq > ? AND ({wanted}) ORDER BY seq LIMIT ?",
                    (run_key(db, run_id), after, *kinds, _PAGE),
                ).fetchall()
                page = [Event(*row[:4], texts.load(row[4])) for row in rows]  # type: ignore[call-arg]
            yield from page
            if len(page) < _PAGE:
                return
            after = page[-1].seq

    def input(self, run_id: str) -> Json:
        return next(self.events(run_id, kinds=(journal.STARTED,))).data["input"]

    def attachment(self, run_id: str, name: str) -> str | None:
        names = next(self.events(run_id, kinds=(journal.STARTED,))).data.get("attachments", {})
        with self.database.read() as db:
            return next((StoredTexts(db)[key] for key in names if name in names[key]), None)

    def config(self, run_id: str, until: int | None = None) -> Json:
        """The configuration in force at an event, or at the end."""
        found = None
        for event in self.events(run_id, kinds=(journal.STARTED, journal.CHANGED, journal.RESUMED)):
            if until is None or event.seq <= until:
                found = event.data.get("config", found)
        return found

    def journal(self, run_id: str) -> tuple[list[Row], dict[str, str]]:
        """A run's events in stored form, and the texts that they refer to."""
        with self.database.read() as db:
            return read_journal(db, run_key(db, run_id))

    def crashed(self, client: str) -> list[str]:
        """The runs that died under a client of this name."""
        with self.database.read() as db:
            rows = db.execute(
                "SELECT run_id, process, lease_until FROM runs "
                "WHERE status = 'running' AND session GLOB ? ORDER BY key",
                (f"{client}:*",),
            ).fetchall()
        return [run_id for run_id, *lease in rows if not is_live(*lease)]

    def is_asking(self, run_id: str) -> bool:
        """Whether a run has questions, and no answer is on its way. Much cheaper than `info`."""
        with self.database.read() as db:
            row = db.execute(
                "SELECT 1 FROM runs WHERE run_id = ? AND json_array_length(summary, '$.questions') "
                "AND NOT EXISTS (SELECT 1 FROM inbox WHERE run = key AND kind = 'answer')",
                (run_id,),
            ).fetchone()
        return row is not None

    def running_under(self, client: str) -> bool:
        with self.database.read() as db:
            query = "SELECT 1 FROM runs WHERE status = 'running' AND session GLOB ?"
            return db.execute(query, (f"{client}/*",)).fetchone() is not None

    def group(self, name: str) -> tuple[Limits, Amount]:
        """A group's limits, and what its runs have spent or have in flight."""
        with self.database.read() as db:
            return groups.standing(db, name)[:2]


def run_key(db: sqlite3.Connection, run_id: str) -> int:
    run_id = str(run_id).encode(errors="replace").decode()
    row = db.execute("SELECT key FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    if row is None:
        raise NotFoundError(f'No run "{run_id}" in this data directory. See `agent-engine runs`.')
    return int(row[0])


def read_journal(db: sqlite3.Connection, key: int) -> tuple[list[Row], dict[str, str]]:
    rows = db.execute(
        "SELECT seq, at, kind, id, data FROM events WHERE run = ? ORDER BY seq", (key,)
    ).fetchall()
    texts = db.execute(
        "SELECT hash, body FROM run_texts JOIN texts USING (hash) WHERE run = ?", (key,)
    )
    return rows, dict(texts)


def _info(row: tuple[Json, ...], texts: StoredTexts) -> RunInfo:
    *columns, summary, process, lease_until, _ = row
    fields = dict(zip(RunInfo.__match_args__, columns, strict=False))
    info = msgspec.convert(fields | texts.load(summary), RunInfo)
    if info.result.status == "running" and not is_live(process, lease_until):
        info.result.status = "crashed"
    return info
