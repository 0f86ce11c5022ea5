"""Kills one part of the engine at a random point of a run, and audits the run against the server.

The tests use it for a few kills and benchmarks/chaos.py for a hundred.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from random import Random

import psutil

from agent_engine import AgentEngine
from agent_engine.actors.startup import environment
from agent_engine.engine.attempts import Tokens
from agent_engine.engine.models.messages import ModelReply
from agent_engine.testing import ModelServer
from tests.cluster import local_cluster

VICTIMS = ("Worker", "Scheduler", "MetaStore", "Registry", "node", "command", "all of Ray")
MODEL = "openai:gpt-6.2-sol"
DOLLARS_PER_TOKEN = {"input": 2e-6, "output": 10e-6}
BEAM = {"strategy": "beam-plain", "width": 4, "branch": 2, "generations": 4, "min_score": 1.0}
CALLS = 64


class Chaos:
    def __init__(self, folder, server, cluster, engine, seed):
        self._folder, self._server, self._cluster, self._engine = folder, server, cluster, engine
        self._random = Random(seed)
        self._rounds = 0

    def strike(self, victim):
        """One run and one kill. Returns the result, and how many requests were sent twice."""
        self._rounds += 1
        run_id = f"round-{self._rounds}"
        # The whole search costs about $1.70, so half of the runs end at their cap.
        cap = self._random.choice([1.2, 5.0])
        options = BEAM | {"max_cost": cap, "watch": True}
        moment = self._random.randint(1, 36)
        self._server.requests.clear()
        if victim == "command":
            self._kill_command(run_id, options, moment, "--address", self._cluster.address)
        elif victim == "all of Ray":
            self._kill_command(run_id, options, moment)
            _until(lambda: self._engine.info(run_id).result.status == "crashed")
            self._engine.resume(run_id, wait=False)
        else:
            kill = self._aim(victim)
            self._engine.submit(run_id, run_id=run_id, **options)
            self._await_request(moment)
            kill()
        _until(lambda: self._engine.info(run_id).result.status not in ("running", "crashed"))
        return self._audit(run_id, cap)

    def _aim(self, victim):
        import ray

        if victim == "node":
            if len(self._cluster.nodes) == 1:
                self._cluster.add()
            _until(lambda: not _nodes_without_a_worker(), explain=_nodes_without_a_worker)
            node = self._random.choice(self._cluster.nodes[1:])
            return lambda: self._cluster.kill(node)
        while True:
            # The list may hold a worker whose death Ray has yet to notice.
            with contextlib.suppress(
                ray.exceptions.RayActorError, ValueError, psutil.NoSuchProcess
            ):
                handle = ray.get_actor(**self._random.choice(_until(lambda: actors(victim))))
                return psutil.Process(
                    ray.get(handle.__ray_call__.remote(lambda _: os.getpid()))
                ).kill

    def _kill_command(self, run_id, options, moment, *more):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        flags = [flag.removesuffix("=True") for flag in flags]
        arguments = ["run", run_id, "--run-id", run_id, "--model", MODEL, *flags, *more]
        command = psutil.Popen(
            [sys.executable, "-P", "-m", "agent_engine", *arguments, "--data-dir", self._folder],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._await_request(moment)
        finally:
            for process in [*command.children(recursive=True), command]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            command.wait()

    def _await_request(self, count):
        _until(lambda: len(self._server.requests) >= count)
        time.sleep(self._random.random() / 20)

    def _audit(self, run_id, cap):
        result, requests = self._engine.info(run_id).result, list(self._server.requests)
        assert result.status == "completed" and result.score is not None, result
        assert self._engine.replay(run_id) == result
        # A reply names the request that it answers, so the journal shows which ones were saved.
        by_prompt = defaultdict(list)
        for number, request in enumerate(requests, 1):
            by_prompt[request.text].append(number)
        saved = [
            e.data for e in self._engine.events(run_id, kinds=["op.done"]) if "spent" in e.data
        ]
        for done in saved:
            text = done["value"]["critique"] if done["op"] == "judge" else done["value"]
            number = int(text.split()[-1])
            assert by_prompt[requests[number - 1].text][-1] == number, "A saved call was repeated."
        billed = sum(_bill(request) for request in requests)
        assert billed - 1e-9 <= result.usage.cost_usd <= cap, (billed, result)
        assert len(requests) <= result.usage.calls
        assert cap < 5 or len(saved) == CALLS
        return result, len(requests) - len(by_prompt)


@contextlib.contextmanager
def chaos(folder, seed):
    def answer(request):
        number = len(server.requests)
        # Scores rise, so that no run ends early on a plateau.
        verdict = {"critique": f"Request {number}", "score": min(number / 15, 9.9)}
        text = json.dumps(verdict) if request.schema else f"Request {number}"
        return ModelReply(text, _usage(request))

    timing = Random(seed)
    server = ModelServer(answer, latency=lambda _: timing.uniform(0.05, 0.2))
    with (
        server,
        environment(server.openai_env),
        local_cluster(preload=["agent_engine.engine.models.openai_chat"]) as cluster,
        AgentEngine(data_dir=folder, model=MODEL, address=cluster.address) as engine,
    ):
        yield Chaos(folder, server, cluster, engine, seed)


def actors(name):
    """The names and namespaces of the live actors of one kind."""
    import ray

    found = ray.util.list_named_actors(all_namespaces=True)
    return sorted((a for a in found if a["name"].startswith(name)), key=lambda a: a["name"])


def _nodes_without_a_worker():
    """Not by counting names: Ray may still list a worker that a killed Scheduler was starting."""
    import ray

    found = ray._private.state.actors(actor_state_name="ALIVE").values()
    served = {one["Address"]["NodeID"] for one in found if one["Name"].startswith("Worker")}
    return [node for node in ray.nodes() if node["NodeID"] not in served and node["Alive"]]


def _usage(request):
    return Tokens(len(request.text) // 4, request.body["max_tokens"])


def _bill(request):
    usage = _usage(request)
    return usage.input * DOLLARS_PER_TOKEN["input"] + usage.output * DOLLARS_PER_TOKEN["output"]


def _until(check, seconds=120, explain=lambda: "The run got stuck."):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.01)
    return found
