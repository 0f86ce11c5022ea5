"""Lists a folder as git would: without ignored files, and also without `.env*` or the store."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pathspec import GitIgnoreSpec

from agent_engine.engine.errors import UsageError

# "dependencies" is a folder of installed packages, which is linked to and never copied.
type Kind = Literal["file", "link", "folder", "dependencies"]
# Each spec with the folder that it speaks for, outermost first.
type _Rules = list[tuple[str, GitIgnoreSpec]]

_LEFT_OUT = (".git", ".hg", ".svn", "__pycache__", ".DS_Store", ".agent-engine")
_MAX_DEPTH = 100


def is_private(name: str) -> bool:
    return name.lower().startswith(".env")


def walk(top: Path, data_dir: Path) -> Iterator[tuple[Path, Kind]]:
    yield from _walk(str(top), _inherited(top), str(data_dir), 0)


def _walk(folder: str, rules: _Rules, data_dir: str, depth: int) -> Iterator[tuple[Path, Kind]]:
    if depth > _MAX_DEPTH:
        raise UsageError(f"{folder}: folders are nested more than {_MAX_DEPTH} deep.")
    rules = rules + _read(folder, Path(folder, ".gitignore"))
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name in _LEFT_OUT or is_private(entry.name) or entry.path == data_dir:
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.is_dir() and _holds_packages(entry):
            yield Path(entry.path), "dependencies"
        elif _ignored(entry.path + "/" * is_folder, rules):
            continue
        elif not entry.name.isprintable():
            raise UsageError(f"{entry.path!a}: this name is not plain text. Rename or ignore it.")
        elif is_folder:
            yield Path(entry.path), "folder"
            yield from _walk(entry.path, rules, data_dir, depth + 1)
        elif entry.is_symlink() or entry.is_file():
            yield Path(entry.path), "link" if entry.is_symlink() else "file"


def _holds_packages(entry: os.DirEntry[str]) -> bool:
    marks = (os.path.join(entry.path, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return entry.name == "node_modules" or any(map(os.path.exists, marks))


def _inherited(top: Path) -> _Rules:
    above = [top, *top.parents]
    repository = next((folder for folder in above if (folder / ".git").exists()), None)
    outermost = repository or (Path.cwd() if Path.cwd() in above else top)
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    rules = _read(str(outermost), settings / "git" / "ignore")
    rules += _read(str(outermost), outermost / ".git" / "info" / "exclude")
    for folder in reversed(above[1 : above.index(outermost) + 1]):
        rules += _read(str(folder), folder / ".gitignore")
    # A folder that the user names is wanted, even if it is ignored.
    return [] if _ignored(f"{top}/", rules) else rules


def _read(folder: str, file: Path) -> _Rules:
    if not file.is_file():
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    try:
        return [(folder.rstrip("/") + "/", GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise UsageError(f"{file}: {error}. Mend or remove that line.") from None


def _ignored(path: str, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        below = path.removeprefix(folder)
        if below and (verdict := spec.check_file(below).include) is not None:
            return verdict
    return False
