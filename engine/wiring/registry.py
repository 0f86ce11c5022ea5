"""The one registry of artifacts, for all kinds: it follows the files and keeps every version.

Use it from one thread. Any number of processes may each have one on the same data directory.
"""

import builtins
import json
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from pathlib import Path
from typing import cast

from agent_engine.engine.errors import ConflictError, NotFoundError, StoreError, UsageError
from agent_engine.engine.settings import in_memory
from agent_engine.engine.store.artifacts import ArtifactStore, Version
from agent_engine.engine.store.database import Database
from agent_engine.engine.values import Json
from agent_engine.engine.wiring import history
from agent_engine.engine.wiring.artifacts import Artifact, parse_artifact, to_text
from agent_engine.engine.wiring.catalog import Catalog, strategy_name
from agent_engine.engine.wiring.datadir import lay_out, locked, replace_file
from agent_engine.engine.wiring.health import Health, faults
from agent_engine.engine.wiring.history import RevisionRef
from agent_engine.engine.wiring.kinds import KINDS
from agent_engine.engine.wiring.linker import Build, Linker
from agent_engine.engine.wiring.problems import Alert, WiringError, suggest
from agent_engine.engine.wiring.reports import (
    ArtifactContent,
    ArtifactInfo,
    Change,
    Graph,
    Revision,
    StrategyInfo,
)
from agent_engine.engine.wiring.sources import ROOT, Source, Sources, full_path
from agent_engine.engine.wiring.validation import validate_path
from agent_engine.engine.wiring.workflow import StrategyWorkflow

log = logging.getLogger(__name__)

# As `expected_hash`: the file must not exist yet.
ABSENT = ""


class Registry:
    def __init__(
        self,
        data_dir: Path,
        overlay_dir: Path | None,
        bundled_dir: Path,
        database: Database,
        added: Iterable[tuple[str, str]] = (),
    ) -> None:
        """`added` are the paths and texts of artifacts that live in memory. Files win over them."""
        self._data_dir = data_dir
        self._sources = Sources(
            bundled_dir.parent if in_memory(data_dir) else data_dir, overlay_dir
        )
        self._sources.added.update(added)
        self._bundled = set() if in_memory(data_dir) else lay_out(data_dir, bundled_dir)
        self._store = ArtifactStore(database)
        self._catalog = Catalog()
        self._linker = Linker(self._catalog)
        self._seen: dict[str, Source] = {}
        self._broken: dict[str, Alert] = {}
        self._last_good: dict[tuple[str, str | None], str] = {}
        self._watchers: dict[object, builtins.list[Change]] = {}
        # Only the start needs this: it spares a write if nothing changed since the last process.
        self._recorded = self._store.latest()
        for path, now in self._look(None).items():
            self._apply(path, *now)
        self._store.record(
            Version(path, None, None, "data")
            for path, last in self._recorded.items()
            if last.hash and last.origin == "data" and path not in self._seen
        )
        self._recorded = {}

    def refresh(self, paths: Iterable[str] | None = None) -> builtins.list[Change]:
        """Takes in what changed among these files, or among all, and links its dependants again."""
        looked = self._look(paths)
        if any(now[1] is not self._catalog.by_path.get(p, False) for p, now in looked.items()):
            # Strategies are linked when first needed, and a change names those that it affects.
            self._link_all()
        changes = [change for path, now in looked.items() if (change := self._apply(path, *now))]
        if changes:
            self._relink(changes)
            for pending in self._watchers.values():
                pending += changes
        return changes

    def _look(
        self, paths: Iterable[str] | None
    ) -> dict[str, tuple[Source | None, Artifact | Alert | None]]:
        found: dict[str, Source | None]
        began = time.monotonic()
        if paths is None:
            found = {**dict.fromkeys(self._seen), **self._sources.scan()}
        else:
            found = {path: self._sources.find(path) for path in paths}
        looked = {
            path: (source, self._load(path, source))
            for path, source in sorted(found.items())
            if source != self._seen.get(path) or (source and source.stamp is None)
        }
        # Record first: if the store fails, nothing has changed and the next refresh tries again.
        self._store.record(filter(None, (self._version(p, *now) for p, now in looked.items())))
        if paths is None:
            self._scanned_at: float = began
        return looked

    def _load(self, path: str, source: Source | None) -> Artifact | Alert | None:
        if source is None:
            return None
        try:
            text, held = source.read(path), self._catalog.by_path.get(path)
            return held if held and held.text == text else parse_artifact(path, text)
        except WiringError as error:
            return error.alert

    def _version(
        self, path: str, source: Source | None, loaded: Artifact | Alert | None
    ) -> Version | None:
        known = self._catalog.by_path.get(path) or self._recorded.get(path)
        if source and isinstance(loaded, Artifact) and loaded.hash != (known and known.hash):
            return Version(path, loaded.hash, loaded.text, source.origin)
        return Version(path, None, None, self._seen[path].origin) if source is None else None

    def _apply(
        self, path: str, source: Source | None, loaded: Artifact | Alert | None
    ) -> Change | None:
        held, alert = self._catalog.by_path.get(path), self._broken.pop(path, None)
        if source:
            self._seen[path] = source
        else:
            del self._seen[path]
        if isinstance(loaded, Alert):
            self._broken[path] = loaded
            if loaded == alert:
                return None
            loaded = held or history.revive(self._recorded.get(path))
            change = Change(path, "broken", loaded.hash if loaded else None)
        elif loaded is None:
            change = Change(path, "removed", None)
        elif held is None or held.hash != loaded.hash:
            change = Change(path, "changed" if held else "added", loaded.hash)
        elif alert:
            change = Change(path, "mended", loaded.hash)
        else:
            return None
        if change.hash != (held and held.hash):
            touched = self._catalog.put(path, loaded)
            change.strategies, change.ops = self._linker.invalidate(touched)
            self._last_good.clear()
        return change

    def _link_all(self) -> builtins.list[Build]:
        return [self._linker.build(one, None) for one in self._catalog.strategy_ids()]

    def _relink(self, changes: builtins.list[Change]) -> None:
        failed = [build for build in self._link_all() if build.trace.alerts]
        for change in changes:
            alerts = (
                build.trace.alerts[0]
                for build in failed
                if build.strategy_id in change.strategies or change.path in build.trace.hashes
            )
            change.alert = self._broken.get(change.path) or next(alerts, None)

    async def watch(self) -> AsyncGenerator[builtins.list[Change]]:
        """Yields every change from now on, whichever call or process brought it about."""
        token = object()
        pending = self._watchers[token] = []
        try:
            async with aclosing(self._sources.watch()) as hints:
                async for paths in hints:
                    try:
                        self.refresh(paths)
                    except StoreError as error:
                        log.warning("An edit will apply once it can be recorded. %s", error)
                    if pending:
                        changes, pending[:] = pending[:], []
                        yield changes
        finally:
            del self._watchers[token]

    def snapshot(
        self,
        strategy_id: str,
        profile_id: str | None = None,
        *,
        last_good: bool = False,
        asked_at: float = math.inf,
    ) -> str:
        """Everything that a run of the strategy needs, as text for `load_wiring`.

        For a new run, the files are looked at afresh and a mistake in them is raised. With
        `last_good`, for a run under way, it is the newest wiring that had no mistake.
        Runs that were all asked for before a look, by the monotonic clock, share that look.
        """
        if not last_good and self._scanned_at <= asked_at:
            self.refresh()
        build = self._linker.build(strategy_id, profile_id)
        if last_good and build.trace.alerts:
            if (strategy_id, profile_id) not in self._last_good and (
                earlier := history.last_good_build(self._store, self._catalog, build)
            ):
                self._last_good[strategy_id, profile_id] = earlier.snapshot
            if kept := self._last_good.get((strategy_id, profile_id)):
                return kept
        if not self._catalog.versions(strategy_name(strategy_id)):
            raise self._unknown_strategy(strategy_id)
        if alerts := faults(build, {} if last_good else self._broken):
            raise WiringError(self._located(alerts[0]))
        if profile_id is not None and profile_id not in build.profiles:
            mend = suggest(profile_id, build.profiles)
            raise NotFoundError(f'Strategy "{strategy_id}" has no profile "{profile_id}". {mend}')
        return build.snapshot

    def fault(self, strategy_id: str, profile_id: str | None) -> Alert | None:
        """What keeps a run under way on its last good wiring, if anything does."""
        alerts = faults(self._linker.build(strategy_id, profile_id), self._broken)
        return self._located(alerts[0]) if alerts else None

    def _unknown_strategy(self, strategy_id: str) -> UsageError:
        # An unreadable workflow hides its id, so it may be the one that was asked for.
        hidden = [
            self._located(alert)
            for path, alert in sorted(self._broken.items())
            if path.count("/") == 2 and path not in self._catalog.by_path
        ]
        for alert in hidden:
            if alert.path.endswith(f"{ROOT}/{strategy_id}/workflow.json"):
                return WiringError(alert)
        mend = suggest(strategy_id, self._catalog.strategy_ids())
        unless = f" Unless it is this one: {hidden[0]}" if hidden else ""
        return NotFoundError(f'There is no strategy "{strategy_id}". {mend}{unless}')

    def _located(self, alert: Alert) -> Alert:
        """Points at the overlay's file where that, and not the data directory's, is at fault."""
        source = self._seen.get(alert.path)
        in_overlay = source and source.origin == "overlay"
        return alert._replace(path=source.location) if source and in_overlay else alert

    def alerts(self) -> builtins.list[Alert]:
        """Every mistake, under every profile; if there is none, warnings of unused files."""
        health = Health(self._linker, self._broken)
        return [self._located(alert) for alert in health.alerts()]

    def validate(self, path: Path) -> builtins.list[Alert]:
        """The alerts that some files would raise here. They are neither copied nor recorded."""
        return validate_path(self._catalog.by_path.values(), path)

    def graph(self) -> Graph:
        origins = {path: source.origin for path, source in self._seen.items()}
        return Health(self._linker, self._broken).graph(origins)

    def list(
        self, kind: str | None = None, folder: str | None = None
    ) -> builtins.list[ArtifactInfo]:
        nodes = self.graph().nodes
        for wanted, known in ((kind, set(KINDS)), (folder, {node.folder for node in nodes})):
            if wanted is not None and wanted not in known:
                raise NotFoundError(f'No artifact belongs to "{wanted}". {suggest(wanted, known)}')
        return [n for n in nodes if kind in (None, n.kind) and folder in (None, n.folder)]

    def counts(self) -> dict[str, int]:
        found = Counter(artifact.name.kind for artifact in self._catalog.by_path.values())
        return {kind: found[kind] for kind in KINDS}

    def strategies(self) -> builtins.list[StrategyInfo]:
        found = []
        for one in self._catalog.strategy_ids():
            artifact = self._catalog.versions(strategy_name(one))[0]
            workflow = cast(StrategyWorkflow, artifact.document)
            profiles = sorted(self._linker.build(one, None).profiles)
            kind, about = workflow.strategy_kind, workflow.description
            found.append(StrategyInfo(one, kind, artifact.path, about, profiles))
        return found

    def get(self, path: str, revision: RevisionRef | None = None) -> ArtifactContent:
        """A file's last good content, or that of one revision."""
        path = full_path(path)
        if revision is None and (held := self._catalog.by_path.get(path)):
            return ArtifactContent(path, held.hash, held.text, json.loads(held.text))
        if revision is None and path in self._broken:
            raise WiringError(self._located(self._broken[path]))
        versions = history.versions_of(self._store, path)
        version = history.pick(versions, len(versions) if revision is None else revision)
        if version.hash is None or version.body is None:
            raise NotFoundError(f"{path} was removed. Choose an earlier revision from its history.")
        return ArtifactContent(path, version.hash, version.body, json.loads(version.body))

    def history(self, path: str) -> builtins.list[Revision]:
        """Oldest first."""
        versions = history.versions_of(self._store, full_path(path))
        return [Revision(n, v.hash, v.origin, v.at) for n, v in enumerate(versions, 1)]

    def diff(
        self, path: str, old: RevisionRef | None = None, new: RevisionRef | None = None
    ) -> str:
        """A unified diff. By default, from the version before to what the file holds now."""
        path = full_path(path)
        versions = history.versions_of(self._store, path)
        text = self._text(path) if new is None else history.pick(versions, new).body
        first = history.before(versions, text) if old is None else history.pick(versions, old)
        labels = f"{path}@{first.hash}", path if new is None else f"{path}@{new}"
        return history.unified_diff(first.body, text, *labels)

    def rollback(self, path: str, revision: RevisionRef | None = None) -> builtins.list[Change]:
        """Writes an earlier content back, as a new revision. By default, the one before."""
        path = full_path(path)
        self.refresh([path])
        if revision is None:
            versions = history.versions_of(self._store, path)
            revision = history.before(versions, self._text(path)).hash
        return self.write(path, self.get(path, revision).text)

    def write(
        self, path: str, document: Json, expected_hash: str | None = None
    ) -> builtins.list[Change]:
        """Saves a document or its text. With `expected_hash`, only over that content.

        A malformed document is refused. One that breaks a reference is saved, with an alert on
        its change, because an edit of several files passes through such states.
        """
        path, text = full_path(path), to_text(document)
        parse_artifact(path, text)
        with locked(self._data_dir):
            self._before_replacing(path, expected_hash)
            replace_file(self._sources.file_for(path), text.encode())
            return self.refresh([path])

    def retire(self, path: str, expected_hash: str | None = None) -> builtins.list[Change]:
        """Removes a file. Its versions stay in the history, and `rollback` brings it back."""
        path = full_path(path)
        with locked(self._data_dir):
            self._before_replacing(path, expected_hash)
            if (source := self._seen.get(path)) is None:
                raise NotFoundError(f"There is no file {path}. {suggest(path, self._seen)}")
            if source.origin == "data" and path in self._bundled:
                raise ConflictError(
                    f"{path} is bundled and would return at the next start. Edit it instead."
                )
            if source.origin == "plugin":
                del self._sources.added[path]
            else:
                Path(source.location).unlink()
            return self.refresh([path])

    def _text(self, path: str) -> str | None:
        source = self._sources.find(path)
        return source.read(path) if source else None

    def _before_replacing(self, path: str, expected_hash: str | None) -> None:
        # This also records what the file holds, before it is replaced.
        self.refresh([path])
        held = self._catalog.by_path.get(path)
        found = held.hash if held else "unreadable" if path in self._seen else ABSENT
        if expected_hash == ABSENT != found:
            raise ConflictError(f"{path} already exists. Choose another name.")
        if expected_hash not in (None, found):
            raise ConflictError(f"{path} changed since it was read. Read it again, then edit.")
        # The history holds only what parsed, and an edit with one stray comma is still work.
        if path in self._broken and (file := self._sources.file_for(path)).is_file():
            replace_file(file.with_suffix(".broken"), file.read_bytes())
