"""The `batch` command, and `batches` for those that are stored."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_engine.engine.errors import UsageError
from agent_engine.serve.cli.material import Apply, with_job
from agent_engine.serve.cli.options import (
    Address,
    Common,
    Dashboard,
    grouped,
    option,
    print_json,
    print_text,
    tell,
    with_common,
    with_new_run_options,
)
from agent_engine.serve.cli.report import dollars, minute, table

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine
    from agent_engine.engine.views.batches import BatchInfo

app = typer.Typer(help="List, show and steer batches and experiments.", rich_markup_mode=None)

# Gives a command the parameter `totals: dict[str, Any]`.
with_totals = grouped(
    "totals",
    {
        "total_cost": option(float | None, "Dollar cap on all of it. [default: 25]", "USD"),
        "total_calls": option(int | None, "Cap on all calls. [default: 10000 if unpriced]", "N"),
        "parallel": option(int | None, "Goals at a time. [default: 4; portfolio: 2]", "N"),
    },
    dict,
)
GoalFile = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="Goals, as text, CSV, JSONL, JSON or YAML.")
]
BatchId = Annotated[str, typer.Argument(metavar="ID", help="As `batches` lists it.")]
NewId = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="Its id. [default: from the file and the options]"),
]
Portfolio = Annotated[
    int | None, typer.Option(metavar="N", help="Take N goals from the bundled portfolio.")
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let the file's goals name files and commands.")
]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Start the goals that failed afresh.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write the results to a .csv, .jsonl or .parquet file."),
]


@with_common
@with_new_run_options
@with_job
@with_totals
def batch(
    common: Common,
    options: dict[str, Any],
    job: dict[str, Any],
    totals: dict[str, Any],
    file: GoalFile = None,
    portfolio: Portfolio = None,
    batch_id: NewId = None,
    retry_failed: RetryFailed = False,
    trust: Trust = False,
    out: Out = None,
    apply: Apply = False,
    address: Address = None,
    dashboard: Dashboard = False,
) -> None:
    """Solve many goals under one budget. Repeat the command to go on with what is unfinished."""
    if (file is None) == (portfolio is None):
        raise UsageError("Name a file of goals, or take some from the portfolio: --portfolio N.")
    options |= job | totals | {"batch_id": batch_id, "wait": False}
    options |= {"retry_failed": retry_failed, "trust": trust, "apply": apply}
    engine = common.engine(address=address, dashboard=dashboard)
    attend(engine, common, out, lambda: engine.batch(file or portfolio or 0, **options), file)


@app.callback(invoke_without_command=True)
@with_common
def listing(context: typer.Context, common: Common) -> None:
    if context.invoked_subcommand is not None:
        if any(context.params.values()):
            raise UsageError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    found = common.engine().batches() if common.data_dir.exists() else []
    if common.json:
        return print_json(found)
    if not found:
        return tell("No batches yet. Start one with: agent-engine batch FILE")
    rows = [("ID", "KIND", "STARTED", "STATUS", "DONE", "FAILED", "COST")]
    for info in found:
        done = f"{info.progress.completed:,}/{info.progress.total:,}", f"{info.progress.failed:,}"
        cost = dollars(info.usage.cost_usd)
        rows.append((info.batch_id, info.kind, minute(info.created_at), info.status, *done, cost))
    print_text(table(rows))


@app.command()
@with_common
def show(batch_id: BatchId, common: Common, out: Out = None) -> None:
    """Show the results so far."""
    from agent_engine.serve.cli.batch_report import check_out, report

    check_out(out)
    report(common.engine(), batch_id, common, out)


@app.command()
@with_common
@with_totals
def resume(
    batch_id: BatchId,
    common: Common,
    totals: dict[str, Any],
    retry_failed: RetryFailed = False,
    out: Out = None,
    address: Address = None,
    dashboard: Dashboard = False,
) -> None:
    """Go on with what is unfinished, with a larger budget if you like."""
    engine = common.engine(address=address, dashboard=dashboard)
    totals |= {"retry_failed": retry_failed, "wait": False}
    attend(engine, common, out, lambda: engine.resume_batch(batch_id, **totals))


@app.command()
@with_common
def pause(batch_id: BatchId, common: Common) -> None:
    """Stop once the calls in flight are saved."""
    _summarise(common.engine().pause_batch(batch_id), common)


@app.command()
@with_common
def cancel(batch_id: BatchId, common: Common) -> None:
    """End it for good. The results so far stay."""
    _summarise(common.engine().cancel_batch(batch_id), common)


@app.command()
@with_common
def delete(batch_id: BatchId, common: Common) -> None:
    """Remove it and its runs."""
    common.engine().delete_batch(batch_id)
    print_json({"deleted": batch_id}) if common.json else tell(f"Deleted {batch_id}.")


def attend(
    engine: AgentEngine,
    common: Common,
    out: Path | None,
    start: Callable[[], BatchInfo],
    goals: Path | None = None,
) -> None:
    """Start a batch, show its progress until it stops, and then its results."""
    from agent_engine.serve.cli.batch_report import announce, check_out, follow, report

    check_out(out, goals)
    try:
        info = start()
        try:
            announce(engine, info)
            follow(engine, info)
        except KeyboardInterrupt:
            engine.stop()
            report(engine, info.batch_id, common, out)
            raise
        code = report(engine, info.batch_id, common, out)
    finally:
        engine.stop()
    raise typer.Exit(code)


def _summarise(info: BatchInfo, common: Common) -> None:
    from agent_engine.serve.cli.batch_report import summary

    print_json(info) if common.json else tell(summary(info))
