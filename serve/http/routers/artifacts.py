"""Artifact files and their history. Every owner shares them, so only the operator edits them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query
from pydantic import Field

from agent_engine.engine.errors import NotFoundError, UsageError
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.artifacts import locate, to_text
from agent_engine.engine.wiring.kinds import KINDS
from agent_engine.engine.wiring.problems import Alert, WiringError
from agent_engine.engine.wiring.registry import ABSENT
from agent_engine.engine.wiring.reports import ArtifactContent, ArtifactInfo, Graph, Revision
from agent_engine.engine.wiring.sources import ROOT, full_path
from agent_engine.serve.http.bodies import Body, JsonObject, Text
from agent_engine.serve.http.confined import ServedEngine
from agent_engine.serve.http.context import OPERATOR_ONLY, Engine
from agent_engine.serve.http.editing import try_edit
from agent_engine.serve.http.errors import ForbiddenError
from agent_engine.serve.http.structs import Plain

router = APIRouter(tags=["artifacts"])

_EXAMPLE = "strategies/beam/ops/draft/v1.json"
# No deeper than the registry looks, and no longer than a file system allows.
_PATH = r"^([^/]{1,60}/){1,5}[^/]{1,60}$"

Ref = Annotated[str | None, Query(max_length=64, description="A revision's number or hash.")]


async def _path(path: Annotated[str, Path(pattern=_PATH, examples=[_EXAMPLE])]) -> str:
    return full_path(path)


File = Annotated[str, Depends(_path)]


class Content(Body):
    document: JsonObject | Text = Field(description="The document, or the text of its file.")


class NewFile(Content):
    path: str = Field(pattern=_PATH)


class Edit(Content):
    expected_hash: str = Field(description='The hash that was read, or "unreadable" if none.')


class Rollback(Body):
    revision: int | Annotated[str, Field(max_length=64)]
    expected_hash: str | None = Field(None, max_length=64)


@dataclass
class Problem:
    path: str
    field: str
    message: str
    severity: Literal["error", "warning"]


@dataclass
class Validation:
    valid: bool
    alerts: list[Problem]

    @classmethod
    def of(cls, alerts: list[Alert]) -> Validation:
        return cls(all(one.severity != "error" for one in alerts), [Problem(*a) for a in alerts])


@dataclass
class Saved:
    path: str
    # Null once it is retired.
    hash: str | None
    # The strategies, and the ops as FOLDER/OP, that were compiled again.
    strategies: list[str]
    ops: list[str]
    # A file that breaks a reference is saved, as an edit of several files passes through that.
    alerts: list[Problem]


async def on_start(engine: ServedEngine) -> None:
    """Record edits made on disk as they happen, so that they reach the live streams."""
    async for _ in engine.registry.watch():
        pass


@router.get("/artifacts")
async def list_artifacts(
    engine: Engine, kind: str | None = None, folder: str | None = None
) -> Plain[list[ArtifactInfo]]:
    return engine.registry.list(kind, folder)


@router.get("/artifacts/kinds")
async def get_artifact_schemas() -> dict[str, dict[str, Json]]:
    """The JSON Schema of each kind's documents, for an editor."""
    return {name: kind.shape.model_json_schema() for name, kind in KINDS.items()}


@router.get("/artifacts/graph")
async def get_artifact_graph(engine: Engine) -> Plain[Graph]:
    """Every artifact with its status, and each (dependant, dependency)."""
    return engine.registry.graph()


@router.get("/artifacts/alerts")
async def get_alerts(engine: Engine) -> Validation:
    """Check every strategy under every profile."""
    engine.registry.refresh()
    return Validation.of(engine.registry.alerts())


@router.post("/artifacts/validate", dependencies=[OPERATOR_ONLY])
async def validate_artifact(engine: Engine, draft: NewFile) -> Validation:
    """The alerts that there would be with this file. Nothing is saved."""
    path, text = full_path(draft.path), to_text(draft.document)
    try:
        return Validation.of(await try_edit(engine.registry, engine.policy, path, text))
    except WiringError as error:
        return Validation.of([error.alert])


@router.post("/artifacts", status_code=201, dependencies=[OPERATOR_ONLY])
async def create_artifact(engine: Engine, new: NewFile) -> Saved:
    return await _save(engine, full_path(new.path), to_text(new.document), ABSENT)


@router.get("/artifacts/{path:path}/history")
async def get_artifact_history(engine: Engine, path: File) -> Plain[list[Revision]]:
    """Oldest first."""
    return engine.registry.history(path)


@router.get("/artifacts/{path:path}/diff")
async def diff_artifact(
    engine: Engine, path: File, old: Ref = None, new: Ref = None
) -> dict[str, str]:
    """By default, from the revision before to what the file holds now."""
    return {"diff": engine.registry.diff(path, old, new)}


@router.post("/artifacts/{path:path}/rollback", dependencies=[OPERATOR_ONLY])
async def roll_back_artifact(engine: Engine, path: File, to: Rollback) -> Saved:
    """Write an earlier content back, as a new revision."""
    return await _save(engine, path, engine.registry.get(path, to.revision).text, to.expected_hash)


@router.post("/artifacts/{path:path}/versions", status_code=201, dependencies=[OPERATOR_ONLY])
async def add_artifact_version(engine: Engine, path: File, content: Content) -> Saved:
    """Save as the version after this one, which references then follow. 409 if there is one."""
    engine.registry.get(path)
    name, version = locate(path)
    if (folder := KINDS[name.kind].folder) is None:
        raise UsageError(f"A strategy has one {name.kind} file. Edit it: its history is kept.")
    following = f"{ROOT}/{name.folder}/{folder}/{name.id}/v{version + 1}.json"
    return await _save(engine, following, to_text(content.document), ABSENT)


@router.get("/artifacts/{path:path}")
async def get_artifact(engine: Engine, path: File, revision: Ref = None) -> Plain[ArtifactContent]:
    """A file's last good content, or that of one revision."""
    engine.registry.refresh([path])
    return engine.registry.get(path, revision)


@router.put("/artifacts/{path:path}", dependencies=[OPERATOR_ONLY])
async def edit_artifact(engine: Engine, path: File, edit: Edit) -> Saved:
    """409 if the file has changed since it was read."""
    return await _save(engine, path, to_text(edit.document), edit.expected_hash)


@router.delete("/artifacts/{path:path}", dependencies=[OPERATOR_ONLY])
async def retire_artifact(engine: Engine, path: File, expected_hash: str | None = None) -> Saved:
    """Remove a file. Its history stays, and a rollback brings it back."""
    origin = next((one.origin for one in engine.registry.list() if one.path == path), None)
    if origin is None:
        raise NotFoundError(f"There is no file {path}.")
    # What would come out from under it has not been tried.
    if origin != "data" or path in {full_path(added) for added, _ in engine.session.sources.added}:
        raise ForbiddenError(f"{path} belongs to the overlay or to a plugin. Edit it instead.")
    return await _save(engine, path, None, expected_hash)


async def _save(
    engine: ServedEngine, path: str, text: str | None, expected_hash: str | None
) -> Saved:
    registry = engine.registry
    # Two edits that are harmless apart need not be so together.
    async with engine.editing:
        alerts = await try_edit(registry, engine.policy, path, text)
        if text is None:
            changes = registry.retire(path, expected_hash)
        else:
            changes = registry.write(path, text, expected_hash)
    return Saved(
        path,
        None if text is None else registry.get(path).hash,
        [name for change in changes for name in change.strategies],
        [name for change in changes for name in change.ops],
        Validation.of(alerts).alerts,
    )
