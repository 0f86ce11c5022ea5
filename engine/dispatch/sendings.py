"""The attempts that a run has out, and what each result leads to: a value, a retry or a stop."""

import time
from collections.abc import Sequence

from agent_engine.engine import journal
from agent_engine.engine.attempts import Attempt, Failure
from agent_engine.engine.budget import Spend
from agent_engine.engine.dispatch.lanes import Lanes, Sending
from agent_engine.engine.dispatch.plans import ModelPlan, Plans, PythonPlan
from agent_engine.engine.dispatch.retries import Retry, Suspend, next_step
from agent_engine.engine.gates import Gate, OpCall, check_result
from agent_engine.engine.policies import RetryPolicy
from agent_engine.engine.run import Op, Run
from agent_engine.engine.values import MAX_DEPTH, Json, nests_deeper

_NEVER_SENT = ("unreachable", "no_caller", "no_worker")
_MODEL_IS_DOWN = (
    *("auth", "credit", "unknown_model"),
    *("unreachable", "unavailable", "timeout", "rate_limited"),
)
_CUT_OFF = Failure("lost", "It was no longer wanted.")


class Sendings:
    def __init__(
        self, run: Run, lanes: Lanes, plans: Plans, gates: Sequence[Gate], policy: RetryPolicy
    ) -> None:
        self._run, self._lanes, self._plans = run, lanes, plans
        self._gates, self._policy = gates, policy
        self._out: dict[str, Sending] = {}

    def __bool__(self) -> bool:
        return bool(self._out)

    def add(self, sending: Sending, now: float) -> None:
        sending.at = now
        self._lanes[sending.plan.lane].in_flight += 1
        self._out[sending.op.id] = sending

    def land(self, sending: Sending, attempt: Attempt, now: float) -> Failure | None:
        """Returns a failure that the run must be suspended for."""
        op, plan, failure = sending.op, sending.plan, attempt.failure
        del self._out[op.id]
        lane = self._lanes[plan.lane]
        lane.in_flight -= 1
        bill = None
        if failure is not None and failure.kind in _NEVER_SENT:
            bill = Spend()
        elif attempt.tokens is not None and isinstance(plan, ModelPlan):
            bill = plan.bill(attempt.tokens)
        _tell_limiter(sending, failure, bill, now)
        if op.id not in self._run.ops:
            self._run.settle(journal.ATTEMPT, op.id, {}, bill)
        elif failure is None:
            lane.ever_replied, lane.failing_since = True, None
            self._succeed(op, attempt.value, bill)
        elif isinstance(self._recover(sending, failure, bill, now), Suspend):
            return failure
        return None

    def fail(self, op_id: str, kind: str, message: str, bill: Spend | None = None) -> None:
        self._run.settle(journal.FAILED, op_id, {"error": {"kind": kind, "message": message}}, bill)

    def drop(self, now: float) -> list[Sending]:
        """Those that the strategy no longer wants and that are worth cutting off."""
        # A dropped model call is billed anyway, so it may finish and tell its real cost.
        unwanted = [s for id in self._run.dropped if (s := self._out.get(id)) and s.hold is None]
        self._run.dropped = []
        for sending in unwanted:
            self.land(sending, Attempt(failure=_CUT_OFF), now)
        return unwanted

    def abandon(self) -> list[Sending]:
        sendings, self._out = list(self._out.values()), {}
        for sending in sendings:
            _tell_limiter(sending, _CUT_OFF, None, time.time())
        return sendings

    def _succeed(self, op: Op, value: Json, bill: Spend | None) -> None:
        if nests_deeper(value):
            return self.fail(op.id, "error", f"Its result nests over {MAX_DEPTH} deep.", bill)
        if self._gates:
            value, denial = check_result(self._gates, as_call(self._run, op), value)
            if denial is not None:
                return self.fail(op.id, "denied", denial.reason, bill)
        self._run.settle(journal.DONE, op.id, {"value": value}, bill)

    def _recover(
        self, sending: Sending, failure: Failure, bill: Spend | None, now: float
    ) -> Retry | Suspend | None:
        op, plan, lane = sending.op, sending.plan, self._lanes[sending.plan.lane]
        lane.failing_since = lane.failing_since or now
        if isinstance(plan, ModelPlan) and failure.kind == "rejected_parameter":
            plan.link.quirks = tuple(dict.fromkeys([*plan.link.quirks, failure.detail]))
            self._lanes.forget_heads()
        silent_for = now - lane.failing_since
        down = isinstance(plan, ModelPlan) and plan.link.limiter.outage(now) > 0
        sit_out = down and self._plans.spare(plan.lane) is None
        step = next_step(failure, op, plan, self._policy, silent_for, lane.ever_replied, sit_out)
        hopeless = failure.kind in _MODEL_IS_DOWN and not isinstance(step, Retry)
        if (
            hopeless
            and isinstance(plan, ModelPlan)
            and (spare := self._plans.give_up_on(plan.lane))
        ):
            self._run.settle(journal.ATTEMPT, op.id, {"error": failure}, bill)
            self._run.warn(f"{plan.lane} failed ({failure.kind}), so {spare.label} takes over.")
            # Each op starts afresh, in the new model's lane.
            for moved in (op, *(queued for _, _, queued in lane.queue)):
                moved.failures = tuple(f for f in moved.failures if f.kind in ("lost", "truncated"))
                self._run.requested.append(moved)
            lane.queue, lane.head = [], None
            return None
        kind = journal.FAILED if step is None else journal.ATTEMPT
        self._run.settle(kind, op.id, {"error": failure}, bill)
        if isinstance(step, Retry):
            self._lanes.defer(op, now + step.delay)
        return step


def as_call(run: Run, op: Op) -> OpCall:
    return OpCall(run.run_id, op.id, op.name, run.input_of(op))


def _tell_limiter(
    sending: Sending, failure: Failure | None, bill: Spend | None, now: float
) -> None:
    if isinstance(sending.plan, ModelPlan) and (hold := sending.hold):
        used = None if bill is None else bill.input_tokens + bill.output_tokens
        held = hold.input_tokens + hold.output_tokens
        sending.plan.link.limiter.exempt -= sending.exempt
        sending.plan.link.limiter.settled(now, sending.at, held, used, failure)
    elif isinstance(sending.plan, PythonPlan) and (limiter := sending.plan.limiter):
        # Here the op's own code stands where a provider does.
        raised = failure is not None and failure.kind == "error"
        limiter.settled(now, sending.at, 1, 1, Failure("unavailable", "") if raised else failure)
