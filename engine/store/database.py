"""Opens the SQLite file: WAL, a format version, migrations and errors that a user can act on."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agent_engine.engine.errors import StoreError
from agent_engine.engine.settings import in_memory

# Entry N takes a store from format N to N + 1. A released entry is never edited.
MIGRATIONS = [
    """
    CREATE TABLE runs (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        run_id TEXT NOT NULL UNIQUE,
        fingerprint TEXT NOT NULL,
        title TEXT NOT NULL,
        strategy TEXT NOT NULL,
        model TEXT NOT NULL,
        forked_from TEXT,
        group_name TEXT,
        owned_by TEXT,
        created_at REAL NOT NULL,
        status TEXT NOT NULL,
        summary TEXT NOT NULL,
        last_seq INTEGER NOT NULL DEFAULT 0,
        held TEXT NOT NULL DEFAULT '[0,0,0]',
        in_flight INTEGER NOT NULL DEFAULT 0,
        epoch INTEGER NOT NULL DEFAULT 0,
        owner TEXT,
        session TEXT,
        process TEXT,
        lease_until REAL NOT NULL DEFAULT 0
    );
    CREATE INDEX runs_running ON runs (owner) WHERE status = 'running';
    CREATE INDEX runs_by_owner ON runs (owned_by) WHERE owned_by IS NOT NULL;
    CREATE INDEX runs_by_source ON runs (forked_from) WHERE forked_from IS NOT NULL;
    CREATE INDEX runs_by_group ON runs (group_name, status) WHERE group_name IS NOT NULL;
    CREATE TABLE events (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        at REAL NOT NULL,
        kind TEXT NOT NULL,
        id TEXT NOT NULL,
        data TEXT NOT NULL,
        PRIMARY KEY (run, seq)
    ) WITHOUT ROWID;
    -- The order in which events were committed, across all runs.
    CREATE TABLE appends (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        first_seq INTEGER NOT NULL,
        last_seq INTEGER NOT NULL
    );
    CREATE INDEX appends_by_run ON appends (run);
    CREATE TRIGGER appended AFTER UPDATE OF last_seq ON runs BEGIN
        INSERT INTO appends VALUES (NULL, new.key, old.last_seq + 1, new.last_seq);
    END;
    CREATE TABLE texts (hash TEXT NOT NULL UNIQUE, body TEXT NOT NULL);
    CREATE TABLE run_texts (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        hash TEXT NOT NULL,
        PRIMARY KEY (run, hash)
    ) WITHOUT ROWID;
    CREATE INDEX run_texts_by_hash ON run_texts (hash);
    CREATE TABLE inbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        kind TEXT NOT NULL,
        data TEXT NOT NULL
    );
    CREATE TABLE groups (
        name TEXT PRIMARY KEY,
        limits TEXT NOT NULL,
        held TEXT NOT NULL DEFAULT '[0,0,0]',
        started_at REAL
    );
    CREATE TABLE batches (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        batch_id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        title TEXT NOT NULL,
        owned_by TEXT,
        created_at REAL NOT NULL,
        fingerprint TEXT NOT NULL,
        definition TEXT NOT NULL,
        status TEXT NOT NULL,
        stop_reason TEXT,
        error TEXT,
        wanted TEXT,
        client TEXT,
        epoch INTEGER NOT NULL DEFAULT 0,
        process TEXT,
        lease_until REAL NOT NULL DEFAULT 0
    );
    CREATE TABLE batch_items (
        batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
        position INTEGER NOT NULL,
        run_id TEXT NOT NULL,
        goal_id TEXT NOT NULL,
        title TEXT NOT NULL,
        arm TEXT,
        repeat INTEGER NOT NULL,
        error TEXT,
        request TEXT NOT NULL,
        PRIMARY KEY (batch, position)
    );
    -- An index of the journals, brought up to date when it is read.
    CREATE TABLE usage_marks (
        run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        seq INTEGER NOT NULL
    );
    CREATE TABLE usage (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        quarter_hour INTEGER NOT NULL,
        op TEXT NOT NULL,
        model TEXT NOT NULL,
        failure TEXT NOT NULL,
        attempts INTEGER NOT NULL,
        calls INTEGER NOT NULL,
        unpriced_calls INTEGER NOT NULL,
        cache_hits INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cache_read_tokens INTEGER NOT NULL,
        nanodollars INTEGER NOT NULL,
        latencies TEXT,
        PRIMARY KEY (run, quarter_hour, op, model, failure)
    ) WITHOUT ROWID;
    CREATE TABLE chats (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        chat_id TEXT NOT NULL UNIQUE,
        owned_by TEXT,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        revision INTEGER NOT NULL,
        settings TEXT NOT NULL,
        sealed BLOB,
        process TEXT,
        lease_until REAL NOT NULL DEFAULT 0
    );
    CREATE TABLE chat_turns (
        chat INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
        turn INTEGER NOT NULL,
        run_id TEXT NOT NULL UNIQUE,
        PRIMARY KEY (chat, turn)
    ) WITHOUT ROWID;
    -- A turn's run may be yet to start, or deleted, and then another owner may take its id.
    CREATE VIEW chat_runs AS SELECT chat, turn, runs.run_id, runs.key AS run, sealed
        FROM chat_turns CROSS JOIN chats ON chats.key = chat
        CROSS JOIN runs ON runs.run_id = chat_turns.run_id AND runs.owned_by IS chats.owned_by;
    CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
    -- Another index of the journals, brought up to date when it is searched.
    CREATE TABLE memories (
        run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        goal TEXT NOT NULL,
        answer TEXT NOT NULL,
        actions TEXT NOT NULL,
        tags TEXT NOT NULL,
        tools TEXT NOT NULL,
        files TEXT NOT NULL
    );
    CREATE VIRTUAL TABLE memory_words USING fts5 (
        goal, answer, actions, tags,
        content = memories, content_rowid = run, tokenize = 'porter unicode61 remove_diacritics 2'
    );
    CREATE TRIGGER remembered AFTER INSERT ON memories BEGIN
        INSERT INTO memory_words (rowid, goal, answer, actions, tags)
        VALUES (new.run, new.goal, new.answer, new.actions, new.tags);
    END;
    CREATE TRIGGER forgotten AFTER DELETE ON memories BEGIN
        INSERT INTO memory_words (memory_words, rowid, goal, answer, actions, tags)
        VALUES ('delete', old.run, old.goal, old.answer, old.actions, old.tags);
    END;
    CREATE TABLE memory_vectors (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
        embedder TEXT NOT NULL,
        vector BLOB NOT NULL,
        UNIQUE (run, embedder)
    );
    CREATE TABLE artifact_versions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        path TEXT NOT NULL,
        hash TEXT,
        body TEXT,
        origin TEXT NOT NULL,
        at REAL NOT NULL
    );
    CREATE INDEX artifact_versions_by_path ON artifact_versions (path, id);
    """,
]


class Database:
    """One connection to a data directory's store. Other processes may hold others."""

    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "metastore" / "store.db"
        self._on_disk = not in_memory(data_dir)
        with self._explained():
            uri = f"file:/{data_dir.name}?vfs=memdb"
            if self._on_disk:
                # Goals and answers are private, so other users of the machine cannot read them.
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                uri = self.path.absolute().as_uri()
            self._connection = sqlite3.connect(
                uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False
            )
            # FULL: a reservation lost in a power cut would let the run overspend.
            self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        self._lock = threading.RLock()
        if self._format() < len(MIGRATIONS):
            self._migrate()

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """One consistent view of the store."""
        yield from self._transaction("BEGIN")

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """One transaction: all of it is committed, or none."""
        yield from self._transaction("BEGIN IMMEDIATE")

    def rewrite(self) -> bool:
        """Leave in the files only what the tables hold. False if a reader holds on to the log."""
        with self._lock, self._explained():
            self._connection.execute("VACUUM")
            return not self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            self._connection.execute(begin)
            with self._connection:
                yield self._connection

    def _format(self) -> int:
        with self._explained():
            found: int = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if found > len(MIGRATIONS):
            raise StoreError(
                f"{self.path}: a newer agent-engine wrote this store (format {found}; this one "
                f"reads up to {len(MIGRATIONS)}). Upgrade agent-engine; the store is untouched."
            )
        return found

    def _migrate(self) -> None:
        # SQLite's busy timeout does not cover the switch to WAL, so first openers take turns.
        with self._explained(), ExitStack() as turn:
            if self._on_disk:
                lock = turn.enter_context(self.path.with_suffix(".lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._connection.execute("PRAGMA journal_mode = WAL")
            for done in range(self._format(), len(MIGRATIONS)):
                with self._connection:
                    self._connection.executescript(
                        f"BEGIN IMMEDIATE; {MIGRATIONS[done]}; PRAGMA user_version = {done + 1};"
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError, sqlite3.ProgrammingError:
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                mend = "The file is damaged and was left as it is. Restore it from a backup."
            else:
                mend = "Nothing committed is lost. Check free space and permissions, then go on."
            raise StoreError(f"{self.path}: {error}. {mend}") from error
