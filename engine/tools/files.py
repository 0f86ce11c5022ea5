"""The tools read, write and edit, over a working directory or over a candidate's own copy."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agent_engine.engine.material.applying import write_all
from agent_engine.engine.material.folders import is_private
from agent_engine.engine.material.lines import plain, spliced, splices_to, split
from agent_engine.engine.material.replies import Edit, EditError
from agent_engine.engine.tools.errors import ToolError
from agent_engine.engine.tools.tool import Tool, ToolContext

MAX_FILE_BYTES = 10_000_000
_MOST_LINES = 2000
_MOST_CHARS = 25_000
_FromOne = Annotated[int, Field(ge=1)]


class Files(ABC):
    """Texts come and go as a model sees them: without a BOM, and with line feeds alone."""

    @abstractmethod
    def load(self, path: str) -> str | list[str]:
        """A file's text, or the names in a folder."""

    @abstractmethod
    def save(self, path: str, text: str, declared: Sequence[str] | None) -> None: ...

    def read(self, path: str = ".", first_line: _FromOne = 1, lines: _FromOne = _MOST_LINES) -> str:
        """Reads a text file, or lists a folder.

        Args:
            path: From the working directory.
        """
        found = self.load(path)
        whole = split(found) if isinstance(found, str) else [f"{name}\n" for name in found]
        shown: list[str] = []
        room = _MOST_CHARS
        for line in whole[first_line - 1 : first_line - 1 + lines]:
            if (room := room - len(line)) < 0 and shown:
                break
            shown.append(line)
        end = first_line - 1 + len(shown)
        more = f"[Lines {first_line} to {end} of {len(whole)}.]" if end < len(whole) else ""
        return "".join(shown) + more

    def write(self, path: str, content: str, context: ToolContext) -> str:
        """Creates a text file, or replaces all that it holds."""
        self.save(path, plain(content), context.files)
        return f"Wrote {path}."

    def edit(self, path: str, old: str, new: str, context: ToolContext) -> str:
        """Replaces one passage of a text file.

        Args:
            old: The passage, copied exactly, and long enough to occur only once.
        """
        if not isinstance(text := self.load(path), str):
            raise ToolError(f"{path} is a folder.")
        try:
            edited = Edit(path, [(plain(old) + "\n", plain(new) + "\n")]).applied(text, path)
        except EditError as error:
            raise ToolError(str(error).replace("SEARCH", '"old"', 1)) from None
        self.save(path, edited, context.files)
        return f"Edited {path}."

    def tools(self) -> list[Tool]:
        return [replace(one, function=getattr(self, one.spec.name)) for one in _unbound_tools()]


@cache
def _unbound_tools() -> list[Tool]:
    """Making a schema takes milliseconds, and each branch of a beam has its own Files."""
    nobody: Any = None
    return [
        Tool.of(partial(Files.read, nobody), read_only=True, retries=0, tags=("file",)),
        Tool.of(partial(Files.write, nobody), idempotent=True, retries=0, tags=("file",)),
        Tool.of(partial(Files.edit, nobody), tags=("file",)),
    ]


class Workdir(Files):
    def __init__(self, root: Path, data_dir: Path) -> None:
        self._root, self._data_dir = root.resolve(), data_dir.resolve()

    def load(self, path: str) -> str | list[str]:
        place = self._inside(path)
        try:
            if place.is_dir():
                return sorted(one.name + "/" * one.is_dir() for one in place.iterdir())
            return plain(_text(place, path))
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None

    def save(self, path: str, text: str, declared: Sequence[str] | None) -> None:
        place = self._inside(path)
        if ".git" in str(place.relative_to(self._root)).lower().split(os.sep):
            raise ToolError(f"{path} is git's own, and cannot be changed.")
        if declared is not None and not any(map(place.is_relative_to, declared)):
            raise ToolError(f"{path} is not among the files declared for this task.")
        try:
            old = _text(place, path) if place.exists() else ""
            if place.exists() and not os.access(place, os.W_OK):
                raise ToolError(f"{path} is read-only.")
            write_all({place: spliced(old, splices_to(old, text)).encode()})
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None

    def _inside(self, path: str) -> Path:
        try:
            place = (self._root / path).resolve()
        except OSError, ValueError:
            raise ToolError(f"{path!r:.200} is not a path.") from None
        if not place.is_relative_to(self._root):
            raise ToolError(f"{path} is outside the working directory.")
        # Some file systems ignore case.
        names = str(place.relative_to(self._root)).lower().split(os.sep)
        keys = any(is_private(name) and not name.endswith(".example") for name in names)
        in_store = Path(str(place).lower()).is_relative_to(str(self._data_dir).lower())
        if keys or in_store or ".agent-engine" in names:
            raise ToolError(f"{path} holds settings or keys, and is closed to tools.")
        return place


def _text(place: Path, path: str) -> str:
    if place.stat().st_size > MAX_FILE_BYTES or not place.is_file():
        raise ToolError(f"{path} is not a plain file of at most {MAX_FILE_BYTES:,} bytes.")
    try:
        return place.read_bytes().decode()
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text.") from None
