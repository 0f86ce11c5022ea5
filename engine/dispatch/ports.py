"""The seams between the scheduler and wherever its parts run: in this process, or on Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Protocol, overload

from msgspec import Struct

from agent_engine.engine.attempts import Attempt
from agent_engine.engine.models.endpoints import Endpoint
from agent_engine.engine.models.messages import ModelRequest
from agent_engine.engine.session import Placement
from agent_engine.engine.values import Json


class OpTask(Struct, array_like=True):
    input: Json
    run_id: str
    op_id: str
    config: dict[str, Json]
    resources: dict[str, float]
    attachments: dict[str, str] | None = None


class Job(Struct, array_like=True):
    """One attempt at an op: a request to the model `target`, or a task for that implementation."""

    ticket: int
    session: str
    placement: Placement
    target: str
    timeout_s: float
    request: ModelRequest | None = None
    task: OpTask | None = None
    # In place of the one that the session's environment gives for `target`.
    endpoint: Endpoint | None = None


type Finished = list[tuple[int, Attempt]]
type Deliver = Callable[[Finished], None]


class Executor(Protocol):
    """Runs jobs and delivers exactly one attempt for each ticket that is not aborted."""

    def send(self, jobs: list[Job]) -> None: ...

    def abort(self, jobs: list[Job]) -> None: ...


class Service[T](ABC):
    """An object that may live in an actor. A call may run twice if that actor restarts."""

    @overload
    async def call[**P, R](
        self,
        method: Callable[Concatenate[T, P], Coroutine[Any, Any, R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...

    @overload
    async def call[**P, R](
        self, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    async def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await self.invoke(method.__name__, args, kwargs)

    @abstractmethod
    async def invoke(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Local[T](Service[T]):
    def __init__(self, target: T) -> None:
        self.target = target

    async def invoke(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = getattr(self.target, name)(*args, **kwargs)
        return await result if isinstance(result, Coroutine) else result
