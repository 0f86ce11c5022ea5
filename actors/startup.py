"""Start a private Ray or join a cluster, quietly. All of Ray's environment switches are here.

A private Ray is a one-node cluster run by node.py, which this process joins like any other.
Importing this module does not import Ray.
"""

import atexit
import contextlib
import json
import logging
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_engine.actors import joining
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.models.open_files import raise_open_file_limit

# A socket's path holds 103 bytes on macOS, and up to 80 of them come after this root.
_LONGEST_TEMP_ROOT = 20

_PRELOADED = (
    *("agent_engine.actors.scheduler", "agent_engine.strategies.beam.strategy"),
    # Ray's serialiser imports these in every process.
    *("pydantic.v1", "starlette.datastructures"),
)

# None unsets a variable.
_QUIET: dict[str, str | None] = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # On Linux too: listen on loopback, and do not ask the network for this machine's address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# What a shell may hold for the sake of some other cluster.
_OTHER_CLUSTER: dict[str, str | None] = dict.fromkeys(
    [
        "RAY_ADDRESS",
        "RAY_API_SERVER_ADDRESS",
        "RAY_AUTH_TOKEN",
        "RAY_GCS_SERVER_PORT",
        "RAY_JOB_CONFIG_JSON_ENV_VAR",
        "RAY_OVERRIDE_DASHBOARD_URL",
        "RAY_REDIS_ADDRESS",
        "RAY_RUNTIME_ENV_HOOK",
    ]
)


class LocalNode:
    """A loopback Ray node that lasts until `stop`, or until this process dies.

    It starts in the background. With `head`, it joins that node's cluster.
    """

    def __init__(
        self,
        head: LocalNode | None = None,
        hide_env: Iterable[str] = (),
        preload: Iterable[str] = (),
        **options: Any,
    ) -> None:
        root = tempfile.gettempdir()
        short_root = root if len(os.fsencode(root)) <= _LONGEST_TEMP_ROOT else "/tmp"
        self.folder = Path(tempfile.mkdtemp(prefix="ae-", dir=short_root))
        # In a file, not a variable, so that the commands that workers run do not inherit it.
        self.token_file: Path = head.token_file if head else self.folder / "token"
        if head is None:
            self.token_file.write_text(secrets.token_hex(32))
        auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(self.token_file)}
        self.switches = _QUIET | _OTHER_CLUSTER | auth
        env = {**os.environ, **dict.fromkeys(hide_env), **self.switches}
        options |= {"folder": str(self.folder), "head": head.ready()["address"] if head else None}
        options |= {
            "paths": [os.path.abspath(path) for path in sys.path],
            "modules": [*_PRELOADED, *preload],
        }
        program = Path(__file__).with_name("node.py")
        self._report: dict[str, str] = {}
        with (self.folder / "node.log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", program, str(os.getpid()), json.dumps(options)],
                env={name: value for name, value in env.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    def ready(self) -> dict[str, str]:
        """Wait until the node is up. Gives the cluster's `address` and this `node_id`."""
        if not self._report:
            assert self._process.stdout
            # The user's sitecustomize may print too.
            lines = (line for line in self._process.stdout if line.startswith(b'{"'))
            self._report = json.loads(next(lines, b'{"error": "its process ended"}'))
        if "error" in self._report:
            cause = " ".join(self._report["error"].split())[:300]
            raise EngineError(f"Ray did not start: {cause}")
        return self._report

    def stop(self) -> None:
        """Kill the node's processes, with no warning to them, and remove its files."""
        with self._process:
            self._process.terminate()
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass
class _Session:
    """This process's one link to Ray, shared by all its connections."""

    address: str | None
    owned: bool = False  # False if the user initialised Ray.
    private: bool = False
    dashboard_url: str | None = None
    sign_in: str | None = None
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    users: set[Connection] = field(default_factory=set)
    pid: int = field(default_factory=os.getpid)


_lock = threading.RLock()
_session: _Session | None = None


class Connection:
    """One engine's hold on Ray. Closing the last one undoes whatever the first one started."""

    def __init__(self, session: _Session) -> None:
        self.private = session.private
        self.dashboard_url = session.dashboard_url
        self.sign_in = session.sign_in
        self._session = session
        session.users.add(self)
        atexit.register(self.close)

    def close(self) -> None:
        global _session
        if self._session.pid != os.getpid():
            return  # A forked child does not own its parent's Ray.
        with _lock:
            atexit.unregister(self.close)
            self._session.users.discard(self)
            if not self._session.users and self._session is _session:
                _session = None
                self._session.undo.close()


def connect(
    address: str | None,
    dashboard: bool,
    debug: bool = False,
    hide_env: Iterable[str] = (),
    modules: Iterable[ModuleType] = (),
    preload: Iterable[str] = (),
) -> Connection:
    """Start a private Ray, or join the cluster at `address` (`auto` or HOST:PORT).

    `hide_env` names variables that a private Ray must not inherit. Workers can import `modules`.
    A private Ray imports those named in `preload` once for all of its workers.
    While one connection is open, or if the user has initialised Ray, that Ray is used as it is.
    """
    global _session
    if address is not None:
        joining.check_form(address)
    with _lock:
        if _session is None:
            session = _Session(address)
            with contextlib.ExitStack() as on_error:
                on_error.callback(session.undo.close)
                _open(session, dashboard, debug, hide_env, list(modules), preload)
                on_error.pop_all()
            _session = session
        elif address != _session.address and _session.owned:
            current = f"the cluster at {_session.address}" if _session.address else "a private Ray"
            raise UsageError(
                f"This process already uses {current}, and Ray allows one at a time. "
                "Stop the other engine, or give both the same address."
            )
        return Connection(_session)


def _open(
    session: _Session,
    dashboard: bool,
    debug: bool,
    hide_env: Iterable[str],
    modules: list[ModuleType],
    preload: Iterable[str],
) -> None:
    # Workers inherit the limit.
    raise_open_file_limit()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return
    session.owned = True
    node = None
    if session.address is None:
        # Before Ray is imported here, so that the two overlap.
        node = LocalNode(hide_env=hide_env, preload=preload, dashboard=dashboard, debug=debug)
        session.undo.callback(node.stop)
    # In a thread, Ray sets no signal handler and Ctrl-C cannot leave it half imported or half
    # connected: leaving the block waits for the thread, and then the session is undone.
    with ThreadPoolExecutor(1) as thread:
        url = thread.submit(_attach, session, node, debug, modules).result()
    session.private = node is not None
    if dashboard and url:
        session.dashboard_url = f"http://{url}"
        command = f"cat {node.token_file}" if node else "ray get-auth-token"
        session.sign_in = f"To sign in, paste the token that this prints: {command}"


def _attach(
    session: _Session, node: LocalNode | None, debug: bool, modules: list[ModuleType]
) -> str | None:
    excepthook = sys.excepthook
    import ray

    sys.excepthook = excepthook
    switches = (node.switches if node else _QUIET) | {
        # Under `ray job submit`, ours replaces the job's py_modules, so it includes them.
        "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
        "PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT"),  # Ray sets it.
    }
    _quieten(session.undo, debug)
    with environment(switches):
        _reload_auth()
        address = node.ready()["address"] if node else joining.find(session.address or "auto")
        session.undo.callback(ray.shutdown)
        try:
            context = ray.init(
                address,
                logging_level=logging.INFO if debug else logging.CRITICAL,
                log_to_driver=debug,
                **joining.code_options(modules, ship=node is None),
            )
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise EngineError(f"Cannot join Ray at {address}: {cause}") from error
    url: str | None = context.dashboard_url
    return url


def _quieten(undo: contextlib.ExitStack, debug: bool) -> None:
    """Set what Ray has no switch for, or read at an import that may have been the user's."""
    from ray._private import arrow_serialization, auto_init_hook, ray_constants, worker

    def replace(owner: object, name: str, value: object) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    show: Callable[..., None] = worker.print_to_stdstream

    def to_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
        if debug:
            show(data | {"is_err": True}, ignore_prefix)

    # Ray prints news of dead workers to stdout, which is for the answer.
    replace(worker, "print_to_stdstream", to_stderr)
    replace(ray_constants, "ENABLE_RAY_CLUSTER", False)
    replace(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    # Ray's crash handler would also take over SIGTERM, out of Python's sight.
    replace(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True)
    # They are for Ray Data, and import Arrow and NumPy.
    replace(arrow_serialization, "_register_custom_datasets_serializers", lambda _: None)
    logger = logging.getLogger("ray")
    undo.callback(logger.setLevel, logger.level)
    undo.callback(_reload_auth)
    # Never undone: a call that comes after `close` must fail, not start a Ray with its defaults.
    auto_init_hook.enable_auto_connect = False


def _reload_auth() -> None:
    """Ray caches the mode and the token; make it read the environment as it is now."""
    import ray

    ray._config.initialize("")
    loader = ray._raylet.AuthenticationTokenLoader.instance()  # type: ignore[attr-defined]
    loader.reset_cache()
    with contextlib.suppress(ray.exceptions.AuthenticationError):
        loader.has_token()


@contextlib.contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Change this process's variables for the length of the block."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)
