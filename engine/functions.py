"""Users' functions, whose annotations may name what only a type checker imports."""

import inspect
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    return list(signature.parameters.values())


class QuotesAnnotations:
    """Goes before a cloudpickle pickler, which evaluates annotations and fails on such a name."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is ForwardRef:
            # One in a dataclass holds all of its module's globals.
            return partial(ForwardRef, module=value.__forward_module__), (value.__forward_arg__,)
        if type(value) is FunctionType:
            try:
                get_annotations(value)
            except NameError:
                value.__annotations__ = get_annotations(value, format=Format.STRING)
        return super().reducer_override(value)  # type: ignore[misc]
