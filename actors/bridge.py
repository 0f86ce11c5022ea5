"""An engine's logic is written once, as coroutines on a loop of its own.

`blocking` and `awaitable` give each its two public forms, so both work where the caller has a
loop running already, as a notebook does. A subclass may override the coroutine alone.
"""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Concatenate, Protocol

import uvloop

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


class Bridge:
    """The loop's thread lasts while any task is on it, so an idle engine holds none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._holds = 0

    def hold(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = uvloop.new_event_loop()
                threading.Thread(
                    target=_spin, args=[self._loop], name="agent-engine", daemon=True
                ).start()
            self._holds += 1
            return self._loop

    def release(self) -> None:
        with self._lock:
            self._holds -= 1
            if not self._holds and self._loop is not None:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._loop = None

    def start[R](self, work: Coroutine[Any, Any, R]) -> tuple[Future[R], Callable[[], object]]:
        """The outcome, and a way to cancel. The outcome is set only once the work has unwound."""
        loop, outcome = self.hold(), Future[R]()
        outcome.set_running_or_notify_cancel()
        tasks: list[asyncio.Task[R]] = []

        def finish(task: asyncio.Task[R]) -> None:
            self.release()
            error = InterruptedError() if task.cancelled() else task.exception()
            outcome.set_exception(error) if error else outcome.set_result(task.result())

        def begin() -> None:
            tasks.append(loop.create_task(work))
            tasks[0].add_done_callback(finish)

        def cancel() -> None:
            with suppress(RuntimeError):  # It has finished, and the loop is closed.
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())

        loop.call_soon_threadsafe(begin)
        return outcome, cancel

    @property
    def callers_loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop of whoever awaits the present operation, if anyone does."""
        return _callers_loop.get()

    def finisher(self) -> Callable[[Any], Any]:
        """For a thread that must wait for what a callback returned, if that is awaitable.

        It runs on the loop of whoever awaits the present operation, or else on this one.
        """
        loop = _callers_loop.get()

        async def wait(value: Any) -> Any:
            return await value

        def finish(value: Any) -> Any:
            if not inspect.isawaitable(value):
                return value
            if loop is None:
                return self.start(wait(value))[0].result()
            return asyncio.run_coroutine_threadsafe(wait(value), loop).result()

        return finish

    def is_current(self) -> bool:
        return self._loop is not None and asyncio._get_running_loop() is self._loop


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


class Bridged(Protocol):
    _bridge: Bridge


def blocking[S: Bridged, **P, R](
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[S, P], R]:
    @functools.wraps(method)
    def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._bridge.is_current():
            raise RuntimeError("An async callback must await the engine's async methods.")
        work: Coroutine[Any, Any, R] = getattr(self, method.__name__)(*args, **kwargs)
        outcome, cancel = self._bridge.start(work)
        try:
            return outcome.result()
        except KeyboardInterrupt:
            cancel()
            outcome.exception()
            raise

    return call


def awaitable[S: Bridged, **P, R](
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        token = _callers_loop.set(asyncio.get_running_loop())
        try:
            outcome, cancel = self._bridge.start(getattr(self, method.__name__)(*args, **kwargs))
        finally:
            _callers_loop.reset(token)
        waiting: asyncio.Future[R] = asyncio.wrap_future(outcome)
        try:
            return await asyncio.shield(waiting)
        except asyncio.CancelledError:
            cancel()
            with suppress(Exception):
                await waiting
            raise

    return call
