"""Options that several commands share, and how a command reports."""

import functools
import inspect
import logging
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from agent_engine.engine.errors import UsageError
from agent_engine.engine.settings import find_data_dir

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine

type Command = Callable[..., None]

_MAX_FILE_BYTES = 4_000_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Common:
    json: bool
    debug: bool
    data_dir: Path
    overlay: Path | None

    def flags(self) -> str:
        """What a command that we suggest needs in order to find the same data directory."""
        usual = self.data_dir == find_data_dir(None)
        return "" if usual else f" --data-dir {shlex.quote(str(self.data_dir))}"

    def engine(self, **settings: Any) -> AgentEngine:
        """Not started: Ray starts only if the command comes to need it."""
        from agent_engine.actors.client import AgentEngine

        return AgentEngine(
            data_dir=self.data_dir, debug=self.debug, config_overlay_dir=self.overlay, **settings
        )


def option(kind: Any, help: str, metavar: str | None = None, *names: str) -> Any:
    return Annotated[kind, typer.Option(*names, help=help, metavar=metavar, show_default=False)]


def grouped(
    name: str, options: Mapping[str, Any], build: Callable[..., object]
) -> Callable[[Command], Command]:
    """Typer has no option groups. This shows it `options` and gives the command `name` instead."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**given: Any) -> None:
            values = {key: given.pop(key) for key in options}
            command(**given, **{name: build(**values)})

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            p.replace(kind=keyword)
            for p in inspect.signature(command).parameters.values()
            if p.name != name
        ]
        for key, kind in options.items():
            default = False if kind.__origin__ is bool else None
            parameters.append(inspect.Parameter(key, keyword, default=default, annotation=kind))
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {p.name: p.annotation for p in parameters}
        return gathered

    return decorate


def _common(json: bool, debug: bool, data_dir: Path | None, overlay: Path | None) -> Common:
    # The commands show a run's warnings themselves.
    logging.getLogger("agent_engine").setLevel(logging.DEBUG if debug else logging.ERROR)
    return Common(json, debug, find_data_dir(data_dir), overlay)


# Gives a command the parameter `common: Common`.
with_common = grouped(
    "common",
    {
        "json": option(bool, "Print JSON.", None, "--json"),
        "debug": option(bool, "Show logs and tracebacks.", None, "--debug"),
        "data_dir": option(Path | None, "Runs and artifacts. [default: .agent-engine]", "DIR"),
        "overlay": option(Path | None, "Files that replace the data directory's.", "DIR"),
    },
    _common,
)


def _run_options(rubric: Path | None, **given: Any) -> dict[str, Any]:
    given["rubric"] = None if rubric is None else read_text(rubric)
    given["fallback_models"] = given.pop("fallback_model", None) or None
    if writers := given.pop("also_model", None):
        given["models"] = {model: model for model in writers}
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


LIMITS = {
    "max_cost": option(float | None, "Dollar cap. [default: 5 for a priced model]", "USD"),
    "max_calls": option(int | None, "Cap on model calls. [default: 2000]", "N"),
    "max_tokens": option(int | None, "Cap on input plus output tokens.", "N"),
    "max_seconds": option(float | None, "Cap on running time.", "S"),
}

_CHANGEABLE = {
    "model": option(str | None, "Such as openai, groq:NAME, ollama:NAME or local.", "P:NAME"),
    "fallback_model": option(
        list[str] | None, "Takes over from a model that is down. Repeatable.", "P:NAME"
    ),
    "judge_model": option(str | None, "Another model for judging.", "P:NAME"),
    "also_model": option(
        list[str] | None, "One more model that writes. The best gets most calls.", "P:NAME"
    ),
    "profile": option(str | None, "detailed, concise, fast or one of your own.", "ID"),
    "width": option(int | None, "Candidates kept.", "N"),
    "branch": option(int | None, "Children of each candidate.", "N"),
    "generations": option(int | None, "Rounds of writing and judging, at most.", "N"),
    "min_score": option(float | None, "Stop at this score (the judge's run from 0 to 1).", "X"),
    "rubric": option(Path | None, "A text file that says what a good answer is.", "FILE"),
    **LIMITS,
    "max_output_tokens": option(int | None, "The longest that an answer may be.", "N"),
    "timeout": option(float | None, "Seconds that one model call may take.", "S"),
    "concurrency": option(int | None, "Calls in flight at once.", "N"),
    "watch": option(bool, "Apply edits of artifacts as the run goes.", None, "--watch"),
}
_AT_THE_START = {
    "strategy": option(str | None, "How to search.", "ID"),
    "seed": option(int | None, "For the engine's choices.", "N"),
    "group": option(str | None, "Share a budget; see `budget`.", "NAME"),
}

# Each gives a command the parameter `options: dict[str, Any]`, with those that the user set.
with_run_options = grouped("options", _CHANGEABLE, _run_options)
with_new_run_options = grouped("options", _AT_THE_START | _CHANGEABLE, _run_options)

# Gives a command the parameter `limits: dict[str, Any]`.
with_limits = grouped("limits", LIMITS, functools.partial(_run_options, None))

RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, as `runs` lists it.")]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster, or `auto`.")
]
Dashboard = Annotated[bool, typer.Option("--dashboard", help="Start Ray's dashboard too.")]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{path}: the file is larger than {_MAX_FILE_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip():
        raise UsageError(f"{path}: the file is empty.")
    return text


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode())


def print_text(text: str) -> None:
    """To stdout: byte for byte into a pipe, but a model's text never controls a terminal."""
    print(harmless(text) if sys.stdout.isatty() else text)


def tell(message: str) -> None:
    print(harmless(message), file=sys.stderr)


def harmless(text: str) -> str:
    return _CONTROL.sub("", text)
