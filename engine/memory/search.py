"""Finds earlier runs by their words and, with an embedder, by their meaning too."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from agent_engine.engine.errors import UsageError
from agent_engine.engine.memory import index, words
from agent_engine.engine.store.database import Database
from agent_engine.engine.values import decode

if TYPE_CHECKING:
    from agent_engine.engine.memory.meaning import Meanings

# As an owner, it stands for the runs that have none.
NOBODY: Final = ""
MOST_FOUND: Final = 100

_SNIPPET_CHARS = 500
# Reciprocal rank fusion's usual constant, and how far down each ranking it reads.
_DAMPING, _FUSED = 60, 50
_FOUND = (
    "SELECT run_id, (SELECT chat_id FROM chat_runs JOIN chats ON chats.key = chat "
    "WHERE chat_runs.run_id = runs.run_id), created_at, status, goal, answer, tools, files "
    "FROM memories JOIN runs ON key = run "
    "WHERE run = ?1 AND (?2 IS NULL OR coalesce(owned_by, '') = ?2)"
)
_SNIPPETS = (
    "SELECT snippet(memory_words, 0, '', '', '…', 64), snippet(memory_words, 1, '', '', '…', 64) "
    "FROM memory_words WHERE memory_words MATCH ? AND rowid = ?"
)


@dataclass(slots=True)
class Recollection:
    """`goal` and `snippet` quote the run's goal and its answer or error, where they match."""

    run_id: str
    session_id: str | None
    created_at: float
    status: str
    goal: str
    snippet: str
    tools: list[str]
    files: list[str]


def search(
    database: Database,
    query: str,
    file: str | None = None,
    owner: str | None = None,
    limit: int = 5,
    meanings: Meanings | None = None,
) -> list[Recollection]:
    """The best first. With a file and no query, the newest first."""
    if not 1 <= limit <= MOST_FOUND:
        raise UsageError(f"A search finds 1 to {MOST_FOUND} runs, not {limit}.")
    if not (query := query.encode(errors="replace").decode().strip()) and not file:
        raise UsageError("Give some words to search for, a file, or both.")
    index.catch_up(database)
    tags = [index.file_tag(file)] if file else []
    tags += [] if owner is None else [index.owner_tag(owner)]
    phrases, depth = words.words_of(query), max(limit, _FUSED) if meanings else limit
    with database.read() as db:
        tagged = " AND ".join(tags)
        keys = words.best(db, phrases, tags, depth) if query else words.newest(db, tagged, limit)
        among = words.newest(db, tagged, -1) if meanings and tags else None
    if meanings and query:
        keys = _fused(keys, meanings.nearest(database, query, among, 2 * depth))
    found: list[Recollection] = []
    with database.read() as db:
        for key in keys:
            if len(found) < limit and (one := _recollection(db, key, owner, phrases)):
                found.append(one)
    return found


def _fused(*rankings: list[int]) -> list[int]:
    scores: defaultdict[int, float] = defaultdict(float)
    for ranking in rankings:
        for place, key in enumerate(ranking):
            scores[key] += 1 / (_DAMPING + place)
    return sorted(scores, key=lambda key: (-scores[key], -key))


def _recollection(
    db: sqlite3.Connection, key: int, owner: str | None, phrases: list[str]
) -> Recollection | None:
    if (row := db.execute(_FOUND, (key, owner)).fetchone()) is None:
        return None
    run_id, session_id, created_at, status, goal, answer, tools, files = row
    if phrases and max(len(goal), len(answer)) > _SNIPPET_CHARS:
        cut = db.execute(_SNIPPETS, (words.any_of(phrases), key)).fetchone() or (goal, answer)
        goal = goal if len(goal) <= _SNIPPET_CHARS else cut[0]
        answer = answer if len(answer) <= _SNIPPET_CHARS else cut[1]
    goal, answer = _shortened(goal), _shortened(answer)
    return Recollection(
        run_id, session_id, created_at, status, goal, answer, decode(tools), decode(files)
    )


def _shortened(text: str) -> str:
    text = text.replace(index.GAP, "")
    return text if len(text) <= 2 * _SNIPPET_CHARS else text[: 2 * _SNIPPET_CHARS] + "…"
