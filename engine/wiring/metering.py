"""Bounds a template's loops and sizes, as it runs in the scheduler beside every other run.

Work is counted, not timed, so that a replay fails or succeeds just as the run did.
"""

import re
import threading
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agent_engine.engine.wiring.templates import TemplateError

MAX_CHARS = 50_000_000
# Turns of loops, and calls.
MAX_STEPS = 1_000_000

_CHARS_A_STEP = 10_000
_MOST_BITS = 4096
# These filters and methods make as much as a number tells them to, in one go.
_FILLING = {"batch", "center", "expandtabs", "indent", "ljust", "rjust", "round", "slice", "zfill"}
_MOST_FILLED = 100_000
_WIDE_FORMAT = re.compile(r"%[-+ #.]*\d{7}|\{\w*:[^{}]{0,9}\d{7}")


class _Work(threading.local):
    steps = 0


_work = _Work()


def check_size(size: int) -> None:
    if size > MAX_CHARS:
        raise TemplateError(f"its result is over {MAX_CHARS:,} characters")


class _Template(jinja2.Template):
    def new_context(self, *args: Any, **kwargs: Any) -> Any:
        _work.steps = 0
        return super().new_context(*args, **kwargs)


class _Compiler(CodeGenerator):
    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        counted = nodes.EnvironmentAttribute("counted")
        node.test = nodes.And(counted, node.test) if node.test else counted
        super().visit_For(node, frame)

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> None:
        grows = isinstance(node, nodes.Concat | nodes.Filter)
        self.write("environment.sized(") if grows else None
        super().visit(node, *args, **kwargs)
        self.write(")") if grows else None


class Metered(ImmutableSandboxedEnvironment):
    template_class, code_generator_class = _Template, _Compiler
    intercepted_binops = frozenset({"+", "%", "*", "**"})

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name in ("format", *_FILLING & self.filters.keys()):
            self.filters[name] = _bounded(name, self.filters[name])

    @property
    def counted(self) -> bool:
        _spend(1)
        return True

    @staticmethod
    def sized[T](value: T) -> T:
        if isinstance(value, str | list | tuple):
            check_size(len(value))
            _spend(len(value) // _CHARS_A_STEP)
        elif isinstance(value, int) and value.bit_length() > _MOST_BITS:
            raise TemplateError("a number in it is too large")
        return value

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            check_size(size := size + len(piece))
        return "".join(kept)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _spend(1)
        if not isinstance(function, jinja2.Undefined):
            owner = getattr(getattr(function, "__wrapped__", None), "__self__", None)
            _check_filling(getattr(function, "__name__", ""), owner, *args, *kwargs.values())
        return self.sized(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        numbers = isinstance(left, int | float) and isinstance(right, int | float)
        if operator == "**" or (operator == "*" and not numbers):
            raise TemplateError("a template can multiply numbers, but not repeat text or use **")
        if operator == "%":
            _check_filling("format", left)
        return self.sized(self.binop_table[operator](left, right))


def _spend(steps: int) -> None:
    _work.steps += steps
    if steps and _work.steps > MAX_STEPS:
        raise TemplateError(f"it takes over {MAX_STEPS:,} steps")


def _bounded(name: str, apply: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(apply)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        _check_filling(name, *args, *kwargs.values())
        return apply(*args, **kwargs)

    return bounded


def _check_filling(name: str, subject: object, *arguments: object) -> None:
    large = any(isinstance(one, int) and abs(one) > _MOST_FILLED for one in arguments)
    wide = name == "format" and isinstance(subject, str) and _WIDE_FORMAT.search(subject)
    if wide or (large and name in _FILLING):
        raise TemplateError(f'"{name}" takes a width or a count of up to {_MOST_FILLED:,}')
