"""Finds artifacts by reference, and records each look-up so that a change finds its dependants."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from agent_engine.engine.values import Json
from agent_engine.engine.wiring.artifacts import Artifact, Name
from agent_engine.engine.wiring.kinds import KINDS, SchemaDefinition
from agent_engine.engine.wiring.problems import Alert, Place, suggest
from agent_engine.engine.wiring.schemas import TYPES, Schema, check_schema, nullable
from agent_engine.engine.wiring.shapes import Document, SchemaRef
from agent_engine.engine.wiring.workflow import StrategyWorkflow

# Every strategy falls back on this folder's artifacts.
SHARED = "shared"
# Including schemas in one another can double the size at each level.
MAX_SCHEMA_REFS = 200

_KIND_OF_SHAPE = {kind.shape: name for name, kind in KINDS.items()}


def strategy_id_of(workflow: Artifact) -> str:
    return cast(StrategyWorkflow, workflow.document).strategy_id or workflow.name.folder


def strategy_name(strategy_id: str) -> Name:
    """Stands for the question of which folder has this id."""
    return Name("", "workflow", strategy_id)


class Catalog:
    def __init__(self, artifacts: Iterable[Artifact] = ()) -> None:
        self.by_path: dict[str, Artifact] = {}
        self._versions: dict[Name, dict[str, Artifact]] = {}
        self._ids: dict[tuple[str, str], set[str]] = {}
        for artifact in artifacts:
            self.put(artifact.path, artifact)

    def put(self, path: str, artifact: Artifact | None) -> set[Name]:
        """Sets or removes a file. Returns the look-ups whose answer may have changed."""
        before = self.by_path.pop(path, None)
        touched = set()
        for name in _names(before):
            del self._versions[name][path]
            if not self._versions[name]:
                self._ids[name.folder, name.kind].discard(name.id)
            touched |= {name, name._replace(id="*")}
        if artifact:
            self.by_path[path] = artifact
            for name in _names(artifact):
                self._versions.setdefault(name, {})[path] = artifact
                self._ids.setdefault((name.folder, name.kind), set()).add(name.id)
                touched |= {name, name._replace(id="*")}
        return touched

    def versions(self, name: Name) -> list[Artifact]:
        """Oldest first."""
        found = self._versions.get(name)
        return sorted(found.values(), key=lambda one: (one.version, one.path)) if found else []

    def ids(self, folder: str, kind: str) -> set[str]:
        return self._ids.get((folder, kind), set())

    def strategy_ids(self) -> list[str]:
        return sorted(self.ids("", "workflow"))


def _names(artifact: Artifact | None) -> list[Name]:
    if artifact is None:
        return []
    if artifact.name.kind == "workflow":
        return [artifact.name, strategy_name(strategy_id_of(artifact))]
    return [artifact.name]


@dataclass
class Trace:
    """What one piece of linking looked at, and what it found wrong."""

    # Misses count too: a file that appears there changes the result.
    reads: set[Name] = field(default_factory=set)
    hashes: dict[str, str] = field(default_factory=dict)
    # (dependant, dependency), as paths.
    edges: set[tuple[str, str]] = field(default_factory=set)
    alerts: list[Alert] = field(default_factory=list)

    def include(self, other: Trace) -> None:
        self.reads |= other.reads
        self.hashes |= other.hashes
        self.edges |= other.edges
        self.alerts += other.alerts


@dataclass
class View:
    """The catalog as one strategy sees it: its own folder first, then those it inherits from."""

    catalog: Catalog
    folders: tuple[str, ...]
    trace: Trace

    def pick(self, name: Name, by: Place, version: str = "") -> Artifact | None:
        """The highest version of an artifact, or the one asked for."""
        self.trace.reads.add(name)
        versions = self.catalog.versions(name)
        if version:
            versions = [one for one in versions if f"v{one.version}" == version]
        if not versions:
            return None
        found = versions[-1]
        if len(versions) > 1 and (rival := versions[-2]).version == found.version:
            if name.folder:
                raise Place(found.path).error(f"{rival.path} is the same version. Remove one.")
            raise Place(found.path, "strategyId").error(
                f'"{name.id}" is also the id of {rival.path}. Give one of them another.'
            )
        self.trace.hashes[found.path] = found.hash
        if by.path not in ("", found.path):
            self.trace.edges.add((by.path, found.path))
        return found

    def find[D: Document](
        self, shape: type[D], reference: str, by: Place
    ) -> tuple[D, Place] | None:
        """`reference` is an id, or `ID@v2` to stay on one version."""
        artifact_id, _, version = reference.partition("@")
        for folder in self.folders:
            if found := self.pick(Name(folder, _KIND_OF_SHAPE[shape], artifact_id), by, version):
                return cast(D, found.document), Place(found.path)
        return None

    def need[D: Document](self, shape: type[D], reference: str, by: Place) -> tuple[D, Place]:
        if found := self.find(shape, reference, by):
            return found
        kind = _KIND_OF_SHAPE[shape]
        known = self.ids(kind) + (list(TYPES) if shape is SchemaDefinition else [])
        artifact_id, _, version = reference.partition("@")
        file = f"{self.folders[0]}/{KINDS[kind].folder}/{artifact_id}/{version or 'v1'}.json"
        mend = f"Add strategies/{file}."
        if known and not version:
            mend = f"{suggest(artifact_id, known)} Or add strategies/{file}."
        raise by.error(f'There is no {kind.replace("-", " ")} "{reference}". {mend}')

    def layers[D: Document](
        self, shape: type[D], artifact_id: str, by: Place
    ) -> list[tuple[D, Place]]:
        """For the kinds that merge instead of replacing: every folder's, the most basic first."""
        names = [Name(f, _KIND_OF_SHAPE[shape], artifact_id) for f in reversed(self.folders)]
        found = [self.pick(name, by) for name in names]
        return [(cast(D, one.document), Place(one.path)) for one in found if one]

    def ids(self, kind: str) -> list[str]:
        self.trace.reads.update(Name(folder, kind, "*") for folder in self.folders)
        return sorted({one for folder in self.folders for one in self.catalog.ids(folder, kind)})

    def schema(self, reference: SchemaRef, by: Place) -> Schema:
        """A schema with the artifacts that it refers to written out."""
        if isinstance(reference, str):
            if reference.endswith("?"):
                return nullable(self.schema(reference[:-1], by))
            if reference in TYPES or reference == "any":
                return {"type": reference} if reference in TYPES else {}
            return cast(Schema, self._include(reference, by, (), []))
        schema: Schema = self._inline(reference, by, (), [])
        check_schema(schema, by)
        return schema

    def _include(self, reference: str, by: Place, trail: tuple[str, ...], seen: list[str]) -> Json:
        if ":" in reference or "/" in reference:
            raise by.error(
                f'The $ref "{reference}" points outside, and nothing is fetched. '
                "Save that schema as a schema artifact and refer to its id."
            )
        if reference in trail:
            raise by.error(
                f"Schemas include each other in a cycle: {' -> '.join((*trail, reference))}. "
                'For a recursive schema, use "$defs" within one file.'
            )
        seen.append(reference)
        if len(seen) > MAX_SCHEMA_REFS or len(trail) > 8:
            raise by.error("The schema includes too many others. Flatten it.")
        definition, place = self.need(SchemaDefinition, reference, by)
        schema = self._inline(definition.json_schema, place.at("schema"), (*trail, reference), seen)
        check_schema(schema, place.at("schema"))
        return schema

    def _inline(self, node: Json, by: Place, trail: tuple[str, ...], seen: list[str]) -> Json:
        if isinstance(node, list):
            return [self._inline(item, by, trail, seen) for item in node]
        if not isinstance(node, dict):
            return node
        inlined = {key: self._inline(value, by, trail, seen) for key, value in node.items()}
        if isinstance(reference := node.get("$ref"), str) and not reference.startswith("#"):
            del inlined["$ref"]
            return self._include(reference, by, trail, seen) | inlined
        return inlined
