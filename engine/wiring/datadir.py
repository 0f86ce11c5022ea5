"""Lays out a data directory from the bundled files, and keeps it up to date across upgrades."""

import fcntl
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from agent_engine.engine.errors import StoreError, UsageError
from agent_engine.engine.settings import in_memory

EDITOR_SCHEMAS = "editor-schemas"

_HERE = Path(__file__).parent
_DEFAULTS = _HERE.parent / "defaults"
# The hashes that each bundled file has had, newest last, which tell an edit from an old default.
_LEDGER = ".bundled.json"
_SHAPE_SOURCES = ("kinds.py", "shapes.py", "workflow.py")


def lay_out(data_dir: Path, bundled_dir: Path) -> set[str]:
    """Adds missing files, refreshes untouched ones and keeps edited ones. Returns their paths."""
    sources = {
        "strategies": bundled_dir,
        "policies": _DEFAULTS / "policies",
        "pricing": _DEFAULTS / "pricing",
    }
    bundled = {
        path: Path(entry.path).read_bytes()
        for prefix, folder in sources.items()
        for path, entry in json_files(folder, prefix)
    }
    hashes = {path: _hash(content) for path, content in bundled.items()}
    hashes[EDITOR_SCHEMAS] = _hash(b"".join((_HERE / f).read_bytes() for f in _SHAPE_SOURCES))
    known = _read_ledger(data_dir)
    newest = {path: had[-1] for path, had in known.items()}
    if newest == hashes and all((data_dir / path).exists() for path in hashes):
        return set(bundled)
    with locked(data_dir):
        known = _read_ledger(data_dir)
        for path in (bundled.keys() | known.keys()) - {EDITOR_SCHEMAS}:
            target = data_dir / path
            found = _hash(target.read_bytes()) if target.exists() else None
            if found == hashes.get(path) or found not in (None, *known.get(path, ())):
                continue
            if path in bundled:
                replace_file(target, bundled[path])
            elif target.resolve().is_relative_to(data_dir.resolve()):
                target.unlink()
        for prefix in sources:
            (data_dir / prefix).mkdir(exist_ok=True)
        if not (data_dir / ".gitignore").exists():
            replace_file(data_dir / ".gitignore", b"metastore/\n.lock\n")
        for name, schema in _editor_schemas().items():
            replace_file(data_dir / EDITOR_SCHEMAS / name, schema)
        ledger = {p: [*(old for old in known.get(p, ()) if old != h), h] for p, h in hashes.items()}
        replace_file(data_dir / _LEDGER, json.dumps(ledger, indent=2, sort_keys=True).encode())
    return set(bundled)


def json_files(folder: Path | str, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The JSON files under a folder, without the hidden ones that editors leave."""
    try:
        entries = list(os.scandir(folder))
    except FileNotFoundError, NotADirectoryError:
        return
    for entry in entries:
        if entry.name.startswith((".", "__")):
            continue
        path = f"{prefix}/{entry.name}"
        if entry.name.lower().endswith(".json"):
            yield path, entry
        # The depth also ends a loop of symbolic links.
        elif path.count("/") < 6 and entry.is_dir():
            yield from json_files(entry.path, path)


@contextmanager
def locked(data_dir: Path) -> Iterator[None]:
    """Processes that change the data directory's files take turns."""
    if in_memory(data_dir):
        raise UsageError("An in-memory engine has no files to change. Use `add_artifact`.")
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with (data_dir / ".lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise StoreError(
            f"{error.filename or data_dir}: {error.strerror}. "
            "Check free space and permissions, or choose another data directory."
        ) from error


def replace_file(target: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never half of it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    draft.write_bytes(content)
    draft.replace(target)


def _hash(content: bytes) -> str:
    # Git may change line endings on checkout, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _read_ledger(data_dir: Path) -> dict[str, list[str]]:
    # Without a ledger, every file that differs counts as edited, so nothing is lost.
    with suppress(OSError, ValueError, TypeError):
        ledger = dict(json.loads((data_dir / _LEDGER).read_bytes()))
        return {path: had for path, had in ledger.items() if had and isinstance(had, list)}
    return {}


@cache
def _editor_schemas() -> dict[str, bytes]:
    from agent_engine.engine.wiring.kinds import KINDS

    return {
        f"{name}.json": json.dumps(kind.shape.model_json_schema(), indent=2).encode()
        for name, kind in KINDS.items()
    }
