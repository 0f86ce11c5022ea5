"""The Worker actor: thousands of model calls at once, taken and returned in batches."""

import asyncio
import gc
from contextlib import suppress

import msgspec

from agent_engine.actors import sessions
from agent_engine.actors.remote import COLLECT_AFTER, Home, settle_in
from agent_engine.engine.dispatch import worker
from agent_engine.engine.dispatch.ports import Finished, Job

_decode_jobs = msgspec.json.Decoder(list[Job]).decode
# A reply across Ray costs about 1 ms of CPU, so under load results wait a moment for company.
_LINGER_S_PER_JOB = 0.00005
_LONGEST_LINGER_S = 0.025
_OBJECTS_PER_JOB = 200


class Worker:
    def __init__(self, home: Home, label: str) -> None:
        self._label = label
        self._finished: Finished = []
        self._changed = asyncio.Event()
        self._collecting = False
        self._worker = worker.Worker(sessions.fetch, self._keep)
        settle_in(home)

    def __repr__(self) -> str:
        return f"Worker({self._label})"

    async def warm_up(self, models: list[tuple[str, str]]) -> None:
        """Import what these (session, model) pairs need before any job has to wait for it."""
        for session, label in models:
            # A job will meet the same error, and report it.
            with suppress(Exception):
                self._worker.provider(session, label)
        gc.freeze()

    async def exchange(self, jobs: bytes) -> bytes:
        """Start these jobs, and return results once there are some, unless another call will."""
        self._worker.send(_decode_jobs(jobs))
        # Calls in flight are not garbage, and scanning them takes a tenth of a busy worker's time.
        gc.set_threshold(COLLECT_AFTER + _OBJECTS_PER_JOB * len(self._worker))
        if self._collecting:
            return b""
        self._collecting = True
        try:
            while len(self._worker) and not self._finished:
                self._changed.clear()
                await self._changed.wait()
            if len(self._worker):
                await asyncio.sleep(min(len(self._worker) * _LINGER_S_PER_JOB, _LONGEST_LINGER_S))
            finished, self._finished = self._finished, []
            return msgspec.json.encode(finished)
        finally:
            self._collecting = False

    async def abort(self, jobs: bytes) -> None:
        self._worker.abort(_decode_jobs(jobs))
        self._changed.set()

    def _keep(self, finished: Finished) -> None:
        self._finished += finished
        self._changed.set()
