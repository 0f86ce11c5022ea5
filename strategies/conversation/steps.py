"""A workflow's steps, and the caller's side of their callbacks."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import SchemaError

from agent_engine.engine.errors import UsageError
from agent_engine.engine.functions import parameters_of
from agent_engine.engine.values import Json, encode
from agent_engine.engine.wiring.templates import TemplateError, template_reads
from agent_engine.strategies.conversation.messages import Messages

Callback = Callable[..., Any]

TARGET = "workflow"

_CALLBACKS = ("context", "run_if", "should_execute", "execute", "on_error")


@dataclass(frozen=True, eq=False)
class Step:
    """A callback may be async, and may take the run's `Messages` as one more, last argument."""

    name: str
    # A template, or a file that holds one. Without it, the step calls no model.
    prompt: str | Path | None = None
    _: KW_ONLY
    # A pydantic model, or any type that pydantic validates. Callbacks get an instance of it.
    schema: Any = None
    # The template's variables, read each time that the step runs.
    context: Mapping[str, Any] | Callback | None = None
    ignore_directives: bool = False
    run_if: Callback | None = None
    should_execute: Callback | None = None
    execute: Callback | None = None
    on_error: Callback | None = None
    # How many times in a row a reviewer may act before that is an error.
    max_attempts: int | None = None
    # Whether `execute` and `on_error` may be called again after a crash cut them off.
    idempotent: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError("A step needs a name.")
        if not isinstance(self.prompt, str | Path | None):
            raise UsageError(f'Step "{self.name}": prompt must be a text or a Path.')
        for name in _CALLBACKS[1:]:
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise UsageError(f'Step "{self.name}": {name} must be a function.')
        if self.max_attempts is not None and self.max_attempts < 1:
            raise UsageError(f'Step "{self.name}": max_attempts must be at least 1.')

    @cached_property
    def adapter(self) -> TypeAdapter[Any] | None:
        try:
            return None if self.schema is None else TypeAdapter(self.schema)
        except PydanticUserError, SchemaError:
            raise UsageError(
                f'Step "{self.name}": schema must be a pydantic model, or a type like list[str].'
            ) from None

    def outline(self, base_path: Path) -> dict[str, Json]:
        """All that the strategy needs of it, so that a resume or a replay reads no file."""
        prompt, place = self.prompt, f'Step "{self.name}"'
        try:
            if isinstance(prompt, Path):
                place += f": {base_path / prompt}"
                prompt = (base_path / prompt).read_text(encoding="utf-8-sig")
            template_reads(prompt or "")
        except OSError as error:
            raise UsageError(f"{place}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UsageError(f"{place}: this is not UTF-8 text. Save it as UTF-8.") from None
        except TemplateError as error:
            raise UsageError(f"{place}: {error}") from None
        return {
            "name": self.name,
            "prompt": prompt,
            "schema": self.adapter and self.adapter.json_schema(),
            "ignore_directives": self.ignore_directives,
            "max_attempts": self.max_attempts,
            "callbacks": self.callbacks,
        }

    @property
    def callbacks(self) -> list[str]:
        return [name for name in _CALLBACKS if getattr(self, name) is not None]


@dataclass
class Steering:
    """What one callback asks of its run."""

    # The steps so far, the current one last.
    behind: list[str]
    rewind: str | None = None
    terminate: bool = False


# One workflow may have many runs at once. This tells `rewind` and `terminate` which is meant.
steering: ContextVar[Steering] = ContextVar("steering")


@dataclass
class StepCallbacks:
    """The callbacks of one run. Each reports what it did to the messages and to the run."""

    steps: dict[str, Step]
    before_each: Callback | None
    messages: Messages
    finish: Callable[[Any], Any]

    def is_idempotent(self, name: str, input: Json) -> bool:
        acts = input["callback"] in ("execute", "on_error")
        return not acts or self.steps[input["step"]].idempotent

    def call(self, name: str, input: Json, run_id: str) -> Json:
        names, kind = list(self.steps), input["callback"]
        asked = Steering(names[: names.index(input["step"]) + 1])
        steering.set(asked)
        value = self._call(self.steps[input["step"]], kind, input["arguments"])
        messages = self.messages
        return {
            "value": value,
            "added": [messages[n] for n in range(input["known"], len(messages))],
            "proposed_reply": messages.proposed_reply,
            "rewind": asked.rewind,
            "terminate": asked.terminate,
        }

    def _call(self, step: Step, kind: str, arguments: list[Json]) -> Any:
        callback = self.before_each if kind == "before_each" else getattr(step, kind)
        if step.adapter and arguments and kind != "on_error":
            arguments = [step.adapter.validate_json(encode(arguments[0]))]
        value: Any = callback
        if callable(callback):
            offered = [*arguments, self.messages]
            value = self.finish(callback(*offered[: _arity(callback, len(arguments))]))
        if kind == "context":
            return dict(value)
        return bool(value) if kind in ("run_if", "should_execute") else None


def _arity(callback: Callback, usual: int) -> int:
    """How many arguments to pass. A parameter with a default is not offered the messages."""
    try:
        parameters = parameters_of(callback)
    except ValueError:
        return usual
    if any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return usual
    positional = [one for one in parameters if one.kind < one.VAR_POSITIONAL]
    required = sum(one.default is one.empty for one in positional)
    return max(required, min(len(positional), usual))
