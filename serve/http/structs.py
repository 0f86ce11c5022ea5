"""Lets a route return a msgspec Struct, with its type in the OpenAPI document: `-> Plain[T]`."""

from typing import Annotated, Any, TypeVar

import msgspec
from pydantic_core import core_schema

from agent_engine.engine.values import Json

T = TypeVar("T")

_MARK = "x-struct"
_types: list[Any] = []


class _ByMsgspec:
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        if source not in _types:
            _types.append(source)
        mark = {_MARK: _types.index(source)}
        return core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(msgspec.to_builtins),
            metadata={"pydantic_js_updates": mark},
        )


# As a `type` statement, it would add a name of its own to each schema.
Plain = Annotated[T, _ByMsgspec()]


def describe_structs(document: dict[str, Json]) -> None:
    """Put each Struct's schema in place of the mark that stands for it."""
    marks: list[dict[str, Json]] = []
    unseen: list[Json] = [document]
    while unseen:
        if isinstance(node := unseen.pop(), dict):
            marks += [node] if _MARK in node else []
            unseen += node.values()
        elif isinstance(node, list):
            unseen += node
    schemas, components = msgspec.json.schema_components(
        [_types[mark.pop(_MARK)] for mark in marks], ref_template="#/components/schemas/{name}"
    )
    for mark, schema in zip(marks, schemas, strict=True):
        mark.update(schema)
    document["components"]["schemas"] = components | document["components"]["schemas"]
