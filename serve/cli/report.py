"""How a result is shown, and which exit code it earns."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from agent_engine.engine.results import RunResult, Usage
from agent_engine.serve.cli.options import Common, print_json, print_text, tell

if TYPE_CHECKING:
    from agent_engine.engine.store.erasing import Deletion

MISCONFIGURED = ("auth", "unknown_model")


def report(result: RunResult, common: Common, resume_command: str | None = None) -> None:
    if common.json:
        print_json(result)
    elif result.answer is not None:
        if result.answer:
            print_text(result.answer.removesuffix("\n"))
    elif result.output is not None:
        print_text(msgspec.json.format(msgspec.json.encode(result.output)).decode())
    sys.stdout.flush()
    if isinstance(result.output, dict) and result.output.get("changes") == {}:
        tell("No candidate beat the starting material, so it is unchanged.")
    resumable = resume_command and result.status in (
        "interrupted",
        "paused",
        "suspended",
        "crashed",
    )
    go_on = f" To go on: {resume_command}" if resumable else ""
    if result.error is None or result.answer is not None:
        tell(summary(result) + ("" if result.error else go_on))
    if result.error is not None:
        tell(f"error: {result.error.rstrip()}{go_on}")


def report_deletion(name: str, deletion: Deletion, common: Common) -> None:
    if common.json:
        print_json({"deleted": name, **msgspec.to_builtins(deletion)})
        return
    tell(f"Deleted {name}.")
    if deletion.forks:
        tell(f"These forks keep their own copy of its text: {', '.join(deletion.forks)}.")
    if not deletion.erased:
        tell("The store is busy, so traces stay on disk until an engine stops with no run live.")


def summary(result: RunResult) -> str:
    reason = result.stop_reason
    why = f" ({reason})" if reason and reason != result.status else ""
    score = "" if result.score is None else f"score {result.score:g}, "
    return (
        f"Run {result.run_id} {result.status}{why}: "
        f"{score}{spending(result.usage)}, {result.elapsed_s:.1f} s."
    )


def spending(usage: Usage) -> str:
    tokens = usage.input_tokens + usage.output_tokens
    return f"{usage.calls:,} calls, {tokens:,} tokens, {dollars(usage.cost_usd)}"


def dollars(cost: float | None) -> str:
    return "unpriced" if cost is None else f"${cost:,.{2 if cost >= 1 else 4}f}"


def excerpt(text: str, width: int) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 3] + "..."


def number(value: float | None, format: str = "g") -> str:
    return "-" if value is None else f"{value:{format}}"


def minute(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)


def exit_code(result: RunResult) -> int:
    if result.status == "completed":
        return 0
    if result.status == "interrupted":
        return 130
    return 2 if result.stop_reason in MISCONFIGURED else 1
