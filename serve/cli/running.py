"""Commands that spend money: run, resume and fork."""

import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_engine.engine.errors import EngineError, NotFoundError, UsageError
from agent_engine.engine.results import RunResult
from agent_engine.serve.cli.handover import run_on_server
from agent_engine.serve.cli.material import Apply, with_job, write_back
from agent_engine.serve.cli.options import (
    Address,
    Common,
    Dashboard,
    RunId,
    read_text,
    tell,
    with_common,
    with_new_run_options,
    with_run_options,
)
from agent_engine.serve.cli.report import exit_code, report

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine

NewRunId = Annotated[
    str | None, typer.Option("--run-id", metavar="ID", help="Using it again never runs it twice.")
]
Group = Annotated[str | None, typer.Option(metavar="NAME", help="Share a budget; see `budget`.")]


@with_common
@with_new_run_options
@with_job
def run(
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What you want, or - for stdin.")],
    common: Common,
    options: dict[str, Any],
    job: dict[str, Any],
    run_id: NewRunId = None,
    address: Address = None,
    dashboard: Dashboard = False,
    apply: Apply = False,
) -> None:
    """Solve a goal. The answer goes to stdout and progress to stderr."""
    if goal == "-":
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape")  # type: ignore[union-attr]
        goal = sys.stdin.read(4_000_000)
    if apply and "files" not in job:
        raise UsageError("There is nothing for --apply to write to. Name the files with --file.")
    options |= job | ({"for_apply": True} if apply else {})
    engine = common.engine(address=address, dashboard=dashboard)

    def go(id: str) -> RunResult:
        elsewhere = None if address or dashboard else run_on_server(engine, goal, id, options)
        return elsewhere or engine.run(goal, run_id=id, **options)

    attend(engine, common, run_id, go, apply)


@with_common
@with_run_options
def resume(
    run_id: RunId,
    common: Common,
    options: dict[str, Any],
    address: Address = None,
    dashboard: Dashboard = False,
    apply: Apply = False,
) -> None:
    """Go on with a stopped run, with a larger budget or more generations if you like."""
    options["for_apply"] = apply
    engine = common.engine(address=address, dashboard=dashboard)
    attend(engine, common, run_id, lambda id: engine.resume(id, **options), apply)


@with_common
@with_run_options
def fork(
    source: RunId,
    common: Common,
    options: dict[str, Any],
    generation: Annotated[int | None, typer.Option(metavar="N", help="Keep this many.")] = None,
    event: Annotated[int | None, typer.Option(metavar="N", help="Keep this many events.")] = None,
    edit: Annotated[
        list[str] | None, typer.Option(metavar="CANDIDATE=FILE", help="Replace a candidate's text.")
    ] = None,
    run_id: NewRunId = None,
    group: Group = None,
    address: Address = None,
    dashboard: Dashboard = False,
    apply: Apply = False,
) -> None:
    """Start a new run from a generation, an event or the end of another."""
    for pair in edit or ():
        candidate, equals, file = pair.partition("=")
        if not equals:
            raise UsageError(f"--edit takes CANDIDATE=FILE, such as 2.1=draft.md, not {pair!r}.")
        options.setdefault("edits", {})[candidate] = read_text(Path(file))
    options |= {"generation": generation, "event": event, "group": group, "for_apply": apply}
    engine = common.engine(address=address, dashboard=dashboard)
    attend(engine, common, run_id, lambda id: engine.fork(source, run_id=id, **options), apply)


def attend(
    engine: AgentEngine,
    common: Common,
    run_id: str | None,
    go: Callable[[str], RunResult],
    apply: bool = False,
) -> None:
    """Show a run's progress until it stops, and then its result."""
    from agent_engine.engine.history import new_run_id
    from agent_engine.serve.cli.progress import showing_progress

    run_id = run_id or new_run_id()
    resume_command = f"agent-engine resume {run_id}{common.flags()}"
    if engine.address:
        resume_command += f" --address {shlex.quote(engine.address)}"
    if apply:
        resume_command += " --apply"
    try:
        with showing_progress(engine, run_id):
            result = go(run_id)
        # Before Ray is stopped, which the user need not wait for.
        report(result, common, resume_command)
        if apply and result.status == "completed":
            write_back(engine, run_id)
    except KeyboardInterrupt:
        with suppress(NotFoundError):
            report(engine.reader.info(run_id).result, common, resume_command)
        raise typer.Exit(130) from None
    except EngineError as error:
        with suppress(EngineError):
            if not isinstance(error, UsageError) and engine.reader.info(run_id):
                tell(f"To go on: {resume_command}")
        raise
    finally:
        engine.stop()
    raise typer.Exit(exit_code(result))
