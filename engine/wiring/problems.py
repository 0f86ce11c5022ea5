"""Mistakes in artifacts, each with its file, its field and a mend."""

import difflib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from agent_engine.engine.errors import UsageError


class Alert(NamedTuple):
    path: str
    field: str
    message: str
    # An error refuses new runs of the strategies that it touches; a warning does not.
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return ": ".join(part for part in (self.path, self.field, self.message) if part)


class WiringError(UsageError):
    """An artifact is wrong. It takes one argument, like every error that crosses processes."""

    @property
    def alert(self) -> Alert:
        cause = self.args[0]
        return cause if isinstance(cause, Alert) else Alert("", "", str(cause))


class Place(NamedTuple):
    """A field of a file."""

    path: str
    field: str = ""

    def at(self, *keys: str | int) -> Place:
        steps = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        return Place(self.path, (self.field + steps).lstrip("."))

    def error(self, message: str) -> WiringError:
        return WiringError(Alert(self.path, self.field, message))


def suggest(name: str, known: Iterable[str], otherwise: str = "There are none.") -> str:
    """The mend for an unknown name: the closest known one, or else the choices."""
    choices = sorted(set(known))
    by_lower = {choice.lower(): choice for choice in choices}
    if closest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[closest[0]]}"?'
    if not choices:
        return otherwise
    return f"Choose from: {', '.join(choices[:12])}{', ...' if len(choices) > 12 else '.'}"
