"""The `agent-engine` command. Commands import the engine when they run, so `--help` is quick."""

import atexit
import gc
import os
import signal
import sys

import typer

from agent_engine import __version__
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.serve.cli import (
    artifacts,
    batch,
    chat,
    experiment,
    export,
    material,
    running,
    server,
    stored,
)
from agent_engine.serve.cli.doctor import doctor
from agent_engine.serve.cli.machine import machine
from agent_engine.serve.cli.mcp import mcp
from agent_engine.serve.cli.options import tell
from agent_engine.serve.cli.show import show

app = typer.Typer(
    help="Search for the best answer to a goal with language models.",
    epilog="--cli GOAL is `run GOAL`, --ui is `serve --open`, and --batch N is "
    "`batch --portfolio N`. --version prints the version.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(running.run, running.resume, running.fork, material.apply),
    *(stored.runs, show, stored.replay, stored.pause, stored.cancel, stored.delete),
    *(stored.signal, stored.approve, stored.budget),
    machine,
    *(chat.chat, chat.sessions, chat.recall),
    *(batch.batch, experiment.experiment, export.analytics, export.export),
    artifacts.validate,
    *(server.serve, mcp, doctor),
):
    app.command()(command)
app.add_typer(artifacts.app, name="artifacts")
app.add_typer(batch.app, name="batches")

# Flags that stand for a command, where none is named.
_SPELLINGS = {"--batch": ["batch", "--portfolio"], "--cli": ["run"], "--ui": ["serve", "--open"]}


def _spelt_out(arguments: list[str]) -> list[str]:
    for at, argument in enumerate(arguments):
        flag, equals, value = argument.partition("=")
        if flag in _SPELLINGS and arguments[0].startswith("-"):
            command, *own = _SPELLINGS[flag] + ([value] if equals else [])
            return [command, *arguments[:at], *own, *arguments[at + 1 :]]
    return arguments


def main() -> None:
    arguments = _spelt_out(sys.argv[1:])
    if arguments == ["--version"]:
        return print(__version__)
    # Start-up makes a million objects that last. Collections, even at exit, scan them in vain.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    # Whatever the locale, an answer is printed whole.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(app(arguments, prog_name="agent-engine", standalone_mode=False) or 0)
    except EngineError as error:
        if "--debug" in arguments:
            raise
        tell(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except typer.TyperException as error:
        message = error.format_message()
        tell(message if "\n" in message else f"error: {message}")
        sys.exit(2)
    except KeyboardInterrupt, typer.Abort:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
