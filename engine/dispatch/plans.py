"""Turns an op into a job, with the wiring and models in force when it is sent."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from agent_engine.engine.attempts import Tokens
from agent_engine.engine.budget import Amount, Spend, times_within
from agent_engine.engine.config import FALLBACK, ModelChoice
from agent_engine.engine.dispatch.commons import Commons
from agent_engine.engine.dispatch.ports import Job, OpTask
from agent_engine.engine.errors import OpError
from agent_engine.engine.handling import Handling
from agent_engine.engine.journal import CONVERSATION
from agent_engine.engine.limiter import Limiter
from agent_engine.engine.models.endpoints import resolve_model
from agent_engine.engine.models.messages import Message, ModelRequest, input_token_bound
from agent_engine.engine.policies import Policies
from agent_engine.engine.run import Op, Run
from agent_engine.engine.scope import MODEL
from agent_engine.engine.session import CUSTOM_MODEL, NO_MODEL, Implementation, Session
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.compiled import CompiledOp

_SHORTEST_USEFUL_REPLY = 256
_DEFAULT_OUTPUT_TOKENS = 4096


@dataclass(slots=True)
class ModelLink:
    """What all runs know about one model behind one key."""

    limiter: Limiter
    quirks: tuple[str, ...] = ()


type Linker = Callable[[Session, str, Policies], ModelLink]


@dataclass(slots=True)
class PythonPlan:
    """How to carry out every op of one name that a Python function implements."""

    session: Session
    wired: CompiledOp | None
    timeout_s: float
    idempotent: bool
    key: str
    implementation: Implementation
    lane: str = ""
    handling: Handling | None = None
    limiter: Limiter | None = None

    def handled(self, op: Op, commons: Commons) -> PythonPlan:
        """The plan for one op that brings a Handling."""
        handling = Handling(**op.settings["handling"])
        limiter = commons.limiter(op.name, handling)
        idempotent = self.idempotent if handling.idempotent is None else handling.idempotent
        lane = op.name if limiter else self.lane
        return replace(self, idempotent=idempotent, lane=lane, handling=handling, limiter=limiter)

    def admit(self, op: Op, now: float) -> float:
        """0 if the op goes now, or else how long it must wait."""
        if self.limiter is None or self.handling is None:
            return 0
        if not (delay := self.limiter.delay(now, 1)):
            self.limiter.sent(now, 1)
        elif self.limiter.outage(now):
            raise OpError("circuit_open", f'"{op.name}" keeps failing, so it is rested for now.')
        elif not self.handling.wait:
            over = f"The limit of {self.handling.per_minute} a minute is reached."
            raise OpError("rate_limited", f"{over} Try again in {delay:.0f} s.")
        return delay

    def job(self, run: Run, op: Op, inputs: Json) -> Job:
        config = self.wired.config if self.wired else run.config.grants.settings.get(self.key, {})
        assembled = self.wired.assemble(inputs) if self.wired else inputs
        task = OpTask(assembled, run.run_id, op.id, config, self.implementation.resources)
        if self.implementation.reads_attachments:
            task.attachments = run.attachments
        timeout_s = op.settings.get("timeout_s") or self.timeout_s
        return Job(
            0, self.session.id, self.implementation.placement, self.key, timeout_s, task=task
        )


@dataclass(slots=True)
class ModelPlan:
    """How to carry out every op of one name that goes to one model."""

    session: Session
    wired: CompiledOp | None
    timeout_s: float
    model: ModelChoice
    link: ModelLink
    # The user's own output limit, which a retry must not raise.
    fixed_output: int | None
    idempotent: bool = True

    @property
    def lane(self) -> str:
        return self.model.label

    def job(self, run: Run, op: Op, inputs: Json) -> Job:
        request, settings = self.request(inputs), op.settings
        if "thread" in settings:
            name, length = settings["thread"]
            request.messages += run.earlier if name == CONVERSATION else ()
            request.messages += run.threads[name][:length]
        if "request" in settings:
            request = _extended(request, settings["request"])
        for failure in op.failures:
            if failure.kind == "truncated":
                request.max_output_tokens *= 2
        if op.failures and op.failures[-1].kind == "invalid_reply":
            request.messages = _with_correction(request.messages, op.failures[-1].message)
        label = self.model.label
        placement = self.session.provider_placement if label == CUSTOM_MODEL else "pool"
        timeout_s = settings.get("timeout_s") or self.timeout_s
        own = None
        if self.session.replaced_keys is not None and label != CUSTOM_MODEL:
            own = resolve_model(label, self.session.env)
        if request.stream:
            listened = OpTask(None, run.run_id, op.id, {}, {})
            return Job(0, self.session.id, "caller", label, timeout_s, request, listened, own)
        return Job(0, self.session.id, placement, label, timeout_s, request, None, own)

    def request(self, inputs: Json) -> ModelRequest:
        wired, quirks = self.wired, self.link.quirks
        if wired is None:
            return ModelRequest([], self.fixed_output or _DEFAULT_OUTPUT_TOKENS, quirks=quirks)
        limit = self.fixed_output or wired.max_output_tokens
        return ModelRequest(
            wired.prompt(inputs), limit, wired.name, wired.output_schema, wired.params, quirks
        )

    def worst(self, request: ModelRequest, more_input: int = 0) -> Spend:
        return self._worst(input_token_bound(request) + more_input, request.max_output_tokens)

    def shortened(self, op: Op, hold: Spend, left: Amount) -> Spend | None:
        """The same call with the longest reply that what is left can pay for, if that is useful."""
        longest = bisect_right(
            range(1, hold.output_tokens),
            False,
            key=lambda n: not times_within(left, self._worst(hold.input_tokens, n).amount)[0],
        )
        # A reply that was cut off needs clearly more than the room that it had, which was half.
        cut_off = any(failure.kind == "truncated" for failure in op.failures)
        least = hold.output_tokens * 5 // 8 if cut_off else _SHORTEST_USEFUL_REPLY
        return self._worst(hold.input_tokens, longest) if longest >= least else None

    def bill(self, tokens: Tokens) -> Spend:
        cost = self.model.price.cost(tokens) if self.model.price else 0
        return Spend(1, tokens.input, tokens.output, tokens.cache_read, cost)

    def _worst(self, input_tokens: int, output_tokens: int) -> Spend:
        cost = self.model.price.worst(input_tokens, output_tokens) if self.model.price else 0
        return Spend(1, input_tokens, output_tokens, 0, cost)


type Plan = ModelPlan | PythonPlan


class Plans:
    """A run's plans, each made when it is first needed."""

    def __init__(self, run: Run, session: Session, policies: Policies, link_to: Linker) -> None:
        self._run, self._session, self._policies, self._link_to = run, session, policies, link_to
        self._made: dict[tuple[str, str, str | None], Plan] = {}
        # The models that have been given up on, until the run is next resumed.
        self._down: set[str] = set()

    def get(self, strategy: str, name: str, role: str | None = None) -> Plan:
        if (plan := self._made.get((strategy, name, role))) is None:
            plan = self._made[strategy, name, role] = self._make(strategy, name, role)
        return plan

    def forget(self) -> None:
        self._made.clear()

    def give_up_on(self, label: str) -> ModelChoice | None:
        """The fallback that takes its place, if one is left."""
        if (spare := self.spare(label)) is not None:
            self._down.add(label)
            self.forget()
        return spare

    def spare(self, label: str) -> ModelChoice | None:
        models = self._run.config.models
        spares = (models[role] for role in sorted(models) if role.startswith(FALLBACK))
        return next((one for one in spares if one.label not in (label, *self._down)), None)

    def _make(self, strategy: str, name: str, role: str | None) -> Plan:
        config, session = self._run.config, self._session
        wired = self._run.wiring.strategy(strategy).ops.get(name)
        own_timeout, usual_timeout = wired and wired.timeout_s, self._policies.retry.timeout_s
        key = wired.implementation if wired else name
        if name == MODEL or (wired and key == "model"):
            usual_role = wired.model_role if wired else "main"
            if (model := config.models.get(role or usual_role)) is None:
                raise OpError("unknown_op", f'This run has no model called "{role}".')
            if model.label in self._down:
                model = self.spare(model.label) or model
            if model.label == NO_MODEL:
                raise OpError("unknown_op", "This run was started without a model. Name one.")
            return ModelPlan(
                session,
                wired,
                config.options.get("timeout") or own_timeout or usual_timeout,
                model,
                self._link_to(session, model.label, self._policies),
                config.options.get("max_output_tokens") if usual_role == "main" else None,
            )
        if key not in session.implementations and ":" in key:
            key = key.partition(":")[0]
        if (implementation := session.implementations.get(key)) is None:
            raise OpError("unknown_op", f'"{key}" is neither an op of {strategy} nor registered.')
        declared = wired.idempotent if wired else None
        idempotent = implementation.idempotent if declared is None else declared
        timeout_s = own_timeout or implementation.timeout_s or usual_timeout
        return PythonPlan(session, wired, timeout_s, idempotent, key, implementation)


def _extended(request: ModelRequest, fields: dict[str, Json]) -> ModelRequest:
    try:
        own = msgspec.convert({"messages": [], "max_output_tokens": 0} | fields, ModelRequest)
    except msgspec.ValidationError as error:
        raise OpError("bad_input", f"The model request is malformed: {error}.") from None
    changes = {name: getattr(own, name) for name in fields if name in own.__struct_fields__}
    return msgspec.structs.replace(
        request, **changes | {"messages": request.messages + own.messages}
    )


def _with_correction(messages: list[Message], problem: str) -> list[Message]:
    correction = f"Your last reply was unusable. {problem}"
    *earlier, last = messages
    if last.role != "user":
        return [*messages, Message("user", correction)]
    # Some servers refuse two user turns in a row.
    return [*earlier, Message("user", f"{last.content}\n\n{correction}")]
