"""Hands a run to a server that is up on the same data directory, so that it starts at once.

A server leaves a card beside the store, where only its user can read it. The run is then followed,
and if need be interrupted, through the store, like any other process's.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from agent_engine import __version__
from agent_engine.engine.errors import EngineError, NotFoundError
from agent_engine.engine.results import RunResult
from agent_engine.serve.cli.options import tell

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine
    from agent_engine.serve.http.server import Server


class Card(msgspec.Struct):
    url: str
    token: str
    process: str
    # A hash of all that must be the same here and there: keys, addresses, overlay and code.
    settings: str
    # The server's default, if it has one of its own.
    model: str | None


@contextmanager
def advertised(engine: AgentEngine, server: Server) -> Iterator[None]:
    from agent_engine.engine.store.leases import this_process
    from agent_engine.serve.http.policy import load_server_policy

    usual = engine._policies().budget
    ceilings = load_server_policy(engine.data_dir, engine._session.sources.overlay_dir).ceilings
    limits = ceilings.limits(usual)
    # Such a server would give a run less than the command line does.
    stricter = (
        limits.max_tokens
        or limits.max_seconds
        or (limits.max_cost or 0) < usual.max_cost
        or (limits.max_calls or 0) < usual.max_calls
    )
    card = Card(server.url, server.local_token, this_process(), _settings(engine), engine.model)
    if stricter or engine.address:
        yield
        return
    with private_file(engine, "json", msgspec.json.encode(card)):
        yield


@contextmanager
def private_file(engine: AgentEngine, suffix: str, content: bytes) -> Iterator[Path]:
    file = engine.data_dir / "metastore" / f"server-{os.getpid()}.{suffix}"
    file.touch(0o600)
    try:
        file.write_bytes(content)
        yield file
    finally:
        file.unlink(missing_ok=True)


def run_on_server(
    engine: AgentEngine, goal: str, run_id: str, options: dict[str, Any]
) -> RunResult | None:
    """None if no server can do exactly this run. Nothing has then been started."""
    from agent_engine.actors.jobs import JOB_OPTIONS

    if options.keys() & JOB_OPTIONS or (card := _find(engine, options)) is None:
        return None
    from agent_engine.serve.http.client import RemoteEngine

    options = {"strategy": engine.strategy_id, "watch": False} | options
    try:
        try:
            RemoteEngine(card.url, card.token).submit(goal, run_id=run_id, **options)
        except EngineError:
            # If only the answer was lost, the same id makes `run` wait for the server's run.
            return None
        tell(f"Running on the server at {card.url}.")
        return engine.result(run_id)
    except KeyboardInterrupt:
        with suppress(NotFoundError):
            engine.interrupt(run_id)
        raise


def _find(engine: AgentEngine, options: dict[str, Any]) -> Card | None:
    from agent_engine.engine.store.leases import is_live

    for file in (engine.data_dir / "metastore").glob("server-*.json"):
        with suppress(OSError, msgspec.DecodeError):
            card = msgspec.json.decode(file.read_bytes(), type=Card)
            # A dead server's port may be anyone's by now.
            if card.process.split()[0] != socket.gethostname() or not is_live(card.process, inf):
                continue
            if card.settings == _settings(engine) and (card.model is None or "model" in options):
                return card
    return None


def _settings(engine: AgentEngine) -> str:
    session = engine._session
    same = __version__, sys.prefix, str(session.sources.overlay_dir), sorted(session.env.items())
    return sha256(repr(same).encode(errors="replace")).hexdigest()
