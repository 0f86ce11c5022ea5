"""The program behind one loopback Ray node: it starts the daemons, then outlasts and ends them.

startup.py runs this file by path, in a session of its own. So a terminal's Ctrl-C does not reach
Ray, the daemons get their own environment and do not die with the thread that asked for them, and
something is left to clean up after a kill -9 of the driver.

Ray has no option for some of the trimming below, so it reaches into private modules. That stays
inside this process, and is why pyproject.toml holds Ray to one minor version.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import runpy
import shutil
import signal
import site
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import list2cmdline
from typing import Any

import psutil

# Ray's default is 30% of memory, and only batches of prompts and replies pass through it.
OBJECT_STORE_BYTES = 256 * 2**20
# Ray would start one for each core: too few on a laptop, and gigabytes of idlers on a server.
PRESTARTED_WORKERS = 5
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PDEATHSIG = 1
_FORKED = "_private/workers/default_worker.py", "_private/runtime_env/agent/main.py"

# With no dashboard nothing reads metrics, task events or timelines.
_UNOBSERVED = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "enable_timeline": False,
    "event_stats": False,
}


def start(
    folder: str,
    dashboard: bool = False,
    debug: bool = False,
    prestart: int = PRESTARTED_WORKERS,
    head: str | None = None,
    cpus: int | None = None,
    resources: dict[str, float] | None = None,
    system_config: dict[str, Any] | None = None,
    forks: str | None = None,
) -> dict[str, str]:
    """Start a head node, or one that joins `head`, and say where it is."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class LoopbackNode(Node):
        def start_api_server(self, **options: Any) -> None:
            # Ray starts this server even with the dashboard off, only to collect usage data.
            if dashboard:
                with _private_home(folder):
                    super().start_api_server(**options)

        def start_raylet(self, *args: Any, **options: Any) -> None:
            flags = {
                "--num_prestart_python_workers": str(prestart),
                "--maximum_startup_concurrency": str(max(prestart, os.cpu_count() or 1)),
            }
            if sys.platform == "linux":
                # Told this agent's port, the raylet starts workers without waiting for it. Linux
                # lets the agent bind a port that we hold, so nothing else can take it meanwhile.
                self._agent_port = socket.socket()
                self._agent_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                self._agent_port.bind(("127.0.0.1", 0))
                params.runtime_env_agent_port = self._agent_port.getsockname()[1]
            if not dashboard:
                flags |= _without_dashboard_agent(self)
            _override_flags(flags, forks)
            super().start_raylet(*args, **options)

    config: dict[str, Any] = ({} if dashboard else _UNOBSERVED) | (system_config or {})
    # Ray would run its workers, the scheduler among them, behind everything else on the machine.
    config["worker_niceness"] = 0
    # A batch of jobs or events is read once, so the object store would only add copies.
    config["max_direct_call_object_size"] = 4 * 2**20
    params = RayParams(
        gcs_address=head,
        # One level down, because Ray opens its folder to all users and ours holds the token.
        temp_dir=f"{folder}/ray",
        num_cpus=cpus,
        # Naming the resource skips TPU detection, which asks a metadata server.
        resources={"TPU": 0, **(resources or {})},
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=dashboard,
        # Ray's defaults are fixed ports, which a second Ray on this machine would find taken.
        dashboard_port=None,
        dashboard_agent_listen_port=0,
        include_log_monitor=debug,  # type: ignore[arg-type]
        no_monitor=True,
        _system_config={} if head else config,
    )
    node = LoopbackNode(params, head=head is None, shutdown_at_exit=False)
    return {"address": node.gcs_address, "node_id": node.node_id}


@contextlib.contextmanager
def _private_home(folder: str) -> Iterator[None]:
    """The API server probes cloud metadata addresses unless its home holds a cluster config."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    before = dict(os.environ)
    os.environ.update(HOME=folder, PYTHONUSERBASE=site.getuserbase())
    # Its helpers run as `python -c`, which would import from the user's working directory.
    with contextlib.chdir(folder):
        yield
    os.environ.clear()
    os.environ.update(before)


def _without_dashboard_agent(node: Any) -> dict[str, str]:
    """The raylet waits for this agent's ports and dies with it, so `cat` stands in."""
    from ray import _raylet

    persist_port = _raylet.persist_port  # type: ignore[attr-defined]
    for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
        port_name = getattr(_raylet, f"{name}_PORT_NAME")
        persist_port(node.get_session_dir_path(), node.node_id, port_name, -1)
    return {"--dashboard_agent_command": '/bin/sh -c "exec cat"'}


def _override_flags(flags: dict[str, str], forks: str | None) -> None:
    from ray._private import services

    launch = services.start_ray_process

    def launch_with_flags(command: list[str], *args: Any, **options: Any) -> Any:
        names = (word.partition("=")[0] for word in command)
        command = [
            f"{name}={flags[name]}" if name in flags else word
            for name, word in zip(names, command, strict=True)
        ]
        for script in _FORKED if forks else ():
            plain = [os.path.join(services.RAY_PATH, script)]
            forked = [str(Path(__file__).with_name("forks.py")), str(forks), *plain]
            command = [word.replace(list2cmdline(plain), list2cmdline(forked)) for word in command]
        return launch(command, *args, **options)

    services.start_ray_process = launch_with_flags


def _start_forks(address: str, paths: list[str], modules: list[str]) -> None:
    """Before this process has any thread. `paths` are the driver's, as a worker's will be."""
    import aiohttp  # noqa: F401  This process, Ray's agent and the workers all import it.
    import ray
    from ray._private import arrow_serialization

    # As in the driver.
    arrow_serialization._register_custom_datasets_serializers = lambda *_, **__: None
    listener = socket.create_server(address, family=socket.AF_UNIX)
    if os.fork():
        return listener.close()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    own, sys.path = sys.path, paths + sys.path
    # What Ray gives a task of one CPU. NumPy, which Ray Serve imports, reads it only once.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    for module in modules:
        importlib.import_module(module)
    from agent_engine.actors.forks import serve

    # Or each fork's collector would write to, and so copy, all that they share.
    gc.freeze()
    gc.enable()
    sys.argv = serve(listener)
    sys.path = [os.path.dirname(sys.argv[0]), *own]
    # Ray read its variables when it was imported, and the raylet has added some.
    ray._config.initialize("")
    if (numpy_random := sys.modules.get("numpy.random")) is not None:
        numpy_random.seed()  # Unlike Python's, it would repeat in every fork.
    if sys.argv[0].endswith(_FORKED[0]):
        # The raylet marks a worker as the first to go when memory runs out, but sees the stand-in.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


def _end(folder: str) -> None:
    """Kill, because all that matters is in the store and a graceful stop takes over a second."""
    me = psutil.Process()
    for daemon in me.children():
        with contextlib.suppress(psutil.Error):
            daemon.suspend()  # Or the raylet could start a worker after the list is made.
    processes = me.children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _follow(parent: int, main_thread: int) -> None:
    # Polled, because the driver's forked children would hold a pipe open after its death.
    while os.getppid() == parent:
        time.sleep(0.1)
    signal.pthread_kill(main_thread, signal.SIGTERM)


def main(parent: int, options: dict[str, Any]) -> None:
    if sys.platform == "linux":
        # Adopt the processes whose parent dies, so that `_end` finds them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # For ops' scratch files, which then go with the node however it ends.
    os.environ["AGENT_ENGINE_SCRATCH"] = options["folder"]
    # A background job ignores SIGINT. Workers must not inherit that: Ray cancels tasks by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: _end(options["folder"]))
    paths, modules = options.pop("paths"), options.pop("modules")
    if sys.platform == "linux":
        gc.disable()
        options["forks"] = f"{options['folder']}/forks"
        _start_forks(options["forks"], paths, modules)
        gc.enable()
    threading.Thread(target=_follow, args=(parent, threading.get_ident()), daemon=True).start()
    try:
        report = start(**options)
    except Exception as error:
        report = {"error": f"{type(error).__name__}: {error}"}
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(report), flush=True)
    while True:
        time.sleep(1)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    main(int(sys.argv[1]), json.loads(sys.argv[2]))
