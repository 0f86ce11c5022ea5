import gc
import io
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_engine import AgentEngine
from agent_engine.actors import plugins
from agent_engine.engine.models.endpoints import ENV_NAMES
from agent_engine.serve.cli import main
from agent_engine.serve.cli.options import Common
from agent_engine.testing import ModelServer, ScriptedModel

INLINE = {"runtime": "inline"}
# Besides those that start Ray.
_SLOW = {"test_docs", "test_evaluation", "test_openapi", "test_workspaces", "test_artifacts"}

# Started in the background, pytest ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Ray and the SDKs are a million objects, which each full collection would scan.
gc.set_threshold(50_000, 20, 20)


def pytest_configure():
    """Each test lays out a data directory, which is quicker in memory."""
    with suppress(OSError):
        memory = os.statvfs("/dev/shm")
        if memory.f_bavail * memory.f_frsize > 2**31 and not memory.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")


def pytest_collection_finish():
    gc.freeze()


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker is left with a long one at the end."""
    slow = {
        item.path for item in items if item.get_closest_marker("ray") or item.path.stem in _SLOW
    }
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(autouse=True, scope="session")
def _entry_points_read_once():
    """Each engine would read those of some 200 packages. A test that adds one changes sys.path."""
    read, real = cache(lambda group, _: real(group=group)), plugins.entry_points
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "entry_points", lambda group: read(group, tuple(sys.path)))
        yield


@pytest.fixture(autouse=True)
def _away_from_the_developers_settings(tmp_path, monkeypatch):
    """No test may find a real key, a `.env` or a data directory."""
    for name in [*ENV_NAMES, *(name for name in os.environ if name.startswith("AGENT_"))]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user-config"))
    # The embedded model's threads wait for each other, which is slow on cores that tests share.
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    yield
    # A command that ran in this process has set it.
    logging.getLogger("agent_engine").setLevel(logging.NOTSET)


@pytest.fixture
def make_engine():
    """Engines that are stopped when the test ends: inline, and scripted unless given a `model`."""
    with ExitStack() as stack:

        def make(script=None, **settings):
            if "model" not in settings and "llm_provider" not in settings:
                settings["llm_provider"] = ScriptedModel(script)
            engine = AgentEngine(**INLINE | settings)
            stack.callback(engine.stop)
            return engine

        yield make


@pytest.fixture
def serve_model(monkeypatch):
    """Starts a ModelServer and points the environment at it."""
    with ExitStack() as stack:

        def serve(*args, **settings):
            server = stack.enter_context(ModelServer(*args, **settings))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield serve


@pytest.fixture
def receiver():
    """Records requests, and gives each the next (status, body) of `answers`. The last repeats."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.path, dict(self.headers), body))
            status, text = server.answers.pop(0) if server.answers[1:] else server.answers[0]
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_CONNECT = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], [(200, "{}")]
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def command():
    """Runs `agent-engine` to its end; `command.start` leaves it running until the test ends."""
    with ExitStack() as stack:

        def start(*arguments, **settings):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "agent_engine", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                **settings,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def run(*arguments, input="", **settings):
            process = start(*arguments, **settings)
            out, err = process.communicate(input, timeout=200)
            return subprocess.CompletedProcess(arguments, process.returncode, out, err)

        run.start = start
        yield run


@pytest.fixture
def cli(capsys, monkeypatch):
    """Like `command`, but in this process and without Ray."""
    engine, on_sigterm = Common.engine, signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(Common, "engine", lambda self, **s: engine(self, **s | INLINE))

    def run(*arguments, input=""):
        monkeypatch.setattr(sys, "argv", ["agent-engine", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input.encode())))
        sys.stderr.reconfigure(errors="backslashreplace")
        with pytest.raises(SystemExit) as ended:
            sys.exit(main() or 0)
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    yield run
    signal.signal(signal.SIGTERM, on_sigterm)


@pytest.fixture
def eventually():
    """Waits until a function returns something true, and returns that."""

    def wait(check, seconds=90, every=0.02):
        deadline = time.monotonic() + seconds
        while not (found := check()):
            assert time.monotonic() < deadline, "It never came true."
            time.sleep(every)
        return found

    return wait
