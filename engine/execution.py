"""Drives a run's coroutines: one event in, then everything runs until all of it is blocked."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from agent_engine.engine import journal
from agent_engine.engine.config import RunConfig
from agent_engine.engine.errors import EngineError, OpError
from agent_engine.engine.options import RunOptions
from agent_engine.engine.pending import Pending
from agent_engine.engine.results import Outcome
from agent_engine.engine.scope import Frame, Kinds, Scope
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.compiled import load_wiring

log = logging.getLogger(__name__)


class _Task[T](Pending[T]):
    __slots__ = ("coroutine", "scope")

    def __init__(self, scope: Scope, coroutine: Coroutine[Any, Any, T]) -> None:
        super().__init__(scope.path)
        self.scope = scope
        self.coroutine = coroutine


class Execution:
    def __init__(self, kinds: Kinds, emit: Callable[[str, str, Json], None]) -> None:
        self.kinds = kinds
        self.emit = emit
        self.now = 0.0
        self.calls = self.nanodollars = 0
        self.cost_by_scope: Counter[str] = Counter()
        self._ready: deque[_Task[Any]] = deque()
        self._ops: dict[str, Pending[Json]] = {}
        self._mail: defaultdict[str, deque[Json]] = defaultdict(deque)
        self._receivers: defaultdict[str, deque[Pending[Json]]] = defaultdict(deque)
        self.thread_lengths: Counter[str] = Counter()
        self._extension: Pending[None] = Pending("")
        self._root: Pending[Outcome] = Pending("")

    def configure(self, config: RunConfig) -> None:
        self.config = config
        self.options = RunOptions.parse(config.options)
        self.wiring = load_wiring(config.snapshot)

    def feed(self, at: float, kind: str, id: str, data: Json) -> None:
        self.now = at
        if kind in (journal.DONE, journal.FAILED, journal.ATTEMPT) and "spent" in data:
            self.calls += data["spent"].get("calls", 0)
            self.nanodollars += (cost := data["spent"].get("nanodollars", 0))
            self.cost_by_scope[id.rpartition(".")[0]] += cost
        if kind == journal.DONE:
            self._ops.pop(id).settle(data["value"])
        elif kind == journal.FAILED:
            error = data["error"]
            self._ops.pop(id).settle(
                None, OpError(error["kind"], error["message"], error.get("detail"))
            )
        elif kind == journal.SIGNAL:
            self._mail[data["channel"]].append(data["value"])
            self._deliver(data["channel"])
        elif kind == journal.STARTED:
            self.seed, self.input = data["seed"], data["input"]
            scope = Scope(self, "", Frame(self.wiring.root, {}, leads=True))
            self._root = self.launch(scope, scope.run(data["input"]))
            self._root.listen(self._finish)
        elif kind == journal.RESUMED:
            if self._root.done:
                self._finish(self._root)
            self._extension.settle(None)
        while self._ready:
            self._advance(self._ready.popleft())

    def close(self) -> None:
        """Let go of the coroutines without a trace in the journal."""
        self.emit = lambda kind, id, data: None
        self._root.cancel()

    def request(self, id: str, request: Json) -> Pending[Json]:
        self.emit(journal.REQUESTED, id, request)
        pending: Pending[Json] = Pending(id)
        self._ops[id] = pending
        pending.on_cancel = self._drop
        return pending

    def receive(self, id: str, channel: str) -> Pending[Json]:
        pending: Pending[Json] = Pending(id)
        pending.on_cancel = self._receivers[channel].remove
        self._receivers[channel].append(pending)
        self._deliver(channel)
        return pending

    def launch[T](self, scope: Scope, coroutine: Coroutine[Any, Any, T]) -> Pending[T]:
        task = _Task(scope, coroutine)
        task.on_cancel = _stop
        self._ready.append(task)
        return task

    def conclude(self, outcome: Outcome) -> Pending[None]:
        self.emit(journal.CONCLUDED, "", outcome)
        self._extension = Pending("")
        return self._extension

    def _advance(self, task: _Task[Any]) -> None:
        if task.done:
            return
        try:
            awaited = task.coroutine.send(None)
            while not isinstance(awaited, Pending):
                awaited = task.coroutine.throw(
                    TypeError("A strategy may await only its scope. Put other waiting in an op.")
                )
        except StopIteration as returned:
            task.scope.close()
            task.settle(returned.value)
        except Exception as error:
            task.scope.close()
            task.settle(None, error)
        else:
            awaited.listen(lambda _: self._ready.append(task))

    def _finish(self, root: Pending[Outcome]) -> None:
        try:
            self.conclude(root.result())
        except (OpError, EngineError) as error:
            self.conclude(Outcome(stop_reason="error", error=str(error)))
        except Exception as error:
            log.debug("The strategy raised", exc_info=error)
            self.conclude(Outcome(stop_reason="error", error=f"{type(error).__name__}: {error}"))

    def _drop(self, pending: Pending[Json]) -> None:
        del self._ops[pending.id]
        self.emit(journal.DROPPED, pending.id, None)

    def _deliver(self, channel: str) -> None:
        if self._mail[channel] and self._receivers[channel]:
            self._receivers[channel].popleft().settle(self._mail[channel].popleft())


def _stop(task: Any) -> None:
    # The scope closes first, or the coroutine's `finally` blocks would request ops.
    task.scope.close()
    with suppress(Exception):
        task.coroutine.close()
