import json
import re
import socket
import threading
from pathlib import Path

import httpx2
import psutil
import pytest
from websockets.sync.client import connect

from agent_engine import AgentEngine, EngineError, RemoteEngine, UsageError
from agent_engine.serve.http.server import _in_time
from agent_engine.testing import Fault
from tests import priced
from tests.cluster import local_cluster

TOKEN = "a-token-that-the-operator-chose"
SMALL = ("--width", 1, "--branch", 1, "--generations", 1)


def ready(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def test_a_port_in_use_or_a_short_token_in_public_is_refused_before_ray_starts(monkeypatch):
    engine = AgentEngine()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="--port"):
        engine.start_ui(taken.getsockname()[1])
    monkeypatch.setenv("AGENT_ENGINE_TOKEN", "short")
    with pytest.raises(UsageError, match="at least 16"):
        engine.start_ui(0, "0.0.0.0")
    assert engine.connection is None


def test_a_start_that_never_ends_is_given_up(make_engine, monkeypatch):
    monkeypatch.setattr("agent_engine.serve.http.server._START_S", 0.05)
    stuck = threading.Event()
    with pytest.raises(EngineError, match="did not start within"):
        _in_time(make_engine(), stuck.wait)
    stuck.set()


@pytest.mark.ray
def test_serve_takes_the_clis_runs_keeps_its_token_and_resumes_after_a_kill(
    command, serve_model, eventually, monkeypatch
):
    model = serve_model()
    monkeypatch.setenv("AGENT_ENGINE_TOKEN", TOKEN)
    browser = Path("browser").resolve()
    browser.write_text(
        f'#!/bin/sh\n(echo "$1"; env) > {browser}.tmp; mv {browser}.tmp {browser}.log'
    )
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    server = command.start("--ui", "--port", 0, "--json", "--no-dashboard")
    url = ready(server)["url"]
    remote = RemoteEngine(url)
    assert remote.run("Name a bakery", generations=1).status == "completed"

    eventually(Path("browser.log").exists)
    opened = Path("browser.log").read_text()
    page = Path(opened.split()[0].removeprefix("file://"))
    signed_in = re.search(rf'{url}/#token=([\w-]+)"', page.read_text())[1]
    assert TOKEN not in opened and signed_in not in opened and page.stat().st_mode & 0o077 == 0
    protocols = ["agent-engine", f"bearer.{signed_in}"]
    with connect(f"ws{url[4:]}/ws", subprotocols=protocols, proxy=None) as ws:
        assert json.loads(ws.recv(20))["event"] == "ready"

    children = psutil.Process(server.pid).children(recursive=True)
    for child in children:
        assert TOKEN not in str([child.cmdline(), child.environ()])
        listening = [c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"]
        assert all(ip.endswith("127.0.0.1") for ip in listening), child.cmdline()
    folder = json.loads(children[0].cmdline()[-1])["folder"]
    files = [*Path(folder).rglob("logs/**/*.*"), *Path(".agent-engine").rglob("*.*")]
    assert not [f for f in files if f.is_file() and TOKEN.encode() in f.read_bytes()]

    handed = command("run", "Name a mill", *SMALL, "--run-id", "handed")
    assert (handed.returncode, f"on the server at {url}" in handed.stderr) == (0, True)
    assert handed.stdout.strip() == remote.result("handed").answer
    assert "Generation 1" in handed.stderr
    model.queue(Fault.hang())
    waiting, before = command.start("run", "Wait", *SMALL, "--run-id", "left"), model.received
    eventually(lambda: model.received > before)
    waiting.terminate()
    assert (waiting.wait(60), remote.info("left").result.status) == (130, "interrupted")

    before = model.received
    model.queue(Fault.hang())
    remote.submit("Survive", run_id="killed", **priced.SMALL)
    eventually(lambda: model.received > before)
    model.queue(None, None, Fault.hang())
    remote.batch(["a", "b", "c"], batch_id="night", parallel=1, wait=False, **priced.SMALL)
    eventually(lambda: model.received == before + 4)
    server.kill()
    assert psutil.wait_procs(children, timeout=30)[1] == []
    again = ("serve", "--port", url.rpartition(":")[2], "--json", "--no-dashboard")
    rivals = [command.start(*again) for _ in range(2)]
    assert sorted(bool(rival.stdout.readline()) for rival in rivals) == [False, True]
    eventually(lambda: {rival.poll() for rival in rivals} == {None, 2})
    eventually(lambda: remote.info("killed").result.status == "completed")
    eventually(lambda: remote.batch_info("night").progress.completed == 3)
    # Two calls for each of four goals, and the two that the kill cut off.
    assert model.received == before + 10
    assert remote.info("left").result.status == "interrupted"


@pytest.mark.ray
def test_serve_on_a_cluster_replaces_a_killed_server_and_frees_its_port(command, serve_model):
    serve_model()
    with local_cluster(nodes=1) as cluster:
        joined = ("serve", "--address", cluster.address, "--json", "--no-dashboard", "--port")
        first = command.start(*joined, 0)
        old = ready(first)
        assert RemoteEngine(old["url"], old["token"]).run("x", generations=1).status == "completed"
        port = int(old["url"].rpartition(":")[2])
        assert command(*joined, port).returncode == 2
        first.kill()
        first.wait()
        second = command.start(*joined, port)
        remote = RemoteEngine(old["url"], ready(second)["token"])
        assert remote.run("y", generations=1).status == "completed"
        second.terminate()
        second.wait(60)
        with pytest.raises(httpx2.ConnectError):
            httpx2.get(f"{old['url']}/healthz", trust_env=False)
