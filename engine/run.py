"""One run's state, as a fold of its journal.

Live, `record` appends an event, feeds it to the strategy and appends what the strategy does.
`restore` feeds stored events through the same code and checks that the strategy does the same
again. Nothing here waits, sends or writes.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import islice

import msgspec

from agent_engine.engine import journal
from agent_engine.engine.attempts import Failure
from agent_engine.engine.budget import NANODOLLARS, Ledger, Spend
from agent_engine.engine.config import RunConfig
from agent_engine.engine.errors import DivergenceError
from agent_engine.engine.execution import Execution
from agent_engine.engine.journal import Row, Texts
from agent_engine.engine.models.messages import Message
from agent_engine.engine.results import Outcome, Question, RunResult, Status, Usage
from agent_engine.engine.scope import Kinds
from agent_engine.engine.values import Attachments, Json, decode
from agent_engine.engine.wiring.compiled import load_wiring

_NO_SETTINGS: dict[str, Json] = {}
_MOST_QUESTIONS_SHOWN = 100


class Op(msgspec.Struct, eq=False):
    """An op that has been requested and not settled."""

    id: str
    strategy: str
    name: str
    # In stored form, which the strategy cannot change behind the journal's back.
    request: str
    # What `Scope.call` was given besides the input.
    settings: dict[str, Json]
    failures: tuple[Failure, ...] = ()
    approved: bool = False
    # How long the run has stood still since the op was requested.
    idle_s: float = 0.0


class Flight(msgspec.Struct, gc=False):
    """An attempt that has been sent and not heard of since."""

    op: str
    at: float
    model: str | None
    hold: Spend | None


class Run:
    """With `kinds` None the strategy does not run, which is enough to read or to close a run."""

    config: RunConfig

    def __init__(self, run_id: str, texts: Texts, kinds: Kinds | None) -> None:
        self.run_id = run_id
        self.texts = texts
        self.seq = 0
        self.now = 0.0
        self.unsaved: list[Row] = []
        self.ledger = Ledger()
        self.attachments = Attachments()
        self.ops: dict[str, Op] = {}
        self.flights: dict[str, Flight] = {}
        self.questions: dict[str, str] = {}
        self.threads: defaultdict[str, list[Message]] = defaultdict(list)
        # The conversation of the runs that this one follows. Only a live run needs it.
        self.earlier: list[Message] = []
        # For dispatch to take: what the strategy has requested or dropped since it last looked.
        self.requested: list[Op] = []
        self.dropped: list[str] = []
        self.outcome: Outcome | None = None
        self.status: Status = "running"
        self._best = Outcome()
        self._ending: Json = {}
        self._priced = True
        self._seconds = 0.0
        self._replies: deque[tuple[str, str, str]] = deque()
        self._execution = None if kinds is None else Execution(kinds, self._emit)

    def record(self, kind: str, id: str = "", data: Json = None) -> None:
        stored = self.texts.dump(data)
        at = max(self.now, time.time())
        self._append(at, kind, id, stored)
        self._handle(at, kind, id, stored)
        self._append_replies()

    def restore(self, rows: Iterable[Row]) -> None:
        for self.seq, at, kind, id, stored in rows:
            if self._execution is None or not (
                self._replies or kind.startswith(journal.FROM_STRATEGY)
            ):
                self._handle(at, kind, id, stored)
                continue
            reply = self._replies.popleft() if self._replies else None
            if reply != (kind, id, stored):
                self._compare((kind, id, stored), reply)
        # A fork may cut a step in two.
        self._append_replies()
        self.requested = list(self.ops.values())
        self.dropped = []

    def settle(self, kind: str, id: str, data: Json, bill: Spend | None = None) -> None:
        """Record the end of an attempt. Without a bill, its worst case is charged."""
        if (flight := self.flights.get(id)) is not None:
            data["op"] = flight.op
            data["seconds"] = round(max(time.time() - flight.at, 0), 4)
            if flight.hold is not None:
                data["model"] = flight.model
                data["spent"] = flight.hold if bill is None else bill
        self.record(kind, id, data)

    def abandon_flights(self) -> None:
        """Charge for attempts whose end will never be known."""
        calls = sum(flight.hold is not None for flight in self.flights.values())
        lost = Failure("lost", "The run stopped while this was in flight.")
        for id in list(self.flights):
            self.settle(journal.ATTEMPT, id, {"error": lost})
        if calls:
            self.warn(
                f"{calls} model call(s) were cut off in flight. They count against the budget at "
                "their worst case, and are paid for again if the run repeats them."
            )

    def warn(self, message: str) -> None:
        self.record(journal.WARNING, data={"message": message})

    def stop(self, status: Status, reason: str, error: str | None = None) -> None:
        self.abandon_flights()
        self.record(journal.STOPPED, data={"status": status, "reason": reason, "error": error})

    def close(self) -> None:
        if self._execution is not None:
            self._execution.close()

    @property
    def has_answer(self) -> bool:
        return self._best.answer is not None or self._best.output is not None

    def seconds(self, now: float) -> float:
        """How long the run has been running, pauses and crashes left out."""
        return self._seconds + (max(now - self.now, 0) if self.status == "running" else 0)

    def result(self) -> RunResult:
        spent, best = self.ledger.spent, self._best
        cost = spent.nanodollars / NANODOLLARS if self._priced else None
        return RunResult(
            run_id=self.run_id,
            status=self.status,
            converged=self.outcome is not None and self.outcome.converged,
            stop_reason=self._ending.get("reason"),
            answer=best.answer,
            score=best.score,
            usage=Usage(spent.calls, spent.input_tokens, spent.output_tokens, cost),
            elapsed_s=round(self._seconds, 3),
            output=best.output,
            error=self._ending.get("error"),
        )

    def summary(self) -> str:
        """What lists and results are read from, so that neither has to fold the journal."""
        questions = [
            Question(id, self.ops[id].name, question, self.input_of(self.ops[id]))
            for id, question in islice(self.questions.items(), _MOST_QUESTIONS_SHOWN)
        ]
        return self.texts.dump({"result": self.result(), "questions": questions})

    def input_of(self, op: Op) -> Json:
        return self.texts.load(op.request)["input"]

    def _handle(self, at: float, kind: str, id: str, stored: str) -> None:
        if self.seq > 1 and self.status == "running" and kind not in journal.AFTER_A_GAP:
            self._seconds += at - self.now
        elif self.seq > 1:
            for op in self.ops.values():
                op.idle_s += at - self.now
        self.now = at
        # Live results pass through JSON too, so the strategy sees what a replay would see.
        data = self.texts.load(stored)
        self._fold(kind, id, data, stored)
        if self._execution is not None:
            self._execution.feed(at, kind, id, data)

    def _emit(self, kind: str, id: str, data: Json) -> None:
        stored = self.texts.dump(data)
        if kind in (journal.BEST, journal.CONCLUDED, journal.MESSAGE):
            data = self.texts.load(stored)
        self._fold(kind, id, data, stored)
        self._replies.append((kind, id, stored))

    def _fold(self, kind: str, id: str, data: Json, stored: str) -> None:
        match kind:
            case journal.REQUESTED:
                settings = self.texts.load(stored)["with"] if "with" in data else _NO_SETTINGS
                self.ops[id] = Op(id, data["strategy"], data["op"], stored, settings)
                self.requested.append(self.ops[id])
            case journal.SENT:
                self.questions.pop(id, None)
                hold = Spend(**data["hold"]) if "hold" in data else None
                self.flights[id] = Flight(self.ops[id].name, self.now, data.get("model"), hold)
                if hold is not None:
                    self.ledger.hold(hold)
            case journal.DONE | journal.FAILED:
                self._land(id, data)
                del self.ops[id]
                self.questions.pop(id, None)
            case journal.ATTEMPT:
                self._land(id, data)
                if id in self.ops:
                    self.ops[id].failures += (Failure(**data["error"]),)
            case journal.DROPPED:
                del self.ops[id]
                self.questions.pop(id, None)
                self.dropped.append(id)
            case journal.ASKED:
                self.questions[id] = data["question"]
            case journal.APPROVED:
                del self.questions[id]
                self.ops[id].approved = True
            case journal.MESSAGE:
                self.threads[data["thread"]].append(msgspec.convert(data["message"], Message))
            case journal.BEST:
                self._best = Outcome(**data)
            case journal.CONCLUDED:
                self.outcome = Outcome(**data)
                if self.outcome.error is None or self.outcome.answer is not None:
                    self._best = self.outcome
            case journal.STARTED | journal.CHANGED:
                self.attachments.update(self.texts.attached(data.get("attachments", {})))
                self._configure(msgspec.convert(data["config"], RunConfig))
            case journal.STOPPED:
                self.status, self._ending = data["status"], data
            case journal.RESUMED:
                self.status, self._ending, self.outcome = "running", {}, None
                if "config" in data:
                    self._configure(msgspec.convert(data["config"], RunConfig))
                # Ops get their retries back, but not the right to run twice.
                for op in self.ops.values():
                    op.failures = tuple(f for f in op.failures if f.kind in ("lost", "truncated"))
            case journal.FORKED:
                # The original paid for the prefix, and for whatever it had in flight.
                self.ledger, self._seconds, self._priced = Ledger(), 0.0, True
                for flight in self.flights.values():
                    flight.hold = None

    def _configure(self, config: RunConfig) -> None:
        self.config = config
        self.wiring = load_wiring(config.snapshot)
        self._priced = config.priced and (self._priced or not self.ledger.held.calls)
        if self._execution is not None:
            self._execution.configure(config)

    def _land(self, id: str, data: Json) -> None:
        flight = self.flights.pop(id, None)
        if flight is not None and flight.hold is not None:
            self.ledger.settle(flight.hold, Spend(**data["spent"]))

    def _append(self, at: float, kind: str, id: str, stored: str) -> None:
        self.seq += 1
        self.unsaved.append((self.seq, at, kind, id, stored))

    def _append_replies(self) -> None:
        while self._replies:
            self._append(self.now, *self._replies.popleft())

    def _compare(self, recorded: tuple[str, str, str], reply: tuple[str, str, str] | None) -> None:
        # The order of an object's keys is no difference.
        if reply and reply[:2] == recorded[:2] and decode(reply[2]) == decode(recorded[2]):
            return
        sides = [
            f"{side[0]} {side[1]} {self.texts.load(side[2])!r}" if side else "nothing"
            for side in (recorded, reply)
        ]
        # Long requests often share their start, so show each side from where they part.
        shared = next((n for n, (a, b) in enumerate(zip(*sides, strict=False)) if a != b), 0)
        start = max(shared - 200, 0)
        was, now = (("..." if start else "") + side[start : start + 500] for side in sides)
        raise DivergenceError(
            f"Run {self.run_id} diverges at event {self.seq} ({recorded[0]} {recorded[1]}). "
            f"The strategy's code has changed, or is not deterministic.\n"
            f"  journal:  {was}\n  strategy: {now}"
        )
