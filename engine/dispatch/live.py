"""A run that a scheduler holds the lease on: what it may send, and how it ends."""

import math
import sys
import time
from dataclasses import dataclass

from msgspec.structs import replace

from agent_engine.engine import journal
from agent_engine.engine.attempts import Attempt
from agent_engine.engine.budget import Amount
from agent_engine.engine.dispatch.commons import Claims, Commons
from agent_engine.engine.dispatch.lanes import Lane, Lanes, Sending
from agent_engine.engine.dispatch.plans import Linker, ModelPlan, Plan, Plans, PythonPlan
from agent_engine.engine.dispatch.purse import Purse
from agent_engine.engine.dispatch.sendings import Sendings, as_call
from agent_engine.engine.errors import OpError
from agent_engine.engine.gates import Ask, Deny, Stepping, check_input
from agent_engine.engine.policies import Policies
from agent_engine.engine.results import Status
from agent_engine.engine.run import Op, Run
from agent_engine.engine.scope import AFFORD, CLAIM, HOLD, SLEEP
from agent_engine.engine.session import Session
from agent_engine.engine.store.groups import Share
from agent_engine.engine.store.writer import Claim, Commit, Letter
from agent_engine.engine.values import Json

_PYTHON_OPS_AT_ONCE = 256
_GROUP_POLL_S = 0.05


@dataclass(slots=True)
class Ending:
    status: Status
    reason: str
    error: str | None
    # Until then, replies that are already being paid for may still arrive and be saved.
    deadline: float


class LiveRun:
    def __init__(
        self,
        run: Run,
        claim: Claim,
        session: Session,
        policies: Policies,
        link_to: Linker,
        commons: Commons,
    ) -> None:
        self.run, self.session = run, session
        self.key, self.epoch = claim.key, claim.epoch
        # When the scheduler should look again even if nothing happens.
        self.wake_at = math.inf
        self._plans = Plans(run, session, policies, link_to)
        self._purse = Purse(run, grouped=claim.group is not None)
        self._gates = (
            [*session.gates, Stepping()] if run.config.options.get("step") else session.gates
        )
        self._lanes = Lanes()
        self._commons, self._claims = commons, Claims(run, commons)
        self._sendings = Sendings(run, self._lanes, self._plans, self._gates, policies.retry)
        self._ending: Ending | None = None
        self._last_letter = 0
        self._fault: str | None = None
        self._handled: list[int] = []

    def end(self, status: Status, reason: str, error: str | None = None, grace: float = 0) -> None:
        deadline = time.time() + grace
        if self._ending is None or deadline < self._ending.deadline:
            self._ending = Ending(status, reason, error, deadline)

    def rewire(self, snapshot: str | None, fault: str | None) -> None:
        """Follow the watched files: take a new snapshot, and tell of a mistake in them once."""
        if fault not in (None, self._fault):
            self.run.warn(f"{fault} The run keeps the last good version.")
        self._fault = fault
        if snapshot is None or snapshot == self.run.config.snapshot:
            return
        self.run.record(
            journal.CHANGED, data={"config": replace(self.run.config, snapshot=snapshot)}
        )
        self._plans.forget()
        self._lanes.forget_heads()

    def obey(self, letter: Letter) -> None:
        run, data = self.run, letter.data
        if letter.id <= self._last_letter or run.status != "running":
            return
        self._last_letter = letter.id
        if letter.kind == "stop":
            # Left in the inbox, so that it still holds if the scheduler dies before it is done.
            grace = math.inf if data["grace"] is None else data["grace"]
            return self.end(data["status"], data["status"], grace=grace)
        self._handled.append(letter.id)
        if letter.kind.startswith(journal.WRITTEN):
            return run.record(letter.kind, data=data)
        if letter.kind == "signal":
            return run.record(journal.SIGNAL, data=data)
        for op_id in list(run.questions) if data["op_id"] is None else [data["op_id"]]:
            if op_id in run.questions and data["approved"]:
                run.record(journal.APPROVED, op_id)
                run.requested.append(run.ops[op_id])
            elif op_id in run.questions:
                self._sendings.fail(op_id, "denied", data["reason"] or "The user denied it.")

    def review_questions(self, letters: list[Letter]) -> None:
        """On a resume or a fork: take the answers that are waiting, and let go what `step` held."""
        run = self.run
        for letter in letters:
            if letter.key == self.key:
                self.obey(letter)
        if not run.config.options.get("step"):
            asked = run.questions.items()
            run.questions = {id: q for id, q in asked if q != Stepping.question(run.ops[id].name)}
        run.requested = list(run.ops.values())

    def begin_turn(self, now: float) -> None:
        self.wake_at, self._purse.wants = math.inf, (Amount(), 0)
        for lane in self._lanes.values():
            lane.blocked, lane.short = False, None
        for deadline, cap in self._purse.deadlines(now):
            if now >= deadline:
                self.end("completed", cap)
            self.wake_at = min(self.wake_at, deadline)

    def advance(self, now: float) -> Sending | bool:
        """Move one op along. Returns its attempt if one is to go out, else whether any moved."""
        if self._ending or self.run.outcome or (self._purse.grouped and not self._purse.share):
            return False
        self._take_requests(now)
        for lane in self._lanes.values():
            if lane.queue and not lane.blocked:
                op = lane.queue[0][2]
                try:
                    moved = op.id not in self.run.ops or self._try(lane, op, now)
                except OpError as error:
                    self._sendings.fail(op.id, error.kind, error.message)
                    moved = True
                if moved:
                    lane.pop()
                    return moved
                lane.blocked = True
        return bool(self.run.requested)

    def end_turn(self, now: float) -> list[Sending]:
        """Stop the run if it is time to. Returns the attempts that are no longer wanted."""
        run, unwanted = self.run, self._sendings.drop(now)
        waiting = [lane.short for lane in self._lanes.values() if lane.queue]
        retries = (op.name != SLEEP and op.id in run.ops for op in self._lanes.deferred())
        if waiting and all(waiting) and not (self._sendings or run.requested or any(retries)):
            self.end("completed", str(waiting[0]))
        if (outcome := run.outcome) is not None:
            status: Status = "completed" if outcome.error is None else "failed"
            self._ending = Ending(status, outcome.stop_reason, outcome.error, now)
        if (ending := self._ending) is None:
            polling = (
                now + _GROUP_POLL_S if self._purse.wants[1] or self._claims.waiting else math.inf
            )
            self.wake_at = min(self.wake_at, self._lanes.next_due, polling)
            return unwanted
        if self._sendings and now < ending.deadline:
            self.wake_at = min(self.wake_at, ending.deadline)
            return unwanted
        if ending.status == "completed" and outcome is None and not run.has_answer:
            ending.status = "failed"
            ending.error = f"The budget ({ending.reason}) ran out before there was any answer."
        run.stop(ending.status, ending.reason, ending.error)
        return unwanted + self.let_go()

    def commit(self) -> Commit | None:
        """Everything that has happened since the last one."""
        run = self.run
        if not run.unsaved and not self._handled and self._purse.is_settled:
            return None
        commit = Commit(
            self.key,
            self.epoch,
            summary=run.summary(),
            rows=run.unsaved,
            texts=run.texts.unsaved,
            status=run.status,
            handled=self._handled,
            held=run.ledger.held.amount,
            in_flight=len(run.flights),
            wants=self._purse.wants if run.status == "running" else (Amount(), 0),
        )
        run.unsaved, run.texts.unsaved, self._handled = [], {}, []
        return commit

    def take_share(self, share: Share, commit: Commit) -> bool:
        """Whether the group's answer gives the run something new to do."""
        first, self._purse.share = self._purse.share is None, share
        return first or share.allowance != commit.held

    def let_go(self) -> list[Sending]:
        self._claims.release()
        return self._sendings.abandon()

    def land(self, sending: Sending, attempt: Attempt, now: float) -> None:
        if (failure := self._sendings.land(sending, attempt, now)) is not None:
            self.end("suspended", failure.kind, failure.message, grace=math.inf)

    def _take_requests(self, now: float) -> None:
        run, lanes = self.run, self._lanes
        if lanes.next_due <= now:
            for op in lanes.due(now):
                if op.name != SLEEP:
                    run.requested.append(op)
                elif op.id in run.ops:
                    run.settle(journal.DONE, op.id, {"value": None})
        if self._claims.waiting and not run.requested:
            self._claims.grant()
        if not run.requested:
            return
        requested, run.requested = run.requested, []
        for op in requested:
            if op.id not in run.ops or op.id in run.questions:
                continue
            if op.name == SLEEP:
                # A machine's timers are timeouts, which must not expire while nothing can run.
                is_timeout = run.wiring.strategy(op.strategy).kind == "machine"
                lanes.defer(op, run.input_of(op)["until"] + op.idle_s * is_timeout)
            elif op.name == AFFORD:
                lanes.add(AFFORD, op)
            elif op.name in (HOLD, CLAIM):
                self._claims.take(op)
            else:
                try:
                    plan = self._plan(op)
                except OpError as error:
                    self._sendings.fail(op.id, error.kind, error.message)
                else:
                    lanes.add(plan.lane, op, plan.wired.priority if plan.wired else 0)

    def _try(self, lane: Lane, op: Op, now: float) -> Sending | bool:
        if op.name == AFFORD:
            return self._afford(lane, op)
        if lane.head is None or lane.head.op is not op:
            lane.head = self._prepare(op)
        if (sending := lane.head) is None:
            return True
        plan, job, hold = sending.plan, sending.job, sending.hold
        concurrency = self.run.config.options.get("concurrency")
        if lane.in_flight >= (concurrency or (math.inf if hold else _PYTHON_OPS_AT_ONCE)):
            return False
        data: Json = {} if sending.rewritten is None else {"input": sending.rewritten}
        if isinstance(plan, ModelPlan) and job.request and hold:
            if (hold := self._purse.reserve(lane, op, plan, hold, not self._sendings)) is None:
                return False
            tokens = hold.input_tokens + hold.output_tokens
            limiter = plan.link.limiter
            sending.exempt = (concurrency or 0) > limiter.policy.first_burst
            if (delay := limiter.delay(now, tokens, sys.maxsize if sending.exempt else None)) > 0:
                self.wake_at = min(self.wake_at, now + delay)
                return False
            limiter.sent(now, tokens)
            limiter.exempt += sending.exempt
            sending.hold, job.request.max_output_tokens = hold, hold.output_tokens
            data["model"], data["hold"] = job.target, hold
        elif isinstance(plan, PythonPlan) and (delay := plan.admit(op, now)):
            self.wake_at = min(self.wake_at, now + delay)
            return False
        self.run.record(journal.SENT, op.id, data)
        self._sendings.add(sending, now)
        return sending

    def _prepare(self, op: Op) -> Sending | None:
        """None if a gate holds the op."""
        plan = self._plan(op)
        if not plan.idempotent and any(failure.kind == "lost" for failure in op.failures):
            raise OpError(
                "outcome_unknown",
                f'"{op.name}" was cut off, and may or may not have taken effect. It is not '
                "declared idempotent, so it was not run again.",
            )
        rewritten = None
        if self._gates:
            call = as_call(self.run, op)
            inputs, obstacle = check_input(self._gates, call)
            if isinstance(obstacle, Deny):
                raise OpError("denied", obstacle.reason)
            if isinstance(obstacle, Ask) and not op.approved:
                self.run.record(journal.ASKED, op.id, {"question": obstacle.question})
                return None
            rewritten = None if inputs is call.input else inputs
        else:
            inputs = self.run.input_of(op)
        if not op.approved and (question := op.settings.get("handling", {}).get("ask")):
            self.run.record(journal.ASKED, op.id, {"question": question})
            return None
        job = plan.job(self.run, op, inputs)
        hold = plan.worst(job.request) if isinstance(plan, ModelPlan) and job.request else None
        return Sending(op, plan, job, hold, rewritten)

    def _afford(self, lane: Lane, op: Op) -> bool:
        asked = self.run.input_of(op)
        plans = [(self._plans.get(op.strategy, name), own) for name, own in asked.pop("calls")]
        calls = [(plan, own) for plan, own in plans if isinstance(plan, ModelPlan)]
        wait = asked.pop("wait")
        count, cap = self._purse.afford(calls, **asked)
        if not count and wait:
            lane.short = cap
            return False
        if 0 < count < asked["wanted"]:
            self.run.warn(f"The budget ({cap}) allows {count} of {asked['wanted']} branches.")
        self.run.settle(journal.DONE, op.id, {"value": count})
        return True

    def _plan(self, op: Op) -> Plan:
        plan = self._plans.get(op.strategy, op.name, op.settings.get("model"))
        if "handling" in op.settings and isinstance(plan, PythonPlan):
            return plan.handled(op, self._commons)
        return plan
