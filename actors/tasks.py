"""Runs an op as a plain Ray task: a process of its own, with the CPUs or GPUs that it asks for."""

import asyncio
import pickle
import signal
import weakref
from typing import Any
from uuid import UUID, uuid4

import ray
from msgspec.structs import replace
from ray.exceptions import RayError

from agent_engine.actors import sessions
from agent_engine.engine.attempts import Attempt, Failure
from agent_engine.engine.dispatch.ports import Deliver, Job
from agent_engine.engine.dispatch.worker import perform_op
from agent_engine.engine.values import Attachments

# In a task's process: the attachments that it was last given.
_fetched: dict[UUID, Attachments] = {}


class Tasks:
    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._running: dict[int, tuple[Any, asyncio.Task[None]]] = {}
        self._shared: dict[int, Any] = {}
        # Ray would otherwise repeat a crashed op three times, behind the journal's back.
        self._remote = ray.remote(max_retries=0)(_perform)

    def send(self, jobs: list[Job]) -> None:
        for job in jobs:
            resources = dict(job.task.resources if job.task else {})
            cpus = resources.pop("CPU", 1)
            # NumPy reads this once, so a process that has imported it will not do.
            threads = {"env_vars": {"OMP_NUM_THREADS": str(int(cpus))}} if cpus >= 2 else None
            reply = self._remote.options(
                name=job.target,
                num_cpus=cpus,
                runtime_env=threads,
                num_gpus=resources.pop("GPU", 0),
                memory=resources.pop("memory", None),
                resources=resources,
            ).remote(*self._arguments(job))
            self._running[job.ticket] = reply, asyncio.create_task(self._collect(job, reply))

    def abort(self, jobs: list[Job]) -> None:
        for job in jobs:
            if (running := self._running.pop(job.ticket, None)) is not None:
                ray.cancel(running[0])

    def _arguments(self, job: Job) -> tuple[Job, Any]:
        """A run's attachments go to the object store once, and so to each node once."""
        if job.task is None or not (texts := job.task.attachments):
            return job, None
        if id(texts) not in self._shared:
            # Ray maps a buffer without copying it, so a process that has them pays nothing.
            self._shared[id(texts)] = ray.put((uuid4(), pickle.PickleBuffer(pickle.dumps(texts))))
            weakref.finalize(texts, self._shared.pop, id(texts))
        return replace(job, task=replace(job.task, attachments=None)), self._shared[id(texts)]

    async def _collect(self, job: Job, reply: Any) -> None:
        try:
            attempt = await reply
        except RayError as error:
            attempt = Attempt(failure=Failure("lost", f"The task died: {type(error).__name__}."))
        if self._running.pop(job.ticket, None) is not None:
            self._deliver([(job.ticket, attempt)])


def _perform(job: Job, attachments: tuple[UUID, memoryview] | None) -> Attempt:
    if job.task is not None and attachments:
        if (key := attachments[0]) not in _fetched:
            _fetched.clear()
            _fetched[key] = pickle.loads(attachments[1])
        job.task.attachments = _fetched[key]

    def time_out(*_: object) -> None:
        raise TimeoutError

    # A signal stops even code that never yields to the event loop.
    signal.signal(signal.SIGALRM, time_out)
    loop = asyncio.new_event_loop()
    work = loop.create_task(perform_op(job, sessions.fetch(job.session), own_process=True))
    signal.setitimer(signal.ITIMER_REAL, job.timeout_s + 0.05)
    try:
        return loop.run_until_complete(work)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        # After a cancellation, an async op still has its `finally` blocks to run.
        if work.cancel():
            loop.run_until_complete(asyncio.wait([work]))
        loop.close()
