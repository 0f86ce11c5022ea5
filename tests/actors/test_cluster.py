"""Real Ray nodes on loopback."""

import importlib
import os
import sys
from pathlib import Path

import psutil
import pytest

from agent_engine import AgentEngine
from agent_engine.engine.results import Outcome
from tests.chaos import actors
from tests.cluster import local_cluster

KEY = "sk-planted-0123456789abcdefghij"

PLUGIN = """
import ray
from its_helper import shout

def where(input):
    return [shout(input), ray.get_runtime_context().get_node_id()]
"""


async def scatter(scope, input):
    calls = [scope.call(input["op"], "hi") for _ in range(input["n"])]
    return Outcome(output=await scope.gather(calls))


@pytest.mark.ray
def test_work_code_and_keys_spread_over_nodes_as_they_come_and_go(
    serve_model, monkeypatch, eventually, tmp_path_factory
):
    server = serve_model(api_key=KEY)
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "own_plugin.py").write_text(PLUGIN)
    (folder / "its_helper.py").write_text("def shout(text): return text.upper()")
    with monkeypatch.context() as briefly:
        briefly.syspath_prepend(folder)
        plugin = importlib.import_module("own_plugin")
    for file in folder.glob("*.py"):
        file.unlink()

    with local_cluster(2) as cluster, AgentEngine("scatter", address=cluster.address) as engine:
        import ray

        engine.register_strategy("scatter", scatter)
        engine.register_implementation("where", plugin.where, idempotent=True)
        engine.register_implementation("gpu", plugin.where, placement="task", resources={"odd": 1})

        def nodes_used(op="where", n=30):
            output = engine.run("g", input={"op": op, "n": n}).output
            assert {text for text, _ in output} == {"HI"}
            return {node for _, node in output}

        eventually(lambda: nodes_used() == set(cluster.nodes))
        cluster.kill(cluster.nodes[1])
        added = cluster.add(resources={"odd": 1})
        eventually(lambda: nodes_used() == set(cluster.nodes))
        assert nodes_used("gpu", 2) == {added}

        result = engine.run("g", strategy="beam-plain", width=50, generations=1)
        assert (result.status, server.replies) == ("completed", result.usage.calls)
        store = ray.get_actor(**actors("MetaStore")[0])
        here = store.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        assert ray.get(here) == cluster.nodes[0]

        # The dashboard shows these tables and logs.
        shown = repr([ray._private.state.actors(), ray._private.state.jobs(), ray.nodes()])
        assert "MetaStore" in shown
        assert KEY not in shown
        logs = Path(ray._private.worker.global_worker.node.get_logs_dir_path()).rglob("*")
        assert not [log for log in logs if log.is_file() and KEY.encode() in log.read_bytes()]
        workers = [p for p in psutil.Process().children(True) if p.name().startswith("ray::")]
        keys = store.__ray_call__.remote(lambda _: os.environ.get("OPENAI_API_KEY"))
        assert workers
        assert ray.get(keys) is None
    for name in ("own_plugin", "its_helper"):
        del sys.modules[name]
