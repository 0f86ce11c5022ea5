"""Ranks runs by the cosine between their embeddings and the query's."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agent_engine.engine.errors import UsageError
from agent_engine.engine.memory.index import GAP
from agent_engine.engine.store.database import Database
from agent_engine.engine.tools.errors import RecallError

# From texts to one vector for each.
type Embed = Callable[[list[str]], Any]

_BATCH = 64
_EMBEDDED_CHARS = 2000
# Some run is always the nearest. Below this, it is not about the same thing.
_LEAST_SIMILAR = 0.25
_MISSING = (
    "SELECT run, goal, answer FROM memories WHERE run > ?1 AND NOT EXISTS "
    "(SELECT 1 FROM memory_vectors WHERE run = memories.run AND embedder = ?2) "
    "ORDER BY run LIMIT ?3"
)


class Meanings:
    """Vectors are stored under the embedder's name, and held in memory once they are read."""

    def __init__(self, name: str, embed: Embed) -> None:
        self._name, self._embed = name, embed
        self._lock = threading.Lock()
        self._vectors = np.zeros((0, 0), np.float32)
        self._runs: list[int] = []
        self._rows: dict[int, int] = {}
        self._last_id = 0
        self._embedded_until: object = None

    def nearest(
        self, database: Database, query: str, among: Sequence[int] | None, limit: int
    ) -> list[int]:
        """Keys of runs, some of which may have been deleted since."""
        with self._lock:
            (wanted,) = self._unit_vectors([query[:_EMBEDDED_CHARS]])
            self._embed_new(database)
            self._load_new(database, len(wanted))
            if not self._runs:
                return []
            scores = self._vectors[: len(self._runs)] @ wanted
            rows = np.flatnonzero(scores >= _LEAST_SIMILAR)
            runs = np.array(self._runs)[rows]
        if among is not None:
            rows, runs = rows[kept := np.isin(runs, among)], runs[kept]
        return [int(run) for run in runs[np.argsort(-scores[rows], kind="stable")[:limit]]]

    def _embed_new(self, database: Database) -> None:
        with database.read() as db:
            mark = db.execute("SELECT value FROM marks WHERE name = 'remembered'").fetchone()
        after = 0
        while mark != self._embedded_until:
            with database.read() as db:
                runs = db.execute(_MISSING, (after, self._name, _BATCH)).fetchall()
            if not runs:
                break
            texts = [f"{goal}\n{answer}".replace(GAP, "") for _, goal, answer in runs]
            vectors = self._unit_vectors([text[:_EMBEDDED_CHARS] for text in texts])
            with database.write() as db:
                db.executemany(
                    "INSERT OR IGNORE INTO memory_vectors SELECT NULL, run, ?, ? FROM memories "
                    "WHERE run = ? AND goal = ? AND answer = ?",
                    [(self._name, v.tobytes(), *run) for run, v in zip(runs, vectors, strict=True)],
                )
            after = runs[-1][0]
        self._embedded_until = mark

    def _load_new(self, database: Database, width: int) -> None:
        query = "SELECT id, run, vector FROM memory_vectors WHERE id > ? AND +embedder = ?"
        with database.read() as db:
            for id, run, stored in db.execute(query, (self._last_id, self._name)):
                if len(vector := np.frombuffer(stored, np.float32)) != width:
                    raise UsageError(
                        f'The embedder "{self._name}" once gave {len(vector)} numbers, and now '
                        f"gives {width}. Give it a new name."
                    )
                if (row := self._rows.setdefault(run, len(self._runs))) == len(self._runs):
                    self._runs.append(run)
                if row == len(self._vectors):
                    self._vectors = np.resize(self._vectors, (row + row // 2 + _BATCH, width))
                self._vectors[row], self._last_id = vector, id

    def _unit_vectors(self, texts: list[str]) -> Any:
        try:
            vectors = np.asarray(self._embed(texts), np.float32)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise RecallError(f'The embedder "{self._name}" failed ({cause}).') from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise RecallError(
                f'The embedder "{self._name}" must return a list of finite numbers for each text.'
            )
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
