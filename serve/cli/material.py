"""The flags that name files and scorers, and writing a result back."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_engine.serve.cli.options import (
    Common,
    RunId,
    grouped,
    option,
    print_json,
    tell,
    with_common,
)

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine

Apply = option(bool, "Write the result to the files, if they have not changed.", None, "--apply")


def _job(no_sandbox: bool, **given: Any) -> dict[str, Any]:
    job = {name: value for name, value in given.items() if value is not None and value is not False}
    return job | ({"sandbox": False} if no_sandbox else {})


# Gives a command the parameter `job: dict[str, Any]`, with those that the user set.
with_job = grouped(
    "job",
    {
        "files": option(
            list[Path] | None, "A file or folder to improve. Repeat it.", "PATH", "--file"
        ),
        "scorer": option(str | None, "A command that prints a candidate's score.", "CMD"),
        "tests": option(str | None, "A test command. The score is the share that pass.", "CMD"),
        "check": option(str | None, "A quick command that must pass first.", "CMD"),
        "holdout": option(str | None, "A check of the winner that the model never sees.", "CMD"),
        "minimize": option(bool, "A lower score is better.", None, "--minimize"),
        "judge_weight": option(float | None, "The judge's share beside a scorer, below 1.", "X"),
        "min_tests": option(int | None, "Tests that must run. [default: as at the start]", "N"),
        "scorer_timeout": option(float | None, "Seconds for each command. [default: 60]", "S"),
        "scorer_memory": option(int | None, "Memory for each command. [default: 4096]", "MB"),
        "protect": option(list[str] | None, "More files that candidates cannot change.", "GLOB"),
        "workspace": option(
            Path | None, "The folder that scorers get a copy of. [default: .]", "DIR"
        ),
        "no_sandbox": option(bool, "Run scorers without bubblewrap.", None, "--no-sandbox"),
    },
    _job,
)


@with_common
def apply(
    run_id: RunId,
    common: Common,
    despite_holdout: Annotated[
        bool, typer.Option("--despite-holdout", help="Even without passing the held-out check.")
    ] = False,
) -> None:
    """Write a run's result to the files that it started from."""
    changed = write_back(common.engine(), run_id, despite_holdout)
    if common.json:
        print_json({"run_id": run_id, "changed": changed})


def write_back(engine: AgentEngine, run_id: str, despite_holdout: bool = False) -> list[str]:
    from agent_engine.engine.material.applying import ApplyError

    try:
        changed = engine.apply(run_id, despite_holdout=despite_holdout)
    except ApplyError as error:
        tell(f"error: {error}")
        raise typer.Exit(1) from None
    tell(f"Changed {', '.join(changed)}." if changed else "The files need no change.")
    return changed
