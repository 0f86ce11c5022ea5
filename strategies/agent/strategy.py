"""The agent: guard the input, act, verify, repair, guard the output, and remember."""

from agent_engine.engine.errors import OpError, UsageError
from agent_engine.engine.journal import CONVERSATION
from agent_engine.engine.models.messages import Message
from agent_engine.engine.results import Outcome
from agent_engine.engine.scope import Scope
from agent_engine.engine.tools.errors import AgentError, LLMError, VerifyError
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.templates import as_text
from agent_engine.strategies.agent.branch import Copy
from agent_engine.strategies.agent.intent import SingleIntent
from agent_engine.strategies.agent.loop import ToolLoop
from agent_engine.strategies.agent.settings import RunSettings, Settings
from agent_engine.strategies.agent.team import lead
from agent_engine.strategies.agent.toolkit import Step, Toolkit
from agent_engine.strategies.agent.verify import Verifier
from agent_engine.strategies.preparation import prepare


async def agent(scope: Scope, input: Json) -> Outcome:
    settings = RunSettings.of(scope.strategy, scope.config)
    if settings.mode == "verify":
        return await _score(scope, settings, input.get("candidate", input.get("goal")))
    fields = await prepare(scope, input)
    if not isinstance(fields.get("goal"), str):
        raise UsageError(f'An agent needs a "goal" that is text, not {fields.get("goal")!r:.60}.')
    if settings.team is not None:
        return await lead(scope, settings.team, fields["goal"], act)
    outcome = await act(scope, settings, fields)
    if outcome.error is not None:
        # Or the result of a failed run would not show its steps.
        scope.propose(outcome.answer, outcome.score, outcome.output)
    return outcome


async def act(
    scope: Scope, settings: Settings, fields: Json, files: list[str] | None = None
) -> Outcome:
    """One agent on one goal. Its failure is an Outcome whose `stop_reason` is an error's code."""
    scope.note("agent.run", {"name": settings.name, "goal": fields["goal"]})
    work = _Work(scope, settings, fields)
    try:
        return await work.finish(files)
    except (AgentError, OpError) as error:
        code = LLMError.code if isinstance(error, OpError) else error.code
        scope.note("agent.error", {"code": code, "message": str(error)})
        answer = work.answer if isinstance(error, VerifyError) else None
        return Outcome(answer, work.score, code, False, work.output(answer is not None), str(error))


class _Work:
    def __init__(self, scope: Scope, settings: Settings, fields: Json) -> None:
        self._scope, self._settings, self._fields = scope, settings, fields
        self._way: _Conversation | SingleIntent | None = None
        self._value: Json = None
        self._report: Json = None
        self._repairs = 0

    async def finish(self, files: list[str] | None) -> Outcome:
        scope, settings, goal = self._scope, self._settings, self._fields["goal"]
        settings.guardrails.check_input(goal)
        copy = Copy.of(scope, self._fields) if settings.mode == "branch" else None
        toolkit = await (
            copy.toolkit(scope, settings) if copy else Toolkit.open(scope, settings, files)
        )
        way: _Conversation | SingleIntent
        if settings.mode == "intent":
            way = self._way = SingleIntent(scope, toolkit, goal, self._fields.get("previous"))
        else:
            way = self._way = _Conversation(scope, toolkit, self._fields, copy)
        verifier, feedback = Verifier(toolkit, goal), None
        while True:
            self._value = await way.attempt(feedback)
            from_text = isinstance(way, _Conversation) and way.reason != "stop_tool"
            await verifier.guard(scope, self._value, from_text)
            report = self._report = await verifier.verify(scope, self._value, from_text)
            if report is None or report.passed:
                break
            if self._repairs >= settings.max_repairs or not way.can_repeat:
                raise VerifyError(
                    f"The output fails its checks. {' '.join(report.feedback.split())}"
                )
            self._repairs, feedback = self._repairs + 1, report.feedback
            scope.note("repair.attempt", {"attempt": self._repairs, "feedback": feedback})
        tools = list(dict.fromkeys(step.tool for step in way.steps))
        scope.note("memory.updated", {"goal": goal, "tools": tools, "answer": self.answer})
        reason = way.reason if isinstance(way, _Conversation) else "finished"
        answer = copy.reply() if copy else self.answer
        done = reason in ("finished", "stop_tool")
        return Outcome(answer, self.score, reason, done, self.output(with_value=True))

    @property
    def answer(self) -> str:
        return as_text(self._value)

    @property
    def score(self) -> float | None:
        return None if self._report is None else float(self._report.score)

    def output(self, with_value: bool) -> Json:
        steps = self._way.steps if self._way else []
        return {
            "value": self._value if with_value else None,
            "tool": steps[-1].tool if steps else None,
            "decision": self._way.decision if isinstance(self._way, SingleIntent) else None,
            "verification": self._report,
            "repairs": self._repairs,
            # A tool's output may be the very thing that is withheld.
            "steps": steps
            if with_value
            else [Step(s.tool, s.arguments, None, s.error, s.code) for s in steps],
        }


class _Conversation:
    """The tool loop, with this strategy's prompts."""

    def __init__(self, scope: Scope, toolkit: Toolkit, fields: Json, copy: Copy | None) -> None:
        settings = toolkit.settings
        inputs = {"instructions": settings.instructions, "tools": toolkit.offered.summary}
        inputs |= fields | (copy.shown() if copy else {})
        self._scope, self._thread = scope, f"{CONVERSATION}/{scope.path}".rstrip("/")
        # With earlier work to build on, the prompt holds the goal too.
        if settings.mode == "loop" and not fields.get("previous"):
            scope.append(self._thread, Message("user", inputs.pop("goal")))
        # What was streamed could not be withheld afterwards.
        request = (
            {"stream": True} if settings.stream and not settings.guardrails.may_withhold else {}
        )
        self._loop = ToolLoop(
            scope, toolkit, self._thread, op="turn", inputs=inputs, request=request
        )
        self.steps = self._loop.steps
        self.reason = ""

    @property
    def can_repeat(self) -> bool:
        return self._loop.limit_reached() is None

    async def attempt(self, feedback: str | None) -> Json:
        if feedback is not None:
            for message in self._scope.strategy.ops["repair"].prompt({"feedback": feedback}):
                self._scope.append(self._thread, Message("user", message.content))
        self.reason = await self._loop.run()
        if self.reason != "stop_tool":
            return self._loop.text
        wanted = self._loop.toolkit.settings.stop_on
        return next(s.output for s in reversed(self.steps) if s.tool in wanted and not s.error)


async def _score(scope: Scope, settings: Settings, candidate: Json) -> Outcome:
    """A verifier by itself. Its output is what a beam takes from a scorer."""
    verifier = Verifier(Toolkit(settings, "[]"), scope.run_input.get("goal", ""))
    if (report := await verifier.verify(scope, candidate, from_text=True)) is None:
        return Outcome(error=f'The verifier "{settings.name}" has no checks. Give it some.')
    output = {"score": report.score, "feedback": report.feedback, "verification": report}
    return Outcome(None, report.score, "finished", report.passed, output)
