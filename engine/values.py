"""JSON values: the only things that cross between a strategy and the world."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import msgspec

Json = Any

# Of what enters a journal. Much deeper, and walking it would overflow the stack.
MAX_DEPTH = 200
_NESTING = (dict, list, tuple)

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode


async def awaited(value: Any) -> Any:
    """What a user's function returned, whether or not it is `async`."""
    return await value if inspect.isawaitable(value) else value


class Attachments(dict[str, str]):
    """Named texts that a run keeps for its ops. A class, so that a cache can watch its lifetime."""


def loaded(function: Callable[..., Any] | str) -> Callable[..., Any]:
    """A function that may have been given by name, as "module:function"."""
    return pkgutil.resolve_name(function) if isinstance(function, str) else function


def nests_deeper(value: Json, limit: int = MAX_DEPTH) -> bool:
    if not isinstance(value, _NESTING):
        return False
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, _NESTING) and (limit == 1 or nests_deeper(child, limit - 1)):
            return True
    return False
