"""Puts a run's questions to the caller's `approve`, for a local engine and a remote one alike."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent_engine.engine.dispatch.worker import in_thread
from agent_engine.engine.errors import NotFoundError
from agent_engine.engine.results import Question

# Only True approves. It may be async.
type Approver = Callable[[Question], Any]


@dataclass
class Approvals:
    approve: Approver
    # Waits for what `approve` returned, if that is awaitable.
    finish: Callable[[Any], Any]
    # Gives the run a verdict on an op.
    give: Callable[[str, bool], Awaitable[None]]
    _asked: set[str] = field(default_factory=set)

    async def answer(self, questions: Iterable[Question]) -> None:
        """Each is asked once, though it stays listed until the run has taken its verdict."""
        for question in questions:
            if question.op_id not in self._asked:
                self._asked.add(question.op_id)
                verdict = await in_thread(partial(self._ask, question))
                # Someone else may have answered meanwhile.
                with suppress(NotFoundError):
                    await self.give(question.op_id, verdict)

    def _ask(self, question: Question) -> bool:
        return self.finish(self.approve(question)) is True
