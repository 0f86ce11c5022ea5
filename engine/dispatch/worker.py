"""Makes one attempt at each job, and never a second: retries are dispatch's business."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from agent_engine.engine.attempts import Attempt, Failure, Tokens
from agent_engine.engine.dispatch.ports import Deliver, Job, OpTask
from agent_engine.engine.errors import OpError
from agent_engine.engine.functions import parameters_of
from agent_engine.engine.models.calls import call_model, open_provider
from agent_engine.engine.models.endpoints import Endpoint, resolve_model
from agent_engine.engine.models.messages import LlmProvider, OnText
from agent_engine.engine.session import CUSTOM_MODEL, OpContext, Session
from agent_engine.engine.values import Json, decode, encode, loaded

log = logging.getLogger(__name__)


class Worker:
    """An executor that runs its jobs on the current event loop."""

    def __init__(self, sessions: Callable[[str], Session], deliver: Deliver) -> None:
        self._sessions = sessions
        self._deliver = deliver
        self._running: dict[int, asyncio.Task[None]] = {}
        self._by_endpoint: dict[Endpoint, Any] = {}
        self._by_label: dict[tuple[str, str], LlmProvider] = {}

    def __len__(self) -> int:
        return len(self._running)

    def send(self, jobs: list[Job]) -> None:
        start = asyncio.get_running_loop().create_task
        for job in jobs:
            self._running[job.ticket] = start(self._perform(job))

    def abort(self, jobs: list[Job]) -> None:
        for job in jobs:
            if (task := self._running.pop(job.ticket, None)) is not None:
                task.cancel()

    def provider(self, session_id: str, label: str) -> LlmProvider:
        if (known := self._by_label.get((session_id, label))) is not None:
            return known
        session = self._sessions(session_id)
        if label == CUSTOM_MODEL and session.provider is not None:
            return session.provider
        opened = self._opened(resolve_model(label, session.env))
        return self._by_label.setdefault((session_id, label), opened)

    def _opened(self, endpoint: Endpoint) -> LlmProvider:
        if endpoint not in self._by_endpoint:
            self._by_endpoint[endpoint] = open_provider(endpoint)
        provider: LlmProvider = self._by_endpoint[endpoint]
        return provider

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)
        for provider in self._by_endpoint.values():
            await provider.aclose()

    async def _perform(self, job: Job) -> None:
        try:
            if job.request is None:
                attempt = await perform_op(job, self._sessions(job.session))
            else:
                own = job.endpoint
                provider = self._opened(own) if own else self.provider(job.session, job.target)
                on_text = _listener(self._sessions(job.session), job.task) if job.task else None
                attempt = await call_model(provider, job.request, job.timeout_s, on_text)
        except Exception as error:
            attempt = Attempt(failure=_failure(job, error), tokens=Tokens())
        except asyncio.CancelledError as error:
            # If nobody aborted this job, the user's code raised it and an answer is still due.
            attempt = Attempt(failure=_failure(job, error))
        if self._running.pop(job.ticket, None) is not None:
            self._deliver([(job.ticket, attempt)])


async def perform_op(job: Job, session: Session, *, own_process: bool = False) -> Attempt:
    """Run a Python implementation. In a process of its own, a blocking one needs no thread."""
    task, registered = job.task, session.implementations[job.target].function
    assert task is not None and registered is not None
    function = loaded(registered)
    context = OpContext(task.run_id, task.op_id, task.config, task.attachments or {})
    call = partial(function, task.input, *([context] if _takes_context(function) else []))
    try:
        async with asyncio.timeout(job.timeout_s):
            direct = own_process or inspect.iscoroutinefunction(function)
            value = call() if direct else await in_thread(call)
            if inspect.isawaitable(value):
                value = await value
        if hasattr(value, "model_dump"):
            value = value.model_dump(mode="json")
        return Attempt(decode(encode(value)))
    except TimeoutError:
        late = f'"{job.target}" timed out (its limit is {job.timeout_s:g} s).'
        return Attempt(failure=Failure("timeout", late))
    except (Exception, SystemExit) as error:
        return Attempt(failure=_failure(job, error))


def _listener(session: Session, task: OpTask) -> OnText | None:
    if (listener := session.listeners.get(task.run_id)) is None:
        return None
    offset = 0

    def hear(text: str) -> None:
        nonlocal offset
        try:
            listener(task.op_id, offset, text)
        except Exception as error:
            # The reply is paid for, whatever becomes of the listener.
            log.warning("The listener to run %s raised %r", task.run_id, error)
        offset += len(text)

    return hear


def _takes_context(function: Callable[..., Any]) -> bool:
    """A second parameter gets it, unless that has a default and so may mean something else."""
    try:
        _, second, *_ = parameters_of(function)
    except ValueError:  # It has one parameter, or is a built-in that does not say.
        return False
    positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return positional and (second.default is second.empty or second.name in ("ctx", "context"))


async def in_thread(call: Callable[[], Json]) -> Json:
    # Not a pool's thread: one that hangs would hold its slot, and then the process's exit.
    outcome: Future[Json] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except (SystemExit, StopIteration) as error:
            outcome.set_exception(RuntimeError(repr(error)))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _failure(job: Job, error: BaseException) -> Failure:
    log.debug("%s raised", job.target, exc_info=error)
    if isinstance(error, OpError) and error.kind == "no_caller":
        return Failure("no_caller", error.message)
    name = error.kind if isinstance(error, OpError) else type(error).__name__
    message = f'"{job.target}" raised {name}: {error}'
    return Failure("error", message.encode(errors="replace").decode(), detail=name)
