"""A gate checks each op before it is sent, and each result before it is journalled.

Gates run in the scheduler, so they must be quick. What they decide is journalled, so a replay
does not need them and they need not be deterministic.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agent_engine.engine.values import Json


@dataclass(frozen=True, slots=True)
class OpCall:
    run_id: str
    op_id: str
    op: str
    input: Json


@dataclass(frozen=True, slots=True)
class Rewrite:
    value: Json


@dataclass(frozen=True, slots=True)
class Deny:
    reason: str


@dataclass(frozen=True, slots=True)
class Ask:
    question: str


# None allows.
type Verdict = Rewrite | Deny | Ask | None


class Gate:
    """Override either method."""

    def before(self, call: OpCall) -> Verdict:
        return None

    def after(self, call: OpCall, value: Json) -> Rewrite | Deny | None:
        return None


class Stepping(Gate):
    """Holds every op of a run with the option `step`, so that a person can release each phase."""

    def before(self, call: OpCall) -> Verdict:
        return Ask(self.question(call.op))

    @staticmethod
    def question(op: str) -> str:
        return f'Run "{op}"?'


def check_input(gates: Iterable[Gate], call: OpCall) -> tuple[Json, Deny | Ask | None]:
    """The input as rewritten, and what stands in its way. Any denial outranks a question."""
    question = None
    for gate in gates:
        match _guarded(gate.before, call):
            case Rewrite(value):
                call = OpCall(call.run_id, call.op_id, call.op, value)
            case Deny() as denial:
                return call.input, denial
            case Ask() as asked:
                question = question or asked
    return call.input, question


def check_result(gates: Iterable[Gate], call: OpCall, value: Json) -> tuple[Json, Deny | None]:
    for gate in gates:
        match _guarded(gate.after, call, value):
            case Rewrite(rewritten):
                value = rewritten
            case Deny() as denial:
                return None, denial
    return value, None


def _guarded(check: Callable[..., Verdict], *args: object) -> Verdict:
    # A broken gate must not be an open one.
    try:
        verdict = check(*args)
    except Exception as error:
        return Deny(f"{check.__qualname__} raised {type(error).__name__}: {error}")
    if verdict is None or isinstance(verdict, Rewrite | Deny | Ask):
        return verdict
    return Deny(f"{check.__qualname__} returned {verdict!r:.60}, not None, Rewrite, Deny or Ask.")
