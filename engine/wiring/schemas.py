"""What verification needs to know of a JSON Schema: its types, its fields, and what fits it."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from agent_engine.engine.expressions import Path, parse_expression
from agent_engine.engine.values import Json, decode, encode
from agent_engine.engine.wiring.problems import Place, suggest

if TYPE_CHECKING:
    from jsonschema_rs import Validator

Schema = dict[str, Json]
# The schema of each name that an expression may read, or None where that cannot be known.
Fields = Mapping[str, Schema] | None

TYPES = ("string", "number", "integer", "boolean", "array", "object")
_BOUNDS = ("minimum", "maximum")


def types_of(schema: Schema) -> set[str]:
    """The JSON types that it allows. Empty if it does not say."""
    declared = schema.get("type", [])
    return {declared} if isinstance(declared, str) else set(declared)


def nullable(schema: Schema) -> Schema:
    types = types_of(schema)
    return {**schema, "type": sorted(types | {"null"})} if types else schema


def not_null(schema: Schema) -> Schema:
    types = types_of(schema)
    return {**schema, "type": sorted(types - {"null"})} if types - {"null"} else schema


def describe(schema: Schema) -> str:
    return " or ".join(sorted(types_of(schema) - {"null"})) or "anything"


def fits(given: Schema, wanted: Schema) -> bool:
    """Whether the types agree, null apart. What a schema does not say is checked during the run."""
    allowed = types_of(wanted)
    if "number" in allowed:
        allowed.add("integer")
    return not allowed or types_of(given) - {"null"} <= allowed


def shortfall(given: Schema, wanted: Schema, name: str = "the output") -> str | None:
    """The first thing that `wanted` relies on and `given` does not promise."""
    if not fits(given, wanted):
        return f"{name} must be {describe(wanted)}, not {describe(given)}"
    for bound in _BOUNDS:
        if bound in wanted and bound not in given:
            return f'{name} must declare its "{bound}"'
    if "maximum" in wanted and given["maximum"] <= 0:
        return f'the "maximum" of {name} must be above 0'
    for field, inner in wanted.get("properties", {}).items():
        if field not in given.get("required", ()) or field not in given.get("properties", {}):
            return f'{name} must have the required field "{field}"'
        if found := shortfall(_as_schema(given["properties"][field]), inner, f'"{field}"'):
            return found
    return None


def schema_at(path: Path, fields: Fields, place: Place, role: str) -> Schema:
    """The schema of a dotted name. `role` completes "X is not ..." if the name is unknown."""
    if fields is None:
        return {}
    name, *keys = path
    if name not in fields:
        raise place.error(f'"{name}" is not {role}. {suggest(name, fields)}')
    schema = fields[name]
    for key in keys:
        known = schema.get("properties", {})
        if key in known:
            certain = key in schema.get("required", ()) and "null" not in types_of(schema)
            schema = _as_schema(known[key]) if certain else nullable(_as_schema(known[key]))
        elif known and not schema.get("additionalProperties"):
            raise place.error(f'"{name}" has no field "{key}". {suggest(key, known)}')
        elif types_of(schema) and "object" not in types_of(schema):
            raise place.error(f'"{name}" is {describe(schema)}, so it has no field "{key}".')
        else:
            return {}
        name = f"{name}.{key}"
    return schema


def check_formula(text: str | None, fields: Fields, place: Place, role: str) -> Schema:
    """Checks the names that an expression reads, and gives its schema as far as that is known."""
    if text is None:
        return {}
    expression = parse_expression(text)
    schemas = [schema_at(path, fields, place, role) for path in expression.reads]
    return schemas[0] if expression.path else {}


def check_schema(schema: Schema, place: Place) -> None:
    try:
        _validator(encode(schema))
    except ValueError as error:
        reason = str(error).partition("\n")[0]
        raise place.error(f"This is not a valid JSON Schema: {reason}.") from None


def checker(schema: Schema) -> Callable[[Json], str | None]:
    """A function that says what is wrong with a value, if anything."""
    if not schema:
        return lambda value: None
    if schema.keys() == {"type"} and types_of(schema) - {"null"} == {"string"}:
        return lambda value: None if isinstance(value, str) else f"{value!r:.60} is not text"
    validator = _validator(encode(schema))

    def check(value: Json) -> str | None:
        try:
            validator.validate(value)
        except ValueError as error:
            return str(error).partition("\n")[0][-200:]
        return None

    return check


@lru_cache(maxsize=4096)
def _validator(schema: bytes) -> Validator:
    import jsonschema_rs

    # Unless offline, it would fetch a $ref from the network or the disk.
    return jsonschema_rs.validator_for(decode(schema), offline=True)


def _as_schema(schema: Json) -> Schema:
    """`true` is a schema too."""
    return schema if isinstance(schema, dict) else {}
