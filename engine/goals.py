"""The goals of a batch, however they were given."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from agent_engine.engine.errors import UsageError
from agent_engine.engine.options import check_input
from agent_engine.engine.values import Json

MAX_GOALS = 50_000
MAX_ID_CHARS = 200
DEFAULT_TOTAL_COST = 25.0
# For models with no price: five runs' default, as the dollar cap is.
DEFAULT_TOTAL_CALLS = 10_000

# A file, how many to take from the bundled portfolio, or the goals themselves.
type Goals = str | Path | int | Iterable[str | Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Goal:
    text: str
    # Where it was written, for an error to name.
    place: str
    id: str = ""
    input: dict[str, Json] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def as_goal(given: object, place: str) -> Goal:
    """From a text, or from an object with `goal`, `id`, `input` and options."""
    fields = dict(given) if isinstance(given, Mapping) else {"goal": given}
    text, id, input = fields.pop("goal", ""), fields.pop("id", None), fields.pop("input", None)
    if not isinstance(text, str | None):
        raise UsageError(f"{place}: a goal is text, not {text!r:.60}. Put it in quotes.")
    if not isinstance(id, str | int | None) or len(str(id)) > MAX_ID_CHARS:
        raise UsageError(f"{place}: an id is text of up to {MAX_ID_CHARS} characters. Quote it.")
    if not isinstance(input, Mapping | None):
        raise UsageError(f"{place}: input is an object of more fields, not {input!r:.60}.")
    try:
        checked = check_input({**(input or {}), "goal": text})
        name = "" if id is None else str(id).strip().encode().decode()
    except (UsageError, UnicodeError) as error:
        raise UsageError(f"{place}: {error}") from None
    options = {name: value for name, value in fields.items() if value is not None}
    return Goal(checked.pop("goal"), place, name, checked, options)


def identified(goals: Iterable[Goal], source: str) -> list[Goal]:
    """Each with an id. One made from the text does not change when other goals do."""
    found: dict[str, Goal] = {}
    copies: Counter[str] = Counter()
    for goal in goals:
        if len(found) == MAX_GOALS:
            raise UsageError(f"{source}: there are over {MAX_GOALS:,} goals. Split them up.")
        if not goal.id:
            copies[made := digest(goal.text, 8)] += 1
            goal = replace(goal, id=made if copies[made] == 1 else f"{made}-{copies[made]}")
        if first := found.get(goal.id):
            raise UsageError(
                f'{goal.place}: "{goal.id}" is the id at {first.place} too. Rename it.'
            )
        found[goal.id] = goal
    if not found:
        raise UsageError(f"{source}: there are no goals.")
    return list(found.values())


def digest(value: Json, length: int = 16) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]


def slug(text: str, length: int = 32) -> str:
    """The part of a name that can stand in a run's id."""
    return "-".join(re.findall(r"[A-Za-z0-9_]+", text))[:length].strip("-_") or "x"
