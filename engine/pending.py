"""What a strategy awaits. These stand in for asyncio's futures, so that order is the journal's."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Self

from agent_engine.engine.errors import OpError


class Pending[T]:
    """The result of an op, a child scope or a signal. Awaiting it gives the value or raises."""

    __slots__ = ("_listeners", "_value", "done", "error", "id", "on_cancel")

    def __init__(self, id: str) -> None:
        self.id = id
        self.done = False
        self.error: Exception | None = None
        self.on_cancel: Callable[[Pending[T]], object] | None = None
        self._listeners: list[Callable[[Pending[T]], object]] = []

    def __await__(self) -> Generator[Self, None, T]:
        if not self.done:
            yield self
        return self.result()

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self._value

    def cancel(self) -> None:
        """Give up on it. Whoever awaits it gets an OpError of the kind "cancelled"."""
        if not self.done and self.on_cancel is not None:
            self.on_cancel(self)
        self.settle(None, OpError("cancelled", f"{self.id} was cancelled."))

    def listen(self, listener: Callable[[Pending[T]], object]) -> None:
        if self.done:
            listener(self)
        else:
            self._listeners.append(listener)

    def settle(self, value: Any, error: Exception | None = None) -> None:
        if self.done:
            return
        self._value: T = value
        self.done, self.error, self.on_cancel = True, error, None
        for listener in self._listeners:
            listener(self)
        self._listeners.clear()


class Race[T]:
    """Hands out its entrants in the order in which they finish, at a constant cost for each."""

    def __init__(self, entrants: Iterable[Pending[T]] = ()) -> None:
        self._left = 0
        self._finished: deque[Pending[T]] = deque()
        self._arrival: Pending[None] = Pending("")
        for entrant in entrants:
            self.add(entrant)

    def __len__(self) -> int:
        """How many entrants `next` has yet to return."""
        return self._left

    def add(self, entrant: Pending[T]) -> None:
        self._left += 1
        entrant.listen(self._arrive)

    async def next(self) -> Pending[T]:
        if not self._left:
            raise IndexError("This race has no entrant left to wait for.")
        self._left -= 1
        while not self._finished:
            if self._arrival.done:
                self._arrival = Pending("")
            await self._arrival
        return self._finished.popleft()

    def _arrive(self, entrant: Pending[T]) -> None:
        self._finished.append(entrant)
        self._arrival.settle(None)
