"""Running YAML machines, given inline or by name, and watching where they stand."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter
from pydantic import Field

from agent_engine.engine.errors import NotFoundError, UsageError
from agent_engine.engine.results import RunResult
from agent_engine.engine.wiring.compiled import load_wiring
from agent_engine.serve.http import trust
from agent_engine.serve.http.bodies import JsonObject, Name, Options, Text
from agent_engine.serve.http.confined import ServedEngine
from agent_engine.serve.http.context import Engine, OwnRun, Who, owned
from agent_engine.serve.http.errors import ForbiddenError
from agent_engine.serve.http.policy import FILE, Caller
from agent_engine.serve.http.routers.runs import Key, Run
from agent_engine.serve.http.starting import keyed_id, unhurried
from agent_engine.strategies.machine.shapes import State
from agent_engine.strategies.machine.view import MachineView

if TYPE_CHECKING:
    from agent_engine.strategies.machine.loading import Loaded

router = APIRouter(tags=["machines"])

_FOLDER = "machines"
_SUFFIXES = (".yml", ".yaml", ".json")


class MachineRequest(Options):
    name: Name | None = Field(None, description="One of those that GET /machines lists.")
    machine: JsonObject | Text | None = Field(
        None, description="Or the document itself, as JSON or YAML text. Only for the operator."
    )
    input: JsonObject | None = None
    run_id: Name | None = Field(None, description="Using it again never starts a second run.")


@router.get("/machines")
async def list_machines(engine: Engine) -> list[str]:
    """The names of NAME.yml and NAME/machine.yml in the data directory's machines/."""
    return sorted(await asyncio.to_thread(_stored, engine))


@router.post("/machines/run")
async def run_machine(
    engine: Engine, caller: Who, request: MachineRequest, idempotency_key: Key = None
) -> RunResult:
    """Run a machine or an agent, and wait for the result. It goes on if the client hangs up."""
    loaded, options = await _checked(engine, caller, request, idempotency_key)
    if loaded.in_memory:
        return await unhurried(engine.arun_machine(loaded, request.input, **options))
    run_id = await unhurried(engine.asubmit_machine(loaded, request.input, **options))
    return await engine.aresult(run_id)


@router.post("/machines/runs", status_code=202)
async def submit_machine(
    engine: Engine, caller: Who, request: MachineRequest, idempotency_key: Key = None
) -> Run:
    """Start a machine or an agent, and answer at once."""
    loaded, options = await _checked(engine, caller, request, idempotency_key)
    run_id = await unhurried(engine.asubmit_machine(loaded, request.input, **options))
    return Run.of(engine.reader.info(run_id))


@router.get("/runs/{run_id}/machine")
async def machine_view(engine: Engine, run: OwnRun) -> MachineView:
    """A machine run as graphs of states, with where it stands and what it waits for."""
    return await engine.amachine_view(run.run_id)


def _stored(engine: ServedEngine) -> dict[str, Path]:
    folder = engine.data_dir / _FOLDER
    found = {path.parent.name: path for path in folder.glob("*/machine.*")}
    found |= {path.stem: path for path in folder.glob("*.*") if path.stem != "profiles"}
    return {name: path for name, path in found.items() if path.suffix in _SUFFIXES}


async def _checked(
    engine: ServedEngine, caller: Caller, request: MachineRequest, idempotency_key: str | None
) -> tuple[Loaded, dict[str, Any]]:
    options = owned(engine, caller, request.options())
    options["run_id"] = keyed_id(caller, request.run_id, idempotency_key)
    if (request.name is None) == (request.machine is None):
        raise UsageError('Give either a "name" or a "machine".')
    # Its templates run in the scheduler, where a slow one would hold up every owner's runs.
    if request.machine is not None and not caller.is_operator:
        raise ForbiddenError("Only the operator's token can send a machine. Name one instead.")
    loaded = await asyncio.to_thread(_load, engine, request, engine.overrides_models(options))
    bundle = loaded.checked()
    if bundle.hook_refs:
        raise ForbiddenError("A machine with hooks runs from the command line or from Python.")
    for agent in bundle.agents.values():
        if costly := agent.model.params.keys() - trust.SAMPLING:
            raise ForbiddenError(f'The model parameter "{min(costly)}" is not allowed over HTTP.')
    for state in bundle.states:
        if unlisted := set(state.loop_settings.toolsets) - set(engine.policy.tools):
            raise ForbiddenError(f'The operator can add "{min(unlisted)}" to "tools" in {FILE}.')
        if state.strategy:
            _check_strategy(engine, state, options.get("profile"))
    return loaded, options


def _load(engine: ServedEngine, request: MachineRequest, overridden: bool) -> Loaded:
    from agent_engine.strategies.machine import loading

    source: Any = request.machine
    if request.name is not None and (source := _stored(engine).get(request.name)) is None:
        raise NotFoundError(f'There is no machine "{request.name}" in {_FOLDER}/.')
    source = loading.Text(source) if isinstance(source, str) else source
    return loading.load(source, overridden=overridden, confined_to=engine.data_dir / _FOLDER)


def _check_strategy(engine: ServedEngine, state: State, profile: str | None) -> None:
    wiring = load_wiring(engine.registry.snapshot(str(state.strategy), profile))
    # An input that is not written out as a mapping may come to hold anything.
    fields = state.input if isinstance(state.input, dict) else {"input": state.input}
    others = {name: value for name, value in fields.items() if name != "goal"}
    trust.check_run(wiring, others, engine.policy, engine.strategy_id)
    usual = wiring.strategy(wiring.root).workflow.algorithm
    width, branch = (
        state.options.get("width", usual.width),
        state.options.get("branch", usual.branch),
    )
    most = engine.policy.max_branches
    if not (isinstance(width, int) and isinstance(branch, int) and width * branch <= most):
        raise ForbiddenError(f"A state's width and branch must be numbers, for {most:,} at most.")
