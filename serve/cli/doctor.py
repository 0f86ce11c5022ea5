"""The `doctor` command. It contacts only the cluster and the models that a run would use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from agent_engine.engine.errors import EngineError, OpError
from agent_engine.engine.settings import environment
from agent_engine.engine.values import Json
from agent_engine.serve.cli.options import Address, Common, print_json, print_text, with_common

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine
    from agent_engine.engine.results import Outcome
    from agent_engine.engine.scope import Scope

_PATIENCE_S = 60


@dataclass
class Check:
    name: str
    ok: bool
    detail: str


@with_common
def doctor(
    common: Common,
    model: Annotated[
        list[str] | None, typer.Option(metavar="P:NAME", help="Try this one. Repeatable.")
    ] = None,
    cluster: Annotated[bool, typer.Option(help="Start or join Ray, and call from there.")] = True,
    address: Address = None,
) -> None:
    """Check the configuration, the keys and the cluster, and make one tiny call to the model."""
    checks: list[Check] = []

    def check(name: str, examine: Callable[[], str]) -> bool:
        try:
            checks.append(found := Check(name, True, examine()))
        except EngineError as error:
            checks.append(found := Check(name, False, str(error)))
        if not common.json:
            print_text(f"{'ok' if found.ok else 'FAILED':7}{name}: {found.detail}")
        return found.ok

    engine = common.engine(address=address, runtime="ray" if cluster else "inline")
    try:
        usable = check("configuration", partial(_configuration, engine))
        check("keys", _keys)
        if usable and cluster and not check("cluster", partial(_cluster, engine)):
            engine.stop()
            engine = common.engine(runtime="inline")
        if usable:
            engine.register_strategy("doctor", _greet)
            for spec in model or [""]:
                check("model", partial(_model, engine, spec or None))
    finally:
        engine.stop()
    if common.json:
        print_json(checks)
    if not all(one.ok for one in checks):
        raise typer.Exit(1)


def _configuration(engine: AgentEngine) -> str:
    from agent_engine.engine.library import Library
    from agent_engine.engine.models.pricing import find_price
    from agent_engine.engine.policies import load_policies
    from agent_engine.engine.tools.toolset import operators_toolsets
    from agent_engine.serve.http.policy import configured_callers, load_server_policy
    from agent_engine.strategies import BUNDLED_DIR

    data_dir, sources = engine.data_dir, engine._session.sources
    load_policies(data_dir, sources.overlay_dir)
    configured_callers(load_server_policy(data_dir, sources.overlay_dir), environment())
    find_price("", data_dir / "pricing")
    if (tools := data_dir / "tools.json").exists():
        operators_toolsets(tools)
    Library(data_dir, BUNDLED_DIR).snapshot(sources, engine.strategy_id, None)
    engine.runs(1)
    return f"The policies, prices, tools, store and {engine.strategy_id} load from {data_dir}."


def _keys() -> str:
    from agent_engine.engine.models.endpoints import KEY_NAMES

    env = environment()
    found = [name for name in KEY_NAMES if name in env]
    return f"Set: {', '.join(found)}." if found else "None is set."


def _cluster(engine: AgentEngine) -> str:
    engine.start()
    # Only now: Ray reads its settings when it is imported.
    import ray

    nodes = sum(node["Alive"] for node in ray.nodes())  # type: ignore[no-untyped-call]
    cpus = ray.cluster_resources().get("CPU", 0)
    return f"Ray {ray.__version__} is up. Nodes: {nodes}. CPUs: {cpus:g}."


def _model(engine: AgentEngine, spec: str | None) -> str:
    """The call is a run, so that it is counted like any other."""
    result = engine.run(
        "Say OK.", strategy="doctor", model=spec, max_output_tokens=16, max_seconds=_PATIENCE_S
    )
    label = engine.info(result.run_id).model
    if result.stop_reason == "max_seconds":
        raise EngineError(f"{label} gave no answer within {_PATIENCE_S} s.")
    if result.status != "completed":
        engine.cancel(result.run_id)
        raise EngineError(result.error or f"The call to {label} was {result.status}.")
    cost = result.usage.cost_usd
    price = "It has no known price." if cost is None else f"That cost ${cost:.6f}."
    return f"{label} answered in {result.elapsed_s:.1f} s. {price}"


async def _greet(scope: Scope, input: Json) -> Outcome:
    from agent_engine.engine.results import Outcome
    from agent_engine.engine.scope import MODEL

    request = {"messages": [{"role": "user", "content": input["goal"]}]}
    try:
        return Outcome(await scope.call(MODEL, request=request, backoffs=[]))
    except OpError as error:
        # A model that thinks first runs out of room, but it did answer.
        return Outcome("") if error.kind == "truncated" else Outcome(error=error.message)
