"""How a batch or an experiment is shown: at its start, as it goes, and at its end."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from agent_engine.actors.client import AgentEngine
from agent_engine.engine.errors import UsageError
from agent_engine.engine.results import RunResult
from agent_engine.engine.views import export
from agent_engine.engine.views.batches import BatchInfo, BatchItem
from agent_engine.engine.views.experiments import ExperimentReport
from agent_engine.serve.cli.options import Common, print_json, print_text, tell
from agent_engine.serve.cli.report import MISCONFIGURED, dollars, excerpt, number, spending, table

_REFRESH_S = 0.2
# Without a terminal, progress is this many lines.
_LINES = 20


def check_out(out: Path | None, goals: Path | None = None) -> None:
    if out is not None and out.suffix.lower()[1:] not in get_args(export.Format.__value__):
        raise UsageError(f"{out}: end its name with .csv, .jsonl or .parquet.")
    if out is not None and goals is not None and out.resolve() == goals.resolve():
        raise UsageError(f"{out} holds the goals. Choose another name for the results.")


def announce(engine: AgentEngine, info: BatchInfo) -> None:
    progress, noun = info.progress, "goal" if info.kind == "batch" else "run"
    caps = _caps(info.total_cost, info.total_calls)
    tell(
        f"{info.kind.title()} {info.batch_id}: {progress.total:,} {noun}(s), {info.parallel} at a "
        f"time, on at most {caps} in all (--total-cost, --total-calls)."
    )
    if info.kind == "experiment":
        design = engine.experiment_report(info.batch_id)
        tell(
            f"{len(design.goals):,} goal(s) x {len(design.arms)} arms x {design.repeats} "
            f"repeat(s), each run on at most {_caps(design.max_cost, design.max_calls)}, scored "
            f"by {'your scorer' if design.judge == 'scorer' else design.judge}."
        )
    if progress.completed:
        tell(f"{progress.completed:,} finished earlier and are kept. To start afresh: --id NEW.")
    for note in info.notes:
        tell(f"note: {note}")
    if (connection := engine.connection) and connection.dashboard_url:
        tell(f"Ray dashboard: {connection.dashboard_url}\n{connection.sign_in}")


def follow(engine: AgentEngine, info: BatchInfo) -> None:
    console, total = Console(stderr=True), info.progress.total
    columns = *Progress.get_default_columns()[1:], MofNCompleteColumn()
    bar = Progress(
        *columns,
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task, said = bar.add_task("", total=total), info.progress.completed * _LINES // total
    with bar:
        while info.status == "running":
            # A large batch takes longer to look at, and moves no faster.
            time.sleep(_REFRESH_S + total / 5000)
            info = engine.batch_info(info.batch_id)
            done = total - info.progress.pending - info.progress.running
            state = f"{info.progress.failed:,} failed, {spending(info.usage)}"
            bar.update(task, completed=done, description=state)
            if not console.is_terminal and said < (said := done * _LINES // total):
                tell(f"{done:,}/{total:,}: {state}")


def report(engine: AgentEngine, batch_id: str, common: Common, out: Path | None) -> int:
    """Returns the exit code."""
    info, items = engine.batch_info(batch_id), engine.batch_items(batch_id)
    if info.kind == "experiment":
        found = engine.experiment_report(batch_id)
        print_json(found) if common.json else print_text(_comparison(found))
    elif common.json:
        for item in items:
            print_json(_line(item))
    else:
        print_text(_results(items))
    sys.stdout.flush()
    tell(summary(info))
    for error, count in Counter(i.error for i in items if i.state == "failed").most_common(5):
        tell(f"{count:,} failed: {error}")
    if out is not None:
        parts = engine.export_table(batch_id, "results", out.suffix.lower()[1:], batch=True)
        export.write_file(out, parts)
        tell(f"Wrote {out}.")
    elif not common.json:
        tell(
            f"For the answers: agent-engine batches show {batch_id} --out FILE.csv{common.flags()}"
        )
    resume = f"agent-engine batches resume {batch_id}{common.flags()}"
    if info.error is not None:
        tell(f"error: {info.error}")
    if info.status in ("paused", "interrupted", "crashed"):
        tell(f"To go on: {resume}")
    elif info.status == "completed" and info.progress.failed:
        tell(f"To try those again: {resume} --retry-failed")
    if info.stop_reason in MISCONFIGURED:
        return 2
    return int(info.progress.completed < info.progress.total)


def summary(info: BatchInfo) -> str:
    progress = info.progress
    counts = {
        "failed": progress.failed,
        "cancelled": progress.cancelled,
        "unfinished": progress.pending + progress.running,
        "converged": info.converged,
        "stopped at their budget": info.out_of_budget,
    }
    parts = [f"{progress.completed:,} of {progress.total:,} done"]
    parts += [f"{count:,} {what}" for what, count in counts.items() if count]
    parts += [] if info.mean_score is None else [f"mean score {info.mean_score:.3g}"]
    why = f" ({info.stop_reason})" if info.stop_reason not in (None, info.status) else ""
    return (
        f"{info.kind.title()} {info.batch_id} {info.status}{why}: {', '.join(parts)}; "
        f"{spending(info.usage)}."
    )


def _caps(cost: float | None, calls: int | None) -> str:
    dollar_cap = None if cost is None else f"${cost:,.4f}".rstrip("0").rstrip(".")
    return " and ".join(filter(None, (dollar_cap, f"{calls:,} calls" if calls else None)))


def _line(item: BatchItem) -> dict[str, object]:
    """A run's usual result, with its goal."""
    fields: dict[str, object] = msgspec.to_builtins(item.result or RunResult(item.run_id, "paused"))
    status = item.result.status if item.result and item.state == "pending" else item.state
    own = {"status": status, "error": item.error}
    return {"goal_id": item.goal_id, "goal": item.goal} | fields | own


def _results(items: Sequence[BatchItem]) -> str:
    rows = [("GOAL", "STATUS", "SCORE", "CALLS", "COST", "RUN")]
    for item in items:
        score, usage = (item.result.score, item.result.usage) if item.result else (None, None)
        spent = (f"{usage.calls:,}", dollars(usage.cost_usd)) if usage else ("-", "-")
        rows.append((excerpt(item.goal, 48), item.state, number(score, ".3g"), *spent, item.run_id))
    return table(rows)


def _comparison(found: ExperimentReport) -> str:
    rows = [["ARM", "SCORE", "RUNS", "FAILED", "UNSCORED", "AT BUDGET", "CALLS", "COST", "SECONDS"]]
    for arm in found.arms:
        counts = arm.scored + arm.unscored, arm.failed, arm.unscored, arm.out_of_budget
        rows.append(
            [
                *(arm.name, number(arm.mean_score, ".3g")),
                *(f"{count:,}" for count in (*counts, arm.usage.calls)),
                *(dollars(arm.usage.cost_usd), number(arm.mean_elapsed_s, ".3g")),
            ]
        )
    return "\n".join([table(rows), "", *(one.summary for one in found.comparisons)])
