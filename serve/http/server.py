"""Starts Ray Serve for an engine in this process, beside its data directory."""

import asyncio
import ipaddress
import logging
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from agent_engine.actors.client import AgentEngine
from agent_engine.engine.dispatch.worker import in_thread
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.settings import TOKEN_VARIABLE, environment, in_memory
from agent_engine.serve.http.policy import (
    OPERATOR,
    Caller,
    configured_callers,
    load_server_policy,
    token_hash,
)

LOOPBACK = "127.0.0.1"
_SHORTEST_PUBLIC_TOKEN = 16
_START_S = 180


@dataclass(frozen=True)
class Server:
    url: str
    # An operator's token made for this start, so that the one which the operator chose is never
    # printed or written down.
    token: str = field(repr=False)
    # For this machine's command line.
    local_token: str = field(repr=False)

    @property
    def panel_url(self) -> str:
        return f"{self.url}/#token={quote(self.token)}"


@contextmanager
def start_server(engine: AgentEngine, port: int, host: str = LOOPBACK) -> Iterator[Server]:
    if in_memory(engine.data_dir) or engine._runtime == "inline":
        raise UsageError('The server runs on Ray Serve. It needs runtime="ray" and a data_dir.')
    engine._preload = ["agent_engine.serve.http.deployment", "agent_engine.serve.http.app"]
    env = environment()
    policy = load_server_policy(engine.data_dir, engine._session.sources.overlay_dir)
    callers = configured_callers(policy, env)
    with ExitStack() as claim, ExitStack() as reservation:
        try:
            # A server that was killed leaves its proxy on the cluster, and that is used again.
            if engine.address is None or _proxy_of(engine) != (host, port):
                host, port = reservation.enter_context(_reserved(host, port))
            # Two proxies would share a port in silence. Two UDP sockets cannot.
            claim.enter_context(socket.socket(_family(host), socket.SOCK_DGRAM)).bind((host, port))
        except (OSError, OverflowError, TypeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            raise UsageError(
                f"{host}:{port} cannot be used ({cause.partition(' (')[0]}). Choose another --port "
                "or --host."
            ) from None
        address, chosen = ipaddress.ip_address(host), env.get(TOKEN_VARIABLE)
        if chosen and len(chosen) < _SHORTEST_PUBLIC_TOKEN and not address.is_loopback:
            raise UsageError(
                f"Other machines can reach {host}, so {TOKEN_VARIABLE} needs at least "
                f"{_SHORTEST_PUBLIC_TOKEN} characters."
            )
        reached = host
        if address.is_unspecified:
            reached = LOOPBACK if address.version == 4 else "::1"
        url = f"http://[{reached}]:{port}" if ":" in reached else f"http://{reached}:{port}"
        server = Server(url, secrets.token_urlsafe(24), secrets.token_urlsafe(24))
        callers[token_hash(server.token)] = Caller(OPERATOR)
        callers[token_hash(server.local_token)] = Caller(None)
        with _deployed(engine, callers, host, port):
            reservation.close()
            yield server


def start_ui(engine: AgentEngine, port: int, host: str) -> str:
    """Serve until the engine stops. Returns the panel's address, signed in."""
    with ExitStack() as stack:
        server = stack.enter_context(start_server(engine, port, host))
        engine._undo.push_async_callback(asyncio.to_thread, stack.pop_all().close)
    return server.panel_url


@contextmanager
def _deployed(
    engine: AgentEngine, callers: dict[str, Caller], host: str, port: int
) -> Iterator[None]:
    handoff, connection = engine.handoff(), engine.connection
    assert connection is not None
    dashboard_url = connection.dashboard_url

    import ray
    from ray import serve
    from ray.serve.context import _set_global_client

    from agent_engine.serve.http import deployment

    def build() -> Any:
        from agent_engine.serve.http.app import build_app
        from agent_engine.serve.http.confined import ServedEngine

        served = ServedEngine.attach(handoff)
        served.start()
        return build_app(served, callers, dashboard_url)

    if not engine.debug:
        # Serve resets this logger's level, but not its filters.
        logging.getLogger("ray.serve").addFilter(_is_fatal)
    quiet = deployment.logging_config(engine.debug)
    name = f"agent-engine-{sha256(bytes(engine.data_dir)).hexdigest()[:8]}"
    here = {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}

    def deploy() -> None:
        serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
        if (proxy := _proxy_of(engine)) and proxy != (host, port):
            raise UsageError(
                f"Ray Serve is already at {proxy[0]}:{proxy[1]} on this cluster. Give that --host "
                "and --port, or stop it with `serve shutdown`."
            )
        serve.run(deployment.bind(build, here, engine.debug), name=name, logging_config=quiet)

    try:
        _in_time(engine, deploy)
    except EngineError:
        raise
    except Exception as error:
        cause = str(error).strip().splitlines()[-1:]
        raise EngineError(f"Ray Serve did not start: {''.join(cause):.300}") from error
    try:
        yield
    finally:
        # A private Ray is killed whole, which is quicker.
        if connection.private:
            _set_global_client(None)  # type: ignore[no-untyped-call]
        elif serve.status().applications.keys() - {name}:
            serve.delete(name)
        else:
            serve.shutdown()  # type: ignore[no-untyped-call]


def _in_time(engine: AgentEngine, deploy: Callable[[], None]) -> None:
    """Ray Serve would wait for ever on a Ray that has died, or on an actor that never starts."""

    async def race() -> None:
        both = asyncio.create_task(in_thread(deploy)), asyncio.create_task(engine._keep_alive())
        done, left = await asyncio.wait(both, timeout=_START_S, return_when=asyncio.FIRST_COMPLETED)
        for task in left:
            task.cancel()
        if not done:
            raise EngineError(f"Ray Serve did not start within {_START_S} s. Try --debug.")
        done.pop().result()

    outcome, _ = engine._bridge.start(race())
    try:
        outcome.result()
    finally:
        # After Ctrl-C too: Ray must not be shut down under a thread that is using it.
        outcome.exception()


def _proxy_of(engine: AgentEngine) -> tuple[str, int] | None:
    """Where Ray Serve listens on the engine's cluster, if it is running there."""
    engine.start()
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client(raise_if_no_controller_running=False)
    return client and (client.http_config.host, client.http_config.port)


def _is_fatal(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.CRITICAL


@contextmanager
def _reserved(host: str, port: int) -> Iterator[tuple[str, int]]:
    """Keeps a port for Serve's proxy, which binds it only many seconds later."""
    with socket.create_server((host, port), family=_family(host)) as probe:
        address = probe.getsockname()
    with socket.socket(_family(host)) as held:
        # Bound but not listening: the proxy may share it, but the system gives it to nobody.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        held.bind(address)
        yield address[0], address[1]


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
