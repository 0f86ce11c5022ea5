"""`machine`: run a YAML machine or agent."""

import os
import select
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.results import RunResult
from agent_engine.engine.settings import in_memory
from agent_engine.serve.cli.options import (
    Address,
    Common,
    Dashboard,
    read_text,
    tell,
    with_common,
    with_run_options,
)
from agent_engine.serve.cli.running import Group, NewRunId, attend

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine
    from agent_engine.strategies.machine.loading import Loaded

_POLL_S = 0.25
_WAITS = ("note.waiting", "note.abandoned")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A flatmachine or a flatagent.")]
Input = Annotated[
    str, typer.Option("--input", metavar="JSON", help="A JSON object, or @FILE that holds one.")
]
Hooks = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]FILE.py:CLASS", help="Hooks. Without a name, for every state."),
]
Install = Annotated[
    str | None, typer.Option(metavar="ID", help="Save it as a strategy instead of running it.")
]


@with_common
@with_run_options
def machine(
    file: File,
    common: Common,
    options: dict[str, Any],
    input: Input = "{}",
    hooks: Hooks = None,
    install: Install = None,
    run_id: NewRunId = None,
    group: Group = None,
    address: Address = None,
    dashboard: Dashboard = False,
) -> None:
    """Run a YAML machine or agent. Its output goes to stdout, as JSON."""
    from agent_engine.agents import ask_in_terminal
    from agent_engine.strategies.machine.hooks import import_hooks
    from agent_engine.strategies.machine.loading import load

    loaded = load(file, overridden="model" in options or install is not None)
    waits = any(state.wait_for for state in loaded.checked().states)
    for alert in loaded.alerts:
        tell(f"warning: {alert}")
    if install is not None:
        return _install(loaded, install, common)
    fields = _parsed(input)
    engine = common.engine(address=address, dashboard=dashboard)
    if loaded.in_memory and not in_memory(common.data_dir):
        engine = engine._twin_in_memory()
        common = replace(common, data_dir=engine.data_dir)
    if in_memory(common.data_dir):
        # `agent-engine approve` cannot reach this run, and piped text is no approval.
        options["approve"] = lambda asked: sys.stdin.isatty() and ask_in_terminal(asked)
    for given in hooks or ():
        name, _, home = given.rpartition("=")
        engine.register_hooks(name or "hooks", import_hooks(home))
        options |= {} if name else {"hooks": "hooks"}

    def go(id: str) -> RunResult:
        with _answering(engine, id, common, waits):
            return engine.run_machine(loaded, fields, run_id=id, group=group, **options)

    attend(engine, common, run_id, go)


def is_machine_file(path: Path) -> bool:
    """Whether `validate` should read it as a FlatAgents document, and not as an artifact."""
    if path.suffix.lower() == ".json":
        with suppress(UsageError, ValueError, TypeError, RecursionError):
            return "spec" in msgspec.json.decode(read_text(path))
    return path.suffix.lower() in (".yml", ".yaml")


def _parsed(input: str) -> dict[str, Any]:
    text = read_text(Path(input[1:])) if input.startswith("@") else input
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        example = """'{"topic": "tides"}'"""
        raise UsageError(
            f"--input is not a JSON object ({error}). Write one like {example}."
        ) from None


def _install(loaded: Loaded, strategy_id: str, common: Common) -> None:
    from agent_engine.engine.store.database import Database
    from agent_engine.engine.wiring.registry import ABSENT, Registry
    from agent_engine.strategies import BUNDLED_DIR

    if loaded.toolsets or loaded.checked().hook_refs:
        raise UsageError(
            "It has hooks or MCP servers, so register it from Python: `register_machine`."
        )
    with closing(Database(common.data_dir)) as database:
        registry = Registry(common.data_dir, common.overlay, BUNDLED_DIR, database)
        path, workflow = loaded.as_artifact(strategy_id)
        # It may replace an earlier installation, but never another strategy.
        machines = [one.path for one in registry.strategies() if one.kind == "machine"]
        replaces = path in machines and strategy_id != "machine"
        registry.write(path, workflow, None if replaces else ABSENT)
        registry.snapshot(strategy_id)
    tell(f'Installed as the strategy "{strategy_id}". Its agents will use the model of each run.')


@contextmanager
def _answering(engine: AgentEngine, run_id: str, common: Common, waits: bool) -> Iterator[None]:
    """Says what the run waits for, and sends it each line of stdin as a signal."""
    done = threading.Event()

    def follow() -> None:
        lines, told, seen, channel = _Lines(), None, 0, None
        while not done.wait(_POLL_S):
            with suppress(EngineError):
                if not engine.is_open:
                    continue
                # The view reads the whole run, so it is asked only when a wait begins or ends.
                if news := list(engine.reader.events(run_id, seen, _WAITS)):
                    seen, waiting = news[-1].seq, engine.machine_view(run_id).waiting
                    channel = waiting[0].channel if waiting else None
                if channel is not None and channel != told:
                    tell(_invitation(run_id, channel, common))
                told = channel
                if channel is not None and (line := lines.next()) is not None:
                    engine.signal(run_id, channel, _value(line))
                    channel = told = None
                elif channel is not None and lines.ended and in_memory(common.data_dir):
                    tell("Nothing can answer it now that stdin has ended.")
                    engine.cancel(run_id)

    thread = threading.Thread(target=follow if waits else None, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _invitation(run_id: str, channel: str, common: Common) -> str:
    command = f"agent-engine signal {run_id} {shlex.quote(channel)} JSON{common.flags()}"
    elsewhere = "" if in_memory(common.data_dir) else f", or run: {command}"
    return f'Waiting for "{channel}". Type a line of JSON or text{elsewhere}'


def _value(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except ValueError, RecursionError:
        return line


class _Lines:
    """Stdin without blocking, since a signal may come from elsewhere first."""

    def __init__(self) -> None:
        self.ended = False
        self._read = b""

    def next(self) -> str | None:
        while b"\n" not in self._read and not self.ended and select.select([0], [], [], 0)[0]:
            piece = os.read(0, 65536)
            self.ended = not piece
            self._read += piece or b"\n"
        if b"\n" not in self._read:
            return None
        line, _, self._read = self._read.partition(b"\n")
        return line.decode("utf-8-sig", errors="replace").strip() or self.next()
