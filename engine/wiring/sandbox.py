"""Jinja for templates with loops, tests or filters: sandboxed, deterministic and without files."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes

from agent_engine.engine.expressions import Path
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.metering import Metered
from agent_engine.engine.wiring.templates import Render, TemplateError, TemplateReads, as_text


class Sandbox(Metered):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, keep_trailing_newline=True)
        # A replayed run must build the same prompt again.
        del self.filters["random"], self.globals["lipsum"]
        # Jinja's own escapes <, > and & for HTML, which would change the data.
        self.filters["tojson"] = lambda value, indent=None: json.dumps(
            value, indent=indent, ensure_ascii=False
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A key called "items" or "values" is data, not the method of that name.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _finalize(value: Json) -> str:
    return str(value) if isinstance(value, jinja2.Undefined) else as_text(value)


_SANDBOX = Sandbox(undefined=jinja2.StrictUndefined, finalize=_finalize)


def sandbox_reads(template: str, sandbox: Sandbox = _SANDBOX) -> TemplateReads:
    try:
        tree = sandbox.parse(template)
        # This also finds unknown filters.
        free = meta.find_undeclared_variables(tree)
        _compiled(sandbox, template)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(
            f"Line {error.lineno} of the template is malformed: {str(error.message).rstrip('.')}. "
            "To keep braces as text, put them between {% raw %} and {% endraw %}."
        ) from None
    except RecursionError, SyntaxError, ValueError:
        # Python's own compiler has limits too, such as 20 nested loops.
        raise TemplateError(
            "The template nests too deeply, or is malformed. Simplify it."
        ) from None
    if any(True for _ in meta.find_referenced_templates(tree)):
        raise TemplateError("A template cannot include another. Use a section or a variable.")
    tests: list[nodes.Node] = [
        *(branch.test for branch in tree.find_all(nodes.If)),
        *(choice.test for choice in tree.find_all(nodes.CondExpr)),
        *(either.left for either in tree.find_all(nodes.Or)),
    ]
    return TemplateReads(
        tuple(dict.fromkeys(path for path in _paths(tree) if path[0] in free)),
        frozenset(path[0] for test in tests for path in _paths(test)),
    )


def _paths(node: nodes.Node) -> Iterator[Path]:
    keys: list[str] = []
    inner = node
    while isinstance(inner, nodes.Getattr):
        keys.insert(0, inner.attr)
        inner = inner.node
    if isinstance(inner, nodes.Name):
        yield (inner.name, *keys)
        return
    for child in node.iter_child_nodes():
        # The last key of a call is a method, not data.
        is_method = isinstance(node, nodes.Call) and child is node.node
        yield from _paths(child.node if is_method and isinstance(child, nodes.Getattr) else child)


_compiled = lru_cache(maxsize=4096)(Sandbox.from_string)


def sandbox_render(template: str, variables: Mapping[str, Json]) -> Render:
    def render(values: Mapping[str, Json]) -> str:
        try:
            return _compiled(_SANDBOX, template).render(values, vars=variables)
        except Exception as error:  # A filter or a method may raise anything.
            raise TemplateError(f"its template failed: {error}") from None

    return render
