"""The one expression language, for decision rules, triggers, bindings and machine conditions.

The syntax is a subset of Python's and the values are JSON. Text is parsed once into closures and
never reaches `eval`. A dot reads a key, never an attribute, so no expression can leave its data.
What is missing is null; an ordering with null is false and arithmetic with null is null.
"""

import ast
import difflib
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from agent_engine.engine.values import Json

MAX_LENGTH = 4000
MAX_DEPTH = 50

Facts = Mapping[str, Json]
Evaluate = Callable[[Facts], Json]
Path = tuple[str, ...]
Operator = Callable[[Json, Json], Json]


class ExpressionError(ValueError):
    """An expression is malformed, or cannot be applied to the values that it met."""


@dataclass(frozen=True)
class Expression:
    text: str
    # Every dotted name that it reads, so that a misspelt one is caught before a run.
    reads: tuple[Path, ...]
    # Set if the whole expression is one dotted name.
    path: Path | None
    _evaluate: Evaluate

    def __call__(self, facts: Facts) -> Json:
        try:
            return self._evaluate(facts)
        except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise ExpressionError(f'"{self.text}" cannot be evaluated: {error}.') from None


@lru_cache(maxsize=8192)
def parse_expression(text: str, loose: bool = False) -> Expression:
    """With `loose`, text stands for the number, true, false or null that it spells."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"The expression is over {MAX_LENGTH} characters. Shorten it.")
    # The brackets let an expression span lines.
    source = f"({text.strip()}\n)" if "\n" in text else text.strip()
    reads: list[Path] = []
    try:
        tree = ast.parse(source, mode="eval").body
        evaluate = _build(tree, reads, 0, _LOOSE_OPERATORS if loose else _OPERATORS)
    except ExpressionError:
        raise
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ExpressionError(
            f'"{" ".join(text.split()):.200}" is not an expression. '
            "Write one like: score >= 0.9 and not done"
        ) from None
    return Expression(text, tuple(dict.fromkeys(reads)), _dotted(tree), evaluate)


def _member(value: Json, key: Json) -> Json:
    if isinstance(value, Mapping):
        return value.get(key)
    if isinstance(value, list | str) and type(key) is int and -len(value) <= key < len(value):
        return value[key]
    return None


def _ordering(compare: Callable[[Json, Json], Json]) -> Callable[[Json, Json], Json]:
    return lambda left, right: left is not None and right is not None and compare(left, right)


def _arithmetic(apply: Callable[[Json, Json], Json]) -> Callable[[Json, Json], Json]:
    def calculate(left: Json, right: Json) -> Json:
        if left is None or right is None:
            return None
        if isinstance(left, int | float) and isinstance(right, int | float):
            if not math.isfinite(result := apply(left, right)):
                raise OverflowError("the result is too large")
            return result
        # Repeating text with * could fill the memory.
        if apply is operator.add:
            return left + right
        raise TypeError(f"it needs numbers, not {type(left).__name__} and {type(right).__name__}")

    return calculate


def _contains(item: Json, collection: Json) -> bool:
    if collection is None or (item is None and isinstance(collection, str)):
        return False
    return item in collection


def spelt(value: Json) -> Json:
    """The number, true, false or null that a text spells. Anything else is returned as it is."""
    if not isinstance(value, str) or len(value) > 100:
        return value
    if number := _NUMBER.fullmatch(text := value.strip()):
        return float(text) if number.lastindex else int(text)
    return None if text == "None" else _CONSTANTS.get(text.lower(), value)


def loosened(apply: Operator, between_texts: bool = True) -> Operator:
    """Without `between_texts`, two texts stay texts: "007" is not "7", and + joins them."""

    def loose(left: Json, right: Json) -> Json:
        first, second = spelt(left), spelt(right)
        if isinstance(left, str) and isinstance(right, str):
            numbers = {type(first), type(second)} <= {int, float}
            if not (between_texts and numbers):
                return apply(left, right)
        return apply(first, second)

    return loose


_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None}
_OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: _ordering(operator.lt),
    ast.LtE: _ordering(operator.le),
    ast.Gt: _ordering(operator.gt),
    ast.GtE: _ordering(operator.ge),
    ast.In: _contains,
    ast.NotIn: lambda item, collection: not _contains(item, collection),
    ast.Add: _arithmetic(operator.add),
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.Mod: _arithmetic(operator.mod),
}
_LOOSE_OPERATORS = _OPERATORS | {
    kind: loosened(apply, between_texts=kind not in (ast.Eq, ast.NotEq, ast.Add))
    for kind, apply in _OPERATORS.items()
    if kind not in (ast.In, ast.NotIn)
}
_FUNCTIONS: dict[str, Callable[..., Json]] = {
    "abs": abs,
    "len": len,
    "lower": str.lower,
    "max": max,
    "min": min,
    "sum": sum,
}


def _dotted(node: ast.expr) -> Path | None:
    keys: list[str] = []
    while isinstance(node, ast.Attribute):
        keys.append(node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id not in _CONSTANTS:
        return (node.id, *reversed(keys))
    return None


def _build(
    node: ast.expr, reads: list[Path], depth: int, operators: Mapping[type[ast.AST], Operator]
) -> Evaluate:
    if depth > MAX_DEPTH:
        raise ExpressionError(f"The expression nests over {MAX_DEPTH} deep. Simplify it.")

    def build(child: ast.expr) -> Evaluate:
        return _build(child, reads, depth + 1, operators)

    if path := _dotted(node):
        reads.append(path)
        return _reader(path)
    match node:
        case ast.Constant(value=str() | int() | float() | None as constant):
            return lambda facts: constant
        case ast.Name(id=name):
            return lambda facts: _CONSTANTS[name]
        case ast.List(elts=elements):
            items = [build(element) for element in elements]
            return lambda facts: [item(facts) for item in items]
        case ast.Attribute(value=value, attr=name):
            owner = build(value)
            return lambda facts: _member(owner(facts), name)
        case ast.Subscript(value=value, slice=index):
            owner, key = build(value), build(index)
            return lambda facts: _member(owner(facts), key(facts))
        case ast.UnaryOp(op=ast.Not(), operand=value):
            operand = build(value)
            return lambda facts: not operand(facts)
        case ast.UnaryOp(op=ast.USub(), operand=value):
            return build(ast.BinOp(ast.Constant(0), ast.Sub(), value))
        case ast.BinOp(left=first, op=op, right=second) if type(op) in _OPERATORS:
            apply, left, right = operators[type(op)], build(first), build(second)
            return lambda facts: apply(left(facts), right(facts))
        case ast.BoolOp(op=joiner, values=values):
            return _short_circuit([build(value) for value in values], isinstance(joiner, ast.Or))
        case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
            operands = [build(value) for value in (node.left, *node.comparators)]
            return _chain(operands, [operators[type(op)] for op in ops])
        case ast.IfExp(test=test, body=body, orelse=orelse):
            holds, then, otherwise = build(test), build(body), build(orelse)
            return lambda facts: then(facts) if holds(facts) else otherwise(facts)
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as arguments, keywords=[]):
            return _call(name, [build(argument) for argument in arguments])
    raise ExpressionError(
        f'"{ast.unparse(node)}" is not allowed in an expression. Use names, literals, '
        f"== != < <= > >= in, and or not, + - * / % and the functions {', '.join(_FUNCTIONS)}."
    )


def _reader(path: Path) -> Evaluate:
    name, *keys = path

    def read(facts: Facts) -> Json:
        value = facts.get(name)
        for key in keys:
            value = _member(value, key)
        return value

    return read


def _short_circuit(operands: list[Evaluate], stop_at: bool) -> Evaluate:
    def evaluate(facts: Facts) -> Json:
        for operand in operands:
            if bool(value := operand(facts)) is stop_at:
                break
        return value

    return evaluate


def _chain(operands: list[Evaluate], tests: list[Callable[[Json, Json], Json]]) -> Evaluate:
    def evaluate(facts: Facts) -> bool:
        left = operands[0](facts)
        for test, operand in zip(tests, operands[1:], strict=True):
            if not test(left, right := operand(facts)):
                return False
            left = right
        return True

    return evaluate


def _call(name: str, arguments: list[Evaluate]) -> Evaluate:
    if name not in _FUNCTIONS:
        closest = difflib.get_close_matches(name, _FUNCTIONS) or _FUNCTIONS
        raise ExpressionError(f'"{name}" is not a function. Use {", ".join(closest)}.')

    def evaluate(facts: Facts) -> Json:
        values = [argument(facts) for argument in arguments]
        return None if None in values else _FUNCTIONS[name](*values)

    return evaluate
