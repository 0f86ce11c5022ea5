"""Reads YAML and JSON safely, and remembers the line that each value came from."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import yaml

from agent_engine.engine.values import Json, decode
from agent_engine.engine.wiring.problems import Alert, Place, WiringError

MAX_BYTES = 4_000_000
MAX_DEPTH = 48
# Both count what aliases expand to.
MAX_VALUES = 500_000
MAX_CHARS = 4 * MAX_BYTES

Keys = tuple[str | int, ...]

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
# What JSON takes and YAML does not.
_ONLY_JSON = re.compile("\\\\u|[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


@dataclass(frozen=True)
class Spot:
    """A value of a document, and where it is written."""

    value: Json
    label: str
    # What its relative paths start from. None if it did not come from a file.
    folder: Path | None
    lines: dict[Keys, int]
    # The keys that a mapping has twice. The later one counts.
    repeated: list[Keys]
    keys: Keys = ()

    def at(self, *keys: str | int) -> Spot:
        value = self.value
        for key in keys:
            if isinstance(value, list) and isinstance(key, int):
                value = value[key] if key < len(value) else None
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return replace(self, value=value, keys=self.keys + keys)

    def holding(self, value: Json) -> Spot:
        return replace(self, value=value)

    def alert(self, message: str, severity: Literal["error", "warning"] = "error") -> Alert:
        known = (self.lines.get(self.keys[:n]) for n in range(len(self.keys), -1, -1))
        line = next(filter(None, known), None)
        field = Place("").at(*self.keys).field.removeprefix("data.")
        return Alert(f"{self.label}:{line}" if line else self.label, field, message, severity)

    def error(self, message: str) -> WiringError:
        return WiringError(self.alert(message))


def read_document(path: Path, label: str) -> Spot:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Place(label).error(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise Place(label).error("This is not UTF-8 text. Save it as UTF-8.") from None
    return parse_document(text, label, path.parent)


def parse_document(text: str, label: str, folder: Path | None = None) -> Spot:
    if len(text) > MAX_BYTES:
        raise Place(label).error(f"It is over {MAX_BYTES:,} characters. Split it into files.")
    try:
        exact = decode(text)
    except ValueError, RecursionError:
        exact = None
    else:
        # JSON is YAML but for tabs and some escapes, so YAML is asked only for its lines.
        text = _ONLY_JSON.sub("_u", text.replace("\t", " "))
    reader = _Reader(label)
    try:
        value = reader.read(text)
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, (error.problem, error.context)))
        mark = error.problem_mark
        raise reader.error(mark, f"Malformed YAML: {problem}. {_mend(text, mark)}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise Place(label).error(f"Malformed YAML: {str(error).splitlines()[0]}.") from None
    return Spot(value if exact is None else exact, label, folder, reader.lines, reader.repeated)


def _mend(text: str, mark: Json) -> str:
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines around it."
    near = text.split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
    if "\xa0" in "".join(near):
        return "This line or the one above has a no-break space. Type a plain one."
    return 'Check the indentation (spaces, not tabs), and quote values that start with "{{".'


class _Reader:
    """Builds JSON values only, so no tag can name code, and counts them as aliases expand."""

    def __init__(self, label: str) -> None:
        self.lines: dict[Keys, int] = {(): 1}
        self.repeated: list[Keys] = []
        self._label = label
        self._values = self._chars = 0
        self._scalars = yaml.constructor.SafeConstructor()

    def read(self, text: str) -> Json:
        # The composer recurses in C, where too much depth is a crash and not an exception.
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            self._check_depth(depth, event.start_mark)
        root = yaml.compose(text, _Loader)
        return None if root is None else self._value(root, (), 0)

    def error(self, mark: Json, message: str) -> WiringError:
        return Place(f"{self._label}:{mark.line + 1}" if mark else self._label).error(message)

    def _check_depth(self, depth: int, mark: Json) -> None:
        if depth > MAX_DEPTH:
            raise self.error(mark, f"Values nest over {MAX_DEPTH} deep. Flatten them.")

    def _value(self, node: yaml.Node, keys: Keys, depth: int) -> Json:
        self._check_depth(depth, node.start_mark)
        self._values += 1
        if self._values > MAX_VALUES or self._chars > MAX_CHARS:
            raise self.error(
                node.start_mark,
                f"With its aliases expanded, it is over {MAX_VALUES:,} values or "
                f"{MAX_CHARS:,} characters. Repeat less.",
            )
        kind = node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self._mapping(node, keys, depth)
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            for index, item in enumerate(node.value):
                self.lines[*keys, index] = item.start_mark.line + 1
            return [self._value(item, (*keys, n), depth + 1) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            self._chars += len(node.value)
            if kind in ("str", "timestamp", "value") or (kind == "bool" and _is_word(node, keys)):
                return node.value
            if kind in ("null", "bool", "int", "float"):
                return self._scalar(node, kind)
        raise self.error(node.start_mark, f'The tag "{kind}" is not allowed. Use plain values.')

    def _scalar(self, node: yaml.ScalarNode, kind: str) -> Json:
        try:
            value = getattr(self._scalars, f"construct_yaml_{kind}")(node)
            if value is None or math.isfinite(value):
                return value
        except ValueError, LookupError, OverflowError:
            pass
        raise self.error(node.start_mark, f"{node.value:.40} is not a usable {kind}. Quote it.")

    def _mapping(self, node: yaml.MappingNode, keys: Keys, depth: int) -> Json:
        merged: dict[str, Json] = {}
        own: dict[str, Json] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key.start_mark, 'A value that starts with "{{" needs quotes.')
            if key.tag == _TAG + "merge":
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(part, yaml.MappingNode):
                        raise self.error(key.start_mark, '"<<" takes a mapping or a list of them.')
                    merged = self._value(part, keys, depth + 1) | merged
                continue
            if key.value in own:
                self.repeated.append((*keys, key.value))
            self._chars += len(key.value)
            self.lines[*keys, key.value] = key.start_mark.line + 1
            own[key.value] = self._value(value, (*keys, key.value), depth + 1)
        return merged | own


def _is_word(node: yaml.Node, keys: Keys) -> bool:
    """Whether what YAML reads as a boolean is a state's name, or a choice as in [yes, no]."""
    if keys[-2:-1] == ("enum",):
        return node.value.lower() not in ("true", "false")
    return "states" in keys and keys[-1] in ("to", "on_error")
