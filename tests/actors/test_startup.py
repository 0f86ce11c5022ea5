"""Each driver is a fresh process, since start-up is about what happens to a whole process."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from agent_engine.actors.startup import connect
from agent_engine.engine.errors import UsageError
from tests.cluster import local_cluster

pytestmark = pytest.mark.ray

PRELUDE = """
import json, os, signal, sys, threading, time
from agent_engine.actors.startup import connect
def say(**facts):
    print(json.dumps(facts), flush=True)
"""


@contextlib.contextmanager
def driver(code, cwd, env=None):
    with subprocess.Popen(
        [sys.executable, "-P", "-c", PRELUDE + textwrap.dedent(code)],
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process):
    return json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))


def finish(process):
    """The driver ends well, and Ray has added nothing to its output."""
    assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)


def ray_of(process):
    """The processes under a driver, and their folder."""
    node = psutil.Process(process.pid).children()[0]
    return [node, *node.children(recursive=True)], Path(json.loads(node.cmdline()[-1])["folder"])


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(processes, folder):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes)) and not folder.exists()


@pytest.fixture
def silent_address():
    """A port of ours that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


def test_importing_the_module_does_not_import_ray(tmp_path):
    with driver("say(imported='ray' in sys.modules)", tmp_path) as process:
        assert hear(process) == {"imported": False}


def test_a_private_ray_is_quiet_closed_and_leaves_no_trace(tmp_path, silent_address):
    home = tmp_path / "home"
    home.mkdir()
    for name in ("engine", "serve", "openai", "colorsys"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the working directory was used')")
    env = os.environ | {"HOME": str(home), "MY_KEY": "secret", "TMPDIR": str(tmp_path)}
    env |= {"RAY_ADDRESS": silent_address, "RAY_AUTH_MODE": "disabled"}
    code = """
        import asyncio, resource, warnings, ray
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))
        sys.excepthook = hook = lambda *_: sys.__excepthook__(*_)
        terminated, before = threading.Event(), dict(os.environ)
        signal.signal(signal.SIGTERM, lambda *_: terminated.set())
        options = {"hide_env": ["MY_KEY"], "preload": ["wave"]}
        first = asyncio.run(asyncio.to_thread(connect, None, False, **options))
        second = connect(None, False)
        first.close(), first.close()

        @ray.remote(max_retries=0)
        def look(crash=False):
            import colorsys
            print("noise")
            if crash:
                os._exit(1)
            return os.environ["HOME"], resource.getrlimit(resource.RLIMIT_NOFILE)[0]

        ray.wait([look.remote(crash=True)])
        os.kill(os.getpid(), signal.SIGTERM)
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        if os.fork() == 0:
            second.close()
            os._exit(0)
        os.wait()
        say(
            worker=ray.get(look.remote()),
            forked=ray.get(ray.remote(lambda: "wave" in sys.modules).remote()),
            kept=[terminated.wait(10), sys.excepthook is hook, dict(os.environ) == before],
            address=ray.get_runtime_context().gcs_address,
        )
        input()
        second.close()
        try:
            ray.get(look.remote())
        except Exception:
            say(restarted=ray.is_initialized())
        input()
        again = connect(None, False, preload=["wave", "no_such_module"])
        say(worker=ray.get(look.remote()))
        sys.stdin.read()
    """
    with driver(code, tmp_path, env) as process:
        facts = hear(process)
        assert facts["worker"] == [str(home), 2048]
        assert facts["forked"] == (sys.platform == "linux")
        assert facts["kept"] == [True, True, True]
        processes, folder = ray_of(process)
        assert folder.stat().st_mode & 0o077 == 0
        assert hosts(processes) == {"127.0.0.1"}
        assert not any("MY_KEY" in each.environ() for each in processes if alive(each))
        assert "needs its token" in refusal(facts["address"], tmp_path, RAY_AUTH_TOKEN="wrong")

        print(file=process.stdin, flush=True)
        assert hear(process) == {"restarted": False}
        assert gone(processes, folder)

        print(file=process.stdin, flush=True)
        assert hear(process)["worker"] == facts["worker"]
        processes, folder = ray_of(process)
        finish(process)
    assert gone(processes, folder)
    assert not list(home.iterdir())


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def hosts(processes):
    """Every address that these processes listen on or talk to."""
    pids = {process.pid for process in processes}
    links = [link for link in psutil.net_connections() if link.pid in pids]
    ends = [end for link in links for end in (link.laddr, link.raddr) if end]
    return {end.ip.removeprefix("::ffff:") for end in ends}


def refusal(address, cwd, **env):
    code = f"""
        from agent_engine.engine.errors import EngineError
        try:
            connect({address!r}, False)
        except EngineError as error:
            say(error=str(error))
    """
    with driver(code, cwd, os.environ | env) as process:
        error = hear(process)["error"]
        finish(process)
    assert "\n" not in error
    return error


def test_actors_outlive_ctrl_c_but_nothing_outlives_a_killed_driver(tmp_path):
    code = """
        connect(None, False)
        import ray, subprocess

        @ray.remote
        class Actor:
            def pid(self):
                subprocess.Popen(["sleep", "100"], start_new_session=True)
                return os.getpid()

        actor = Actor.remote()
        try:
            say(pid=ray.get(actor.pid.remote()))
            # A signal that comes just before a sleep is seen only after it.
            for _ in range(600):
                time.sleep(0.1)
        except KeyboardInterrupt:
            say(pid=ray.get(actor.pid.remote()))
            time.sleep(60)
    """
    with driver(code, tmp_path) as process:
        before = hear(process)
        os.killpg(process.pid, signal.SIGINT)
        assert hear(process) == before
        processes, folder = ray_of(process)
        process.kill()
        eventually(lambda: gone(processes, folder))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_driver_stopped_during_start_up_leaves_nothing(tmp_path, how):
    code = """
        try:
            connect(None, False)
            time.sleep(60)
        except KeyboardInterrupt:
            pass
    """
    with driver(code, tmp_path) as process:
        eventually(lambda: len(psutil.Process(process.pid).children(recursive=True)) > 1)
        processes, folder = ray_of(process)
        os.killpg(process.pid, how)
        assert process.communicate(timeout=60) == ("", "")
        eventually(lambda: gone(processes, folder))


@pytest.mark.parametrize(
    ("address", "message"),
    [("ray://head:10001", "cluster node"), ("head", "HOST:PORT"), ("head:99999", "HOST:PORT")],
)
def test_an_unusable_address_is_refused_without_being_tried(address, message):
    with pytest.raises(UsageError, match=message):
        connect(address, dashboard=False)


def test_an_address_where_no_ray_answers_is_one_line(tmp_path, silent_address):
    assert "No Ray cluster answers" in refusal(silent_address, tmp_path, RAY_AUTH_TOKEN="any")


@pytest.mark.parametrize("as_job", [False, True])
def test_code_reaches_every_node_and_secrets_beside_it_do_not(tmp_path, cluster, as_job):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin" / "__init__.py").write_text("ANSWER = 42")
    (tmp_path / "plugin" / ".env").write_text("KEY=secret")
    code = f"""
        import shutil
        sys.path.append(os.getcwd())
        import plugin
        connection = connect("auto", False, modules=[plugin])
        shutil.rmtree("plugin")
        import ray

        @ray.remote(label_selector={{"ray.io/node-id": {cluster.nodes[-1]!r}}})
        def look():
            import plugin
            from agent_engine.engine import errors
            secret = os.path.exists(plugin.__path__[0] + "/.env")
            return plugin.ANSWER, secret, "py_modules_files" in errors.__file__

        say(seen=ray.get(look.remote()), private=connection.private)
        try:
            connect(None, False)
        except Exception as error:
            say(error=str(error))
    """
    # `ray job submit` tells its command where the cluster is, and the job's own settings.
    job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {"py_modules": []}}'} if as_job else {}
    with driver(code, tmp_path, cluster.env | job | {"RAY_ADDRESS": cluster.address}) as process:
        assert hear(process) == {"seen": [42, False, True], "private": False}
        assert "already uses the cluster" in hear(process)["error"]
        finish(process)


def test_a_ray_that_the_user_initialised_is_used_and_left_running(tmp_path, cluster):
    code = f"""
        import ray
        ray.init({cluster.address!r}, logging_level="ERROR")
        connection = connect(None, False)
        connection.close()
        say(private=connection.private, running=ray.is_initialized())
    """
    with driver(code, tmp_path, cluster.env) as process:
        assert hear(process) == {"private": False, "running": True}


def test_nodes_can_leave_and_join_the_test_cluster(tmp_path, cluster):
    code = f"""
        connect({cluster.address!r}, False)
        import ray
        for _ in sys.stdin:
            say(nodes=sorted(node["NodeID"] for node in ray.nodes() if node["Alive"]))
    """
    with driver(code, tmp_path, cluster.env) as process:

        def agrees():
            print(file=process.stdin, flush=True)
            return hear(process)["nodes"] == sorted(cluster.nodes)

        assert agrees()
        cluster.kill(cluster.nodes[1])
        cluster.add()
        eventually(agrees)
        finish(process)
