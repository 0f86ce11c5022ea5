"""The op that scores a candidate: it starts a warden and waits for its verdict."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import threading
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from tempfile import TemporaryFile
from weakref import WeakKeyDictionary, finalize

from agent_engine.engine.errors import OpError
from agent_engine.engine.scoring.recipe import FILE, KEPT_ENV, RECIPE, Index
from agent_engine.engine.session import OpContext
from agent_engine.engine.values import Json, decode

_CLEAN_UP_S = 10
# Ray gives each task a CPU. Inline, more scorers than CPUs would time each other out.
_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
_packs: dict[int, tuple[int, Index]] = {}
_packing = threading.Lock()


def kept_environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k in KEPT_ENV or k.startswith("LC_")}


async def score(input: Json, context: OpContext) -> Json:
    if RECIPE not in context.attachments:
        raise OpError("no_scorer", "This run was started without a scorer.")
    slots = asyncio.Semaphore(os.process_cpu_count() or 1)
    async with _slots.setdefault(asyncio.get_running_loop(), slots):
        pack, index = await asyncio.to_thread(_packed, context.attachments)
        order = input["stage"], input["changes"], context.attachments[RECIPE], pack, index
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            complaint = await asyncio.to_thread(_start_warden, theirs, pack)
            writer.write(pickle.dumps(order))
            reply = await reader.read()
        except asyncio.CancelledError:
            # Its end of the socket closes once it has killed the scorer.
            with suppress(OSError, TimeoutError):
                ours.shutdown(socket.SHUT_WR)
                await asyncio.wait_for(reader.read(), _CLEAN_UP_S)
            raise
        finally:
            writer.transport.abort()
    if not reply:
        raise OpError("no_verdict", f"The process that watches the scorer died. {complaint}")
    return decode(reply)


def _packed(attachments: Mapping[str, str]) -> tuple[int, Index]:
    """The snapshot, decoded once for all candidates into a file that has no name to clean up."""
    key = id(attachments)
    with _packing:
        if key not in _packs:
            binary, index = set(decode(attachments[RECIPE])["binary"]), {}
            with TemporaryFile(dir=_scratch() or None) as pack:
                for name, text in attachments.items():
                    if (path := name.removeprefix(FILE)) != name:
                        data = b64decode(text) if path in binary else text.encode()
                        index[path] = pack.tell(), pack.write(data)
                descriptor = os.dup(pack.fileno())
            _packs[key] = descriptor, index
            finalize(attachments, lambda: os.close(_packs.pop(key)[0]))
        return _packs[key]


def _start_warden(line: socket.socket, pack: int) -> str:
    with line:
        started = subprocess.run(
            [sys.executable, "-P", "-m", "agent_engine.engine.scoring.warden"],
            stdin=line.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[pack],
            env=kept_environment() | {"TMPDIR": _scratch()},
            cwd="/",
            start_new_session=True,
        )
    return started.stderr.decode(errors="replace")[-300:]


def _scratch() -> str:
    return os.environ.get("AGENT_ENGINE_SCRATCH") or os.environ.get("TMPDIR", "")
