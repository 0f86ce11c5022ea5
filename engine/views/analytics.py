"""Cost, tokens, cache hits, latency and failures: in all, and by op, model, day and run."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agent_engine.engine.budget import NANODOLLARS
from agent_engine.engine.errors import UsageError
from agent_engine.engine.store import usage
from agent_engine.engine.store.batches import batch_key, group_of
from agent_engine.engine.store.database import Database
from agent_engine.engine.store.reader import run_key
from agent_engine.engine.store.usage import QUARTER_HOUR, SUMS
from agent_engine.engine.values import Json, decode

type Period = Literal["day", "hour"]

_PERIODS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%d %H:00"}
_MEASURES = f"failure, {', '.join(f'sum({name})' for name in SUMS)}, group_concat(latencies)"


@dataclass(slots=True)
class Figures:
    key: str
    # Attempts at any op, and those of them that a model was charged for.
    attempts: int
    calls: int
    # Of the calls that have a price. None if none has.
    cost_usd: float | None
    unpriced_calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    # Calls that read any of their prompt from the provider's cache.
    cache_hits: int
    failures: int
    failures_by_kind: dict[str, int]
    # Of the attempts that succeeded.
    p50_s: float | None
    p95_s: float | None
    p99_s: float | None


@dataclass(slots=True)
class AnalyticsReport:
    runs: int
    total: Figures
    # The costliest first.
    by_op: list[Figures]
    by_model: list[Figures]
    by_run: list[Figures]
    # By day or hour, the earliest first.
    by_time: list[Figures]


class _Cell(NamedTuple):
    failure: str
    sums: tuple[int, ...]
    latencies: list[float]


def analytics(
    data_dir: Path,
    since: float | None = None,
    until: float | None = None,
    run_id: str | None = None,
    batch_id: str | None = None,
    model: str | None = None,
    op: str | None = None,
    owner: str | None = None,
    period: Period = "day",
    timezone: str | None = None,
    top: int = 20,
) -> AnalyticsReport:
    """Times are counted by the quarter of an hour. `by_run` holds the `top` costliest."""
    if period not in _PERIODS:
        raise UsageError(f'period is "day" or "hour", not {period!r:.40}.')
    zone = _zone(timezone)
    usage.index(data_dir)
    with closing(Database(data_dir)) as database, database.read() as db:
        tests = {
            "quarter_hour >= ?": None if since is None else since // QUARTER_HOUR,
            "quarter_hour < ?": None if until is None else until / QUARTER_HOUR,
            "run = ?": None if run_id is None else run_key(db, run_id),
            "run IN (SELECT key FROM runs WHERE group_name = ?)": _group(db, batch_id),
            "run IN (SELECT key FROM runs WHERE owned_by = ?)": owner,
            "model = ?": model,
            "op = ?": op,
        }
        values = [value for value in tests.values() if value is not None]
        where = " AND ".join(test for test, value in tests.items() if value is not None) or "1"

        @cache
        def time_of(quarter: int) -> str:
            return datetime.fromtimestamp(quarter * QUARTER_HOUR, zone).strftime(_PERIODS[period])

        db.create_function("time_of", 1, time_of, deterministic=True)
        cells = _cells(db, "op, model, time_of(quarter_hour)", where, values)
        ranked = db.execute(
            f"SELECT run FROM usage WHERE {where} GROUP BY run "
            "ORDER BY sum(nanodollars) DESC, sum(input_tokens + output_tokens) DESC, run DESC",
            values,
        ).fetchall()
        costliest = ", ".join(str(key) for (key,) in ranked[: max(top, 0)])
        name = "(SELECT run_id FROM runs WHERE key = run)"
        runs = _cells(db, name, f"{where} AND run IN ({costliest})", values)
    return AnalyticsReport(
        runs=len(ranked),
        total=_figures("total", [cell for _, cell in cells]),
        by_op=_costliest_first(_by(cells, lambda keys: keys[0])),
        by_model=_costliest_first(row for row in _by(cells, lambda keys: keys[1]) if row.key),
        by_run=_costliest_first(_by(runs, lambda keys: keys[0])),
        by_time=sorted(_by(cells, lambda keys: keys[2]), key=lambda row: row.key),
    )


def _zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise UsageError(f"{name!r:.60} is not a time zone, such as Europe/Oslo.") from None


def _group(db: sqlite3.Connection, batch_id: str | None) -> str | None:
    return group_of(batch_id) if batch_id is not None and batch_key(db, batch_id) else None


def _cells(
    db: sqlite3.Connection, keys: str, where: str, values: list[Json]
) -> list[tuple[list[str], _Cell]]:
    rows = db.execute(
        f"SELECT {keys}, {_MEASURES} FROM usage WHERE {where} GROUP BY {keys}, failure", values
    )
    first = -len(SUMS) - 2
    # Sorted here, once, so that each grouping has only to merge.
    return [
        (row[:first], _Cell(row[first], row[first + 1 : -1], sorted(decode(f"[{row[-1] or ''}]"))))
        for row in rows
    ]


def _by(cells: list[tuple[list[str], _Cell]], key: Callable[[list[str]], str]) -> list[Figures]:
    grouped = defaultdict(list)
    for keys, cell in cells:
        grouped[key(keys)].append(cell)
    return [_figures(name, own) for name, own in grouped.items()]


def _costliest_first(rows: Iterable[Figures]) -> list[Figures]:
    return sorted(
        rows, key=lambda r: (-(r.cost_usd or 0), -r.input_tokens - r.output_tokens, r.key)
    )


def _figures(key: str, cells: list[_Cell]) -> Figures:
    sums = {name: sum(cell.sums[n] for cell in cells) for n, name in enumerate(SUMS)}
    failures: Counter[str] = Counter()
    for cell in cells:
        if cell.failure:
            failures[cell.failure] += cell.sums[0]
    latencies = sorted(chain.from_iterable(cell.latencies for cell in cells))

    def percentile(rank: int) -> float | None:
        return latencies[math.ceil(len(latencies) * rank / 100) - 1] if latencies else None

    cost = sums.pop("nanodollars") / NANODOLLARS
    return Figures(
        key=key,
        cost_usd=None if 0 < sums["calls"] == sums["unpriced_calls"] else cost,
        failures=failures.total(),
        failures_by_kind=dict(failures.most_common()),
        p50_s=percentile(50),
        p95_s=percentile(95),
        p99_s=percentile(99),
        **sums,
    )
