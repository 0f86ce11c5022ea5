"""The tools that every agent has unless they are turned off."""

import ast
import math
import operator
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

from agent_engine.engine.tools.errors import ToolError
from agent_engine.engine.tools.tool import Tool

_LONGEST_EXPRESSION = 1000
_MOST_DIGITS = 1000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_MATHS = "sqrt exp log log2 log10 sin cos tan asin acos atan floor ceil"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATHS.split()},
    "abs": abs,
    "min": min,
    "max": max,
    "round": lambda x, digits=None: round(x, digits and max(digits, -_MOST_DIGITS)),
}
_CONSTANTS = {"pi": math.pi, "e": math.e}


def current_time(timezone: str = "UTC") -> dict[str, str]:
    """Gives the current date and time.

    Args:
        timezone: An IANA name, such as Europe/Paris.
    """
    try:
        now = datetime.now(UTC if timezone.upper() == "UTC" else ZoneInfo(timezone))
    except KeyError, OSError, ValueError:
        raise ToolError(f"{timezone!r:.60} is no time zone. Name one like Asia/Tokyo.") from None
    return {"time": now.isoformat(timespec="seconds"), "weekday": f"{now:%A}", "zone": timezone}


def calculator(expression: str) -> float:
    """Calculates an arithmetic expression.

    Args:
        expression: Numbers, + - * / // % ^, brackets, pi, e and functions such as sqrt and log.
    """
    if len(expression) > _LONGEST_EXPRESSION:
        raise ToolError(f"An expression has at most {_LONGEST_EXPRESSION:,} characters.")
    try:
        return _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except (ArithmeticError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError) as e:
        raise ToolError(f"That cannot be calculated: {getattr(e, 'msg', e)}.") from None


@cache
def basic_tools() -> tuple[Tool, ...]:
    return (
        Tool.of(current_time, read_only=True, tags=("time", "date", "clock")),
        Tool.of(calculator, read_only=True, aliases=("calculate",), tags=("math", "arithmetic")),
    )


def _value(node: ast.expr) -> float:
    result: Any
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            result = value
        case ast.Name(name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, ast.Pow(), right):
            base, power = _value(left), _value(right)
            if abs(base) > 1 and power * math.log10(abs(base)) > _MOST_DIGITS:
                raise OverflowError("the result is too large")
            result = base**power
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ValueError(f"{ast.unparse(node):.60} is not arithmetic")
    if isinstance(result, complex) or not abs(result) < 10**_MOST_DIGITS:
        raise OverflowError("the result is too large, or not a real number")
    number: float = result
    return number
