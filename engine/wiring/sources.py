"""Where artifact files come from: the overlay, then the data directory, then plugins."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_engine.engine.errors import UsageError
from agent_engine.engine.wiring.artifacts import MAX_CHARS
from agent_engine.engine.wiring.datadir import json_files
from agent_engine.engine.wiring.problems import Place

ROOT = "strategies"
# File times are coarse: a file saved this recently could change again and keep its time.
_SETTLED_NS = 50_000_000
# Links and network drives change without an event, so a watcher also looks at every file.
_RESCAN_S = 3


class Source(NamedTuple):
    origin: str
    # The file, or a plugin's text.
    location: str
    # Equal stamps mean equal content. None means that it must be read again.
    stamp: tuple[int, ...] | None

    def read(self, path: str) -> str:
        if self.origin == "plugin":
            return self.location
        try:
            with open(self.location, encoding="utf-8-sig") as file:
                return file.read(MAX_CHARS + 1)
        except UnicodeDecodeError:
            raise Place(path).error("The file is not UTF-8. Save it as UTF-8.") from None
        except OSError as error:
            raise Place(path).error(f"The file cannot be read: {error.strerror}.") from None


class Sources:
    def __init__(self, data_dir: Path, overlay_dir: Path | None) -> None:
        self.roots = {"data": data_dir.resolve()}
        if overlay_dir is not None:
            if not overlay_dir.is_dir():
                raise UsageError(f"{overlay_dir}: the overlay is not a folder. Check the path.")
            self.roots = {"overlay": overlay_dir.resolve(), **self.roots}
        self.added: dict[str, str] = {}

    def scan(self) -> dict[str, Source]:
        found = {path: Source("plugin", text, ()) for path, text in self.added.items()}
        for origin, root in reversed(self.roots.items()):
            for path, entry in json_files(root / ROOT, ROOT):
                if source := _on_disk(origin, entry.path):
                    found[path] = source
        return found

    def find(self, path: str) -> Source | None:
        for origin, root in self.roots.items():
            if source := _on_disk(origin, f"{root}/{path}"):
                return source
        return Source("plugin", self.added[path], ()) if path in self.added else None

    def file_for(self, path: str) -> Path:
        """The file to write so that an artifact changes: the overlay's, if it has one."""
        source = self.find(path)
        origin = "overlay" if source and source.origin == "overlay" else "data"
        return (self.roots[origin] / path).resolve()

    async def watch(self) -> AsyncGenerator[set[str] | None]:
        """Yields, several times a second, the paths that may have changed, or None for all."""
        import watchfiles

        while True:
            folders, next_scan = self._watchable(), 0.0
            # The system may refuse to watch, as when its limit on watchers is reached.
            with suppress(OSError, RuntimeError):
                async for events in watchfiles.awatch(
                    *folders,
                    watch_filter=None,
                    debounce=300,
                    step=30,
                    rust_timeout=250,
                    yield_on_timeout=True,
                ):
                    if time.monotonic() < next_scan:
                        yield self._paths_of(file for _, file in events)
                        continue
                    yield None
                    next_scan = time.monotonic() + _RESCAN_S
                    if self._watchable() != folders:
                        break
            yield None
            await asyncio.sleep(0.25)

    def _watchable(self) -> dict[Path, int]:
        """The folders that exist, with their inodes, since one may be replaced whole."""
        folders = (root / ROOT for root in self.roots.values())
        return {folder: folder.stat().st_ino for folder in folders if folder.is_dir()}

    def _paths_of(self, files: Iterable[str]) -> set[str] | None:
        """The artifacts behind changed files, or None if a folder changed and all need a look."""
        paths = set()
        for file in map(Path, files):
            for root in self.roots.values():
                if file.is_relative_to(root / ROOT):
                    parts = file.relative_to(root).parts
                    if any(part.startswith((".", "__")) for part in parts):
                        continue
                    if file.suffix.lower() != ".json":
                        return None
                    paths.add("/".join(parts))
        return paths


def full_path(path: str) -> str:
    """An artifact's path as the registry knows it. The leading "strategies/" may be left out."""
    parts = path.removeprefix(f"{ROOT}/").split("/")
    if not path.lower().endswith(".json") or any(
        not part or part.startswith((".", "__")) or not part.isprintable() for part in parts
    ):
        raise UsageError(
            f'"{path}" is not the path of an artifact. Write one like {ROOT}/beam/workflow.json.'
        )
    return "/".join([ROOT, *parts])


def _on_disk(origin: str, file: str) -> Source | None:
    try:
        stat = os.stat(file)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError:
        return Source(origin, file, None)
    if time.time_ns() - stat.st_ctime_ns < _SETTLED_NS:
        return Source(origin, file, None)
    return Source(origin, file, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
