"""The `export` and `analytics` commands. Neither starts Ray or needs a key."""

import re
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_engine.engine.errors import UsageError
from agent_engine.serve.cli.options import Common, print_json, print_text, tell, with_common
from agent_engine.serve.cli.report import dollars, number, table

if TYPE_CHECKING:
    from agent_engine.engine.views.analytics import Figures

_When = Annotated[
    str | None, typer.Option(metavar="WHEN", help="A date, or an age such as 12h or 7d.")
]


@with_common
def export(
    id: Annotated[str, typer.Argument(metavar="ID", help="A run, a batch or an experiment.")],
    common: Common,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: ID]")] = None,
    format: Annotated[str, typer.Option(metavar="NAME", help="parquet, jsonl or csv.")] = "parquet",
    only: Annotated[
        str | None, typer.Option("--table", metavar="NAME", help="Write just this, to stdout.")
    ] = None,
) -> None:
    """Write the runs, events, envelopes, attempts and wiring to a file each."""
    engine, format = common.engine(), format.lower()
    if only is not None:
        if out is not None or sys.stdout.isatty():
            raise UsageError("--table writes to stdout. Send that to a file, and drop --out.")
        sys.stdout.buffer.writelines(engine.export_table(id, only, format))
        return
    paths = [str(path) for path in engine.export(id, out or id.replace(":", "_"), format)]
    print_json({"id": id, "files": paths}) if common.json else print_text("\n".join(paths))


@with_common
def analytics(
    common: Common,
    since: _When = None,
    until: _When = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only this batch.")] = None,
    model: Annotated[str | None, typer.Option(metavar="P:NAME", help="Only this model.")] = None,
    op: Annotated[str | None, typer.Option(metavar="NAME", help="Only this op.")] = None,
    hourly: Annotated[bool, typer.Option("--hourly", help="By hour, not by day.")] = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Costliest runs to show.")] = 10,
) -> None:
    """Show cost, tokens, cache hits, latency and failures by model, op, day and run."""
    from agent_engine.engine.views import analytics as view

    period: view.Period = "hour" if hourly else "day"
    found = view.analytics(
        common.data_dir,
        _moment(since),
        _moment(until),
        run,
        batch,
        model,
        op,
        period=period,
        top=top,
    )
    if common.json:
        return print_json(found)
    if not found.runs:
        return tell("No recorded call matches. With no options, every model and op is listed.")
    headings = "CALLS", "COST", "INPUT", "OUTPUT", "CACHED", "P50 S", "P95 S", "P99 S", "FAILURES"
    sections = {
        "MODEL": found.by_model,
        "OP": found.by_op,
        period.upper(): found.by_time,
        "RUN": found.by_run,
        f"ALL {found.runs:,} RUN(S)": [found.total],
    }
    print_text(
        "\n\n".join(
            table([(name, *headings), *map(_row, rows)]) for name, rows in sections.items() if rows
        )
    )
    if found.total.unpriced_calls:
        tell(f"note: the cost leaves out {found.total.unpriced_calls:,} calls that have no price.")


def _row(row: Figures) -> tuple[str, ...]:
    cached = f"{row.cache_read_tokens / row.input_tokens:.0%}" if row.input_tokens else "-"
    failures = ", ".join(f"{count:,} {kind}" for kind, count in row.failures_by_kind.items())
    return (
        *(row.key, f"{row.calls:,}", dollars(row.cost_usd)),
        *(f"{row.input_tokens:,}", f"{row.output_tokens:,}", cached),
        *(number(s, ".2f") for s in (row.p50_s, row.p95_s, row.p99_s)),
        failures or "0",
    )


def _moment(text: str | None) -> float | None:
    if text is None:
        return None
    if age := re.fullmatch(r"(\d{1,6}) ?([hdw])", text.strip().lower()):
        return time.time() - int(age[1]) * 3600 * {"h": 1, "d": 24, "w": 168}[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError, OverflowError:
        raise UsageError(f"{text!r} is not a time. Write 2027-01-31, 12h, 7d or 2w.") from None
