"""Runs as flat tables, a row at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from agent_engine.engine import journal
from agent_engine.engine.budget import NANODOLLARS, Spend
from agent_engine.engine.results import RunResult
from agent_engine.engine.store.attempts import is_priced, settled
from agent_engine.engine.store.batches import group_of, owner_of
from agent_engine.engine.store.reader import RunReader, run_key
from agent_engine.engine.values import Json, encode
from agent_engine.engine.views import envelopes
from agent_engine.engine.views.batches import batch_items
from agent_engine.engine.wiring.compiled import load_wiring

type TableName = Literal["runs", "events", "envelopes", "attempts", "wiring", "results"]
type Row = tuple[Json, ...]

# Every event holds its texts in full here, so few are read at once.
_PAGE = 100
_RESULT = {
    "status": str,
    "converged": bool,
    "stop_reason": str,
    "score": float,
    "answer": str,
    "calls": int,
    "input_tokens": int,
    "output_tokens": int,
    "cost_usd": float,
    "elapsed_s": float,
    "output": str,
}


@dataclass(frozen=True)
class Table:
    columns: dict[str, type]
    # Given a run's id, or for "results" a batch's.
    rows: Callable[[RunReader, str], Iterator[Row]]


def runs_of_batch(reader: RunReader, batch_id: str) -> list[str]:
    """With their forks, which draw on its budget too, unless another owner made them."""
    with reader.database.read() as db:
        query = "SELECT run_id FROM runs WHERE group_name = ? AND +owned_by IS ? ORDER BY key"
        rows = db.execute(query, (group_of(batch_id), owner_of(db, batch_id)))
        return [run_id for (run_id,) in rows]


def _runs(reader: RunReader, run_id: str) -> Iterator[Row]:
    info = reader.info(run_id)
    about = info.strategy, info.model, _time(info.created_at), info.forked_from, info.group
    yield run_id, reader.input(run_id).get("goal"), *about, *_result(info.result), info.result.error


def _events(reader: RunReader, run_id: str) -> Iterator[Row]:
    # A fork begins with a copy of its source's events.
    forks = [event.seq for event in reader.events(run_id, kinds=[journal.FORKED])]
    for one in _envelopes_of(reader, run_id, ()):
        copied = bool(forks) and one.seq < forks[-1]
        yield run_id, one.seq, _time(one.at), one.kind, one.topic, one.id, copied, _json(one.data)


def _envelopes(reader: RunReader, run_id: str) -> Iterator[Row]:
    for one in _envelopes_of(reader, run_id, [envelopes.PATTERN_ARTIFACT, f"{journal.WRITTEN}*"]):
        data = one.data if isinstance(one.data, dict) else {}
        id, text = data.get("candidate_id", data.get("id")), data.get("text", data.get("answer"))
        known = (
            id if isinstance(id, str) else None,
            float(score) if isinstance(score := data.get("score"), int | float) else None,
            text if isinstance(text, str) else None,
        )
        yield run_id, one.seq, _time(one.at), one.topic, *known, _json(one.data)


def _attempts(reader: RunReader, run_id: str) -> Iterator[Row]:
    forked = reader.info(run_id).forked_from is not None
    with reader.database.read() as db:
        key = run_key(db, run_id)
        priced = is_priced(db, key)
        for seq, at, id, one in settled(db, key, forked):
            spent = one.spent or Spend()
            yield (
                *(run_id, seq, _time(at), id, one.op, one.model or None, one.seconds),
                *(spent.calls, spent.input_tokens, spent.output_tokens, spent.cache_read_tokens),
                None if one.is_free and not priced else spent.nanodollars / NANODOLLARS,
                one.error and one.error.kind,
            )


def _wiring(reader: RunReader, run_id: str) -> Iterator[Row]:
    last = None
    for event in reader.events(run_id, kinds=(journal.STARTED, journal.CHANGED, journal.RESUMED)):
        if (snapshot := event.data.get("config", {}).get("snapshot", last)) != last:
            last = snapshot
            yield run_id, event.seq, load_wiring(snapshot).hash, snapshot


def _results(reader: RunReader, batch_id: str) -> Iterator[Row]:
    with reader.database.read() as db:
        for item in batch_items(db, batch_id):
            _, *result = _result(item.result) if item.result else [None] * len(_RESULT)
            verdict = (item.verdict.score, item.verdict.answer) if item.verdict else (None, None)
            about = item.goal_id, item.goal, item.arm, item.repeat, item.run_id
            yield *about, item.state, *result, item.error, *verdict


def _envelopes_of(
    reader: RunReader, run_id: str, types: list[str] | tuple[()]
) -> Iterator[envelopes.Envelope]:
    cursor = None
    while True:
        page = envelopes.query(reader.database, types, run_id, None, cursor, _PAGE)
        yield from page.envelopes
        if (cursor := page.cursor) is None:
            return


def _result(result: RunResult) -> Row:
    usage = result.usage
    return (
        *(result.status, result.converged, result.stop_reason, result.score, result.answer),
        *(usage.calls, usage.input_tokens, usage.output_tokens, usage.cost_usd),
        *(result.elapsed_s, None if result.output is None else _json(result.output)),
    )


def _json(value: Json) -> str:
    return encode(value).decode()


def _time(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


_EVENT: dict[str, type] = {"run_id": str, "seq": int, "at": datetime}
TABLES: dict[str, Table] = {
    "runs": Table(
        {
            "run_id": str,
            "goal": str,
            "strategy": str,
            "model": str,
            "created_at": datetime,
            "forked_from": str,
            "budget_group": str,
            **_RESULT,
            "error": str,
        },
        _runs,
    ),
    "events": Table(
        {**_EVENT, "kind": str, "topic": str, "id": str, "copied": bool, "data": str}, _events
    ),
    "envelopes": Table(
        {**_EVENT, "topic": str, "candidate_id": str, "score": float, "text": str, "data": str},
        _envelopes,
    ),
    "attempts": Table(
        {
            **_EVENT,
            "op_id": str,
            "op": str,
            "model": str,
            "seconds": float,
            "calls": int,
            "input_tokens": int,
            "output_tokens": int,
            "cache_read_tokens": int,
            "cost_usd": float,
            "failure": str,
        },
        _attempts,
    ),
    "wiring": Table({"run_id": str, "seq": int, "hash": str, "snapshot": str}, _wiring),
    "results": Table(
        {
            "goal_id": str,
            "goal": str,
            "arm": str,
            "repeat": int,
            "run_id": str,
            **_RESULT,
            "error": str,
            "judge_score": float,
            "judge_critique": str,
        },
        _results,
    ),
}
