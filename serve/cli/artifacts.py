"""`validate` and `artifacts`: they work on the files and their history, and never start Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from agent_engine.engine.errors import OpError, UsageError
from agent_engine.engine.settings import environment
from agent_engine.serve.cli.machine import is_machine_file
from agent_engine.serve.cli.options import (
    Common,
    print_json,
    print_text,
    tell,
    with_common,
)
from agent_engine.serve.cli.report import table

if TYPE_CHECKING:
    from agent_engine.engine.wiring.compiled import Preview
    from agent_engine.engine.wiring.problems import Alert
    from agent_engine.engine.wiring.registry import Registry

app = typer.Typer(help="List, compare, roll back, preview and scaffold.", no_args_is_help=True)

File = Annotated[str, typer.Argument(metavar="PATH", help="Such as beam/ops/draft/v1.json.")]
Revision = Annotated[str | None, typer.Argument(help="A number or hash from `history`.")]
Checked = Annotated[
    Path | None,
    typer.Argument(
        help="A YAML machine, an artifact, a strategy's folder, or a folder that holds strategies/."
    ),
]
Kind = Annotated[str | None, typer.Option(help="Only this kind, such as binding.", metavar="KIND")]
Folder = Annotated[
    str | None, typer.Option(help="Only this folder of strategies/.", metavar="NAME")
]
Strategy = Annotated[
    str | None, typer.Option(help="The op's strategy, if not the default one.", metavar="ID")
]
Profile = Annotated[str | None, typer.Option(help="Apply this profile.", metavar="ID")]
Goal = Annotated[str | None, typer.Option(help="The goal to put in.", metavar="TEXT")]
Inputs = Annotated[
    str | None, typer.Option("--input", help="Other inputs, as a JSON object.", metavar="JSON")
]
Base = Annotated[str, typer.Option("--from", help="The strategy to start from.", metavar="ID")]


@contextmanager
def _registry(common: Common) -> Iterator[Registry]:
    engine = common.engine()
    try:
        yield engine.get_system_context().registry
    finally:
        engine.stop()


def _artifact_path(common: Common, path: str) -> str:
    """A path as the shell completes it works as well as one that `list` prints."""
    for root in filter(None, (common.overlay, common.data_dir)):
        if (file := Path(path).resolve()).is_relative_to(root.resolve() / "strategies"):
            return file.relative_to(root.resolve()).as_posix()
    return path


@with_common
def validate(common: Common, path: Checked = None) -> None:
    """Check artifacts or a YAML machine, with no model call."""
    if path is not None and is_machine_file(path):
        alerts = common.engine().validate_machine(path)
    else:
        with _registry(common) as registry:
            alerts = registry.alerts() if path is None else registry.validate(path)
    valid = all(alert.severity != "error" for alert in alerts)
    if common.json:
        print_json({"valid": valid, "alerts": [alert._asdict() for alert in alerts]})
    else:
        _tell_alerts(alerts)
        if valid:
            print_text(f"{path or common.data_dir / 'strategies'}: no mistakes found.")
    if not valid:
        raise typer.Exit(2)


def _tell_alerts(alerts: list[Alert]) -> None:
    for alert in alerts:
        tell(f"{alert.severity}: {alert}")


@app.command("list")
@with_common
def list_artifacts(common: Common, kind: Kind = None, folder: Folder = None) -> None:
    """List the artifacts and their status."""
    with _registry(common) as registry:
        found = registry.list(kind, folder)
    if common.json:
        print_json(found)
    else:
        rows = [(one.path, one.kind, one.hash or "", one.origin, one.status) for one in found]
        print_text(table([("PATH", "KIND", "HASH", "FROM", "STATUS"), *rows]))


@app.command()
@with_common
def show(common: Common, path: File, revision: Revision = None) -> None:
    """Print an artifact's last good content, or that of one revision."""
    with _registry(common) as registry:
        content = registry.get(_artifact_path(common, path), revision)
    if common.json:
        print_json(content)
    else:
        print_text(content.text.rstrip("\n"))


@app.command()
@with_common
def history(common: Common, path: File) -> None:
    """List every revision of a file."""
    with _registry(common) as registry:
        revisions = registry.history(_artifact_path(common, path))
    if common.json:
        print_json(revisions)
    else:
        rows = [
            (
                one.number,
                one.hash or "(removed)",
                f"{datetime.fromtimestamp(one.at):%F %T}",
                one.origin,
            )
            for one in revisions
        ]
        print_text(table([("REVISION", "HASH", "RECORDED", "FROM"), *rows]))


@app.command()
@with_common
def diff(common: Common, path: File, old: Revision = None, new: Revision = None) -> None:
    """Compare two revisions. By default, the one before with the file as it is."""
    with _registry(common) as registry:
        text = registry.diff(_artifact_path(common, path), old, new)
    if common.json:
        print_json({"diff": text})
    else:
        print_text(text or "They are the same.")


@app.command()
@with_common
def rollback(common: Common, path: File, revision: Revision = None) -> None:
    """Write an earlier revision back. By default, the one before."""
    with _registry(common) as registry:
        path = _artifact_path(common, path)
        changes = registry.rollback(path, revision)
        content = registry.get(path)
    alerts = [change.alert for change in changes if change.alert]
    if common.json:
        alerted = [alert._asdict() for alert in alerts]
        print_json({"path": content.path, "hash": content.hash, "alerts": alerted})
    else:
        print_text(f"{content.path} is now {content.hash}.")
        _tell_alerts(alerts)


@app.command()
@with_common
def preview(
    common: Common,
    op: Annotated[str, typer.Argument(help="Such as draft, revise or judge.")],
    strategy: Strategy = None,
    profile: Profile = None,
    goal: Goal = None,
    inputs: Inputs = None,
) -> None:
    """Print an op's exact prompt and its section map, with no model call."""
    from agent_engine.engine.wiring.compiled import load_wiring

    try:
        given = msgspec.json.decode(inputs or "{}", type=dict)
    except msgspec.DecodeError as error:
        raise UsageError(f'--input: {error}. Write it like {{"parent": "text"}}.') from None
    strategy = strategy or environment().get("AGENT_STRATEGY_ID", "beam-default")
    with _registry(common) as registry:
        compiled = load_wiring(registry.snapshot(strategy, profile)).strategy(strategy)
    try:
        shown = compiled.preview(op, given if goal is None else given | {"goal": goal})
    except OpError as error:
        raise UsageError(f"{error} Give its inputs with --input.") from None
    if common.json:
        print_json(shown)
    else:
        _print_preview(shown)


def _print_preview(shown: Preview) -> None:
    if not shown.sections:
        print_text(
            f"This op has no prompt. Its input: {msgspec.json.encode(shown.inputs).decode()}"
        )
        return
    for message in shown.messages:
        print_text(f"--- {message.role}{' (cached up to its end)' if message.cache else ''} ---")
        print_text(message.content + "\n")
    rows = [("SECTION", "ROLE", "STABLE", "CHARACTERS", "FED BY")]
    for section in shown.sections:
        feeds = ", ".join(
            " -> ".join([one.source, *(step.id for step in one.transforms)])
            for one in section.contributors
        )
        size = "left out" if section.text is None else str(len(section.text))
        rows.append((section.id, section.role, "yes" if section.stable else "no", size, feeds))
    print_text(table(rows))
    if shown.placeholders:
        tell(f"Not given, so shown in [brackets]: {', '.join(shown.placeholders)}.")


@app.command()
@with_common
def new(
    common: Common,
    name: Annotated[str, typer.Argument(help="The new strategy's id and folder.")],
    base: Base = "beam-default",
) -> None:
    """Start a strategy of your own from an existing one."""
    from agent_engine.engine.wiring.scaffold import scaffold

    with _registry(common) as registry:
        files = [str(common.data_dir / path) for path in scaffold(registry, name, base)]
    if common.json:
        print_json({"strategy": name, "files": files})
    else:
        print_text("\n".join(files))
        tell("Edit these, and delete the bindings that you would rather inherit.")
        tell(f'Then: agent-engine run --strategy {name} "GOAL"')
