"""The user's material and scorers, as a strategy sees them.

A request names a stage and carries a candidate's changes. The commands and the workspace are
attachments of the run, so nothing in a run's input or in a reply can choose what is executed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from agent_engine.engine.errors import OpError, UsageError
from agent_engine.engine.material.content import Content, Material
from agent_engine.engine.material.replies import EditError
from agent_engine.engine.scope import Scope
from agent_engine.engine.scoring.verdicts import EXPECTED, SCORE, Verdict, from_value
from agent_engine.engine.values import Json
from agent_engine.strategies.kinds import JOB_FIELDS

__all__ = ["Content", "EditError", "Evaluation", "Material", "Scorers", "without_job"]

type Status = Literal["scored", "passed", "failed", "timeout", "error"]
_ALL_PASSED = 1e9


def without_job(input: Mapping[str, Json]) -> dict[str, Json]:
    """The fields of an input that prompts may use."""
    return {name: value for name, value in input.items() if name not in JOB_FIELDS}


@dataclass(slots=True)
class Evaluation:
    status: Status
    feedback: str = ""
    # In the user's units.
    score: float | None = None
    # Higher is better. None is a failure, which ranks below every score.
    merit: float | None = None
    # A success that may stop the search.
    verified: bool = False
    # A pass that turns into an error, in place, if the same scorer ever gives a number.
    provisional: bool = False
    # Nothing failed: not the command, and no test.
    clean: bool = False


@dataclass
class Scorers:
    """One for each run, as what a scorer's output means depends on what it has said before."""

    # Of "check", "tests", "scorer" and "holdout": the op that carries out each.
    stages: dict[str, str]
    minimize: bool = False
    judge_weight: float = 0.0
    min_tests: int = 0
    timeout_s: float | None = None
    # 1 in stored runs that had no rehearsal and no _ALL_PASSED. They must replay as they ran.
    version: int = 1
    _on_start: dict[str, Verdict] = field(default_factory=dict)
    # The stages that have given numbers or counts, and the passes that those would make void.
    _numeric: set[str] = field(default_factory=set)
    _passes: dict[str, list[Evaluation]] = field(default_factory=dict)
    _scale: float = 1.0
    _told: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, input: Mapping[str, Json]) -> Scorers | None:
        return cls(**input["scorers"]) if input.get("scorers") else None

    async def baseline(self, scope: Scope, start: Content) -> Evaluation:
        """Score the starting material, and end the run if a scorer plainly does not work."""
        evaluation = await self._evaluate(scope, start, is_baseline=True)
        await self.rehearse(scope, start)
        if "scorer" in self.stages:
            self._scale = abs(evaluation.score or 1.0)
        if evaluation.merit is None:
            scope.notice(f"The starting material fails. {_gist(evaluation.feedback)}")
        return evaluation

    async def rehearse(self, scope: Scope, start: Content | None = None) -> None:
        """Try each command that has not run yet, so that a mistake in it costs no model call."""
        for stage, op in self.stages.items():
            if op != SCORE or stage in self._on_start or self.version < 2:
                continue
            verdict = await self._run(scope, stage, start or Content.of_text(""))
            if verdict.hopeless:
                raise UsageError(f"--{stage} does not work. {_gist(verdict.feedback)}")
            if start is not None:
                self._calibrate(stage, verdict)

    async def evaluate(self, scope: Scope, content: Content) -> Evaluation:
        """The cheapest stage goes first, and each must be clean for the next to run."""
        return await self._evaluate(scope, content, is_baseline=False)

    async def held_out(self, scope: Scope, content: Content) -> Evaluation | None:
        """Its feedback is for the user. A model that saw it could fit the held-out check too."""
        if "holdout" not in self.stages:
            return None
        before = self._on_start.get("holdout", Verdict("failed"))
        known = content.is_start and "holdout" in self._on_start
        verdict = before if known else await self._run(scope, "holdout", content)
        if verdict.counts:
            evaluation = _tested(verdict, max(before.counts.total if before.counts else 0, 1))
            said = f"{verdict.counts.passed} of {verdict.counts.total} tests passed."
        elif (evaluation := self._scored(verdict)).status != "scored":
            said = "passed." if evaluation.clean else f"failed. {_gist(evaluation.feedback)}"
        elif before.number is None or evaluation.score is None:
            said = f"score {evaluation.score:g}."
        else:
            gain = (evaluation.score - before.number) * (-1 if self.minimize else 1)
            evaluation.clean = gain >= 0
            how = "against" if evaluation.clean else "which is worse than"
            said = f"score {evaluation.score:g}, {how} {before.number:g} at the start."
        scope.notice(f"Held-out check: {said}")
        scope.note("held_out", evaluation)
        return evaluation

    def blend(self, evaluation: Evaluation, judged: float | None) -> float | None:
        """A merit with the judge's share in it. A score counts as a multiple of the start's."""
        if evaluation.merit is None or not self.judge_weight:
            return evaluation.merit
        own = (evaluation.score or 0.0) / self._scale * (-1 if self.minimize else 1)
        return (1 - self.judge_weight) * own + self.judge_weight * (judged or 0.0)

    async def _evaluate(self, scope: Scope, content: Content, is_baseline: bool) -> Evaluation:
        evaluation = Evaluation("passed", merit=0.0, clean=True)
        for stage in ("check", "tests", "scorer"):
            if stage not in self.stages:
                continue
            if not evaluation.clean:
                return Evaluation("failed", evaluation.feedback)
            verdict = await self._run(scope, stage, content)
            if is_baseline and verdict.kind in ("broken", "malformed"):
                cause = _gist(verdict.feedback)
                raise UsageError(f"--{stage} does not work on the starting files. {cause}")
            if is_baseline:
                self._calibrate(stage, verdict)
            if stage == "tests":
                evaluation = self._remembered(stage, verdict, _tested(verdict, self.min_tests))
                if evaluation.clean and verdict.counts and self.version > 1:
                    # Or one that adds tests of its own could outrank one that passes them all.
                    evaluation.merit = _ALL_PASSED
            elif stage == "scorer":
                evaluation = self._remembered(stage, verdict, self._scored(verdict))
            elif verdict.kind not in ("pass", "silent", "number"):
                return _failure(verdict)
            if evaluation.status == "error":
                self._tell(scope, "error", f"Not scored: {_gist(evaluation.feedback)}")
        return evaluation

    async def _run(self, scope: Scope, stage: str, content: Content) -> Verdict:
        try:
            if (op := self.stages[stage]) != SCORE:
                asked = {"candidate": content.answer}
                return from_value(await scope.call(op, asked, timeout_s=self.timeout_s))
            reply = await scope.call(SCORE, {"stage": stage, "changes": content.to_json()})
        except OpError as error:
            kind: Json = {"timeout": "timeout", "error": "failed"}.get(error.kind, "broken")
            return Verdict(kind, error.message)
        verdict = msgspec.convert(reply, Verdict)
        if verdict.isolation:
            self._tell(scope, verdict.isolation, verdict.isolation)
        return verdict

    def _calibrate(self, stage: str, verdict: Verdict) -> None:
        self._on_start[stage] = verdict
        if verdict.kind == "silent" and verdict.counts and not verdict.counts.total:
            raise UsageError(f"--{stage} ran no test on the starting files. Check the command.")
        if stage == "tests" and verdict.counts and not self.min_tests:
            self.min_tests = verdict.counts.total

    def _scored(self, verdict: Verdict) -> Evaluation:
        if (number := verdict.number) is not None:
            merit = -number if self.minimize else number
            return Evaluation("scored", verdict.feedback, number, merit, clean=True)
        if verdict.kind in ("pass", "silent"):
            return Evaluation("passed", verdict.feedback, 1.0, 1.0, verified=True, clean=True)
        return _failure(verdict)

    def _remembered(self, stage: str, verdict: Verdict, evaluation: Evaluation) -> Evaluation:
        if evaluation.status == "scored" or (self.minimize and stage == "scorer"):
            self._numeric.add(stage)
        passes = self._passes.setdefault(stage, [])
        if evaluation.status == "passed":
            evaluation.provisional = verdict.kind == "silent"
            passes.append(evaluation)
        while stage in self._numeric and passes:
            void = passes.pop()
            void.status, void.score, void.merit = "error", None, None
            void.verified = void.provisional = void.clean = False
            lack = "No test ran." if stage == "tests" else f"There was no score. {EXPECTED}"
            void.feedback = f"{lack}\n{void.feedback}".strip()
        return evaluation

    def _tell(self, scope: Scope, topic: str, message: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            scope.notice(message)


def _tested(verdict: Verdict, least: int) -> Evaluation:
    if verdict.counts is None or not verdict.counts.total:
        # A script of bare assertions reports no counts, so its exit status is all there is.
        if verdict.kind == "silent" and verdict.counts is None and not least:
            return Evaluation("passed", verdict.feedback, 1.0, 1.0, verified=True, clean=True)
        if verdict.kind == "silent":
            return Evaluation("failed", f"No test ran.\n{verdict.feedback}")
        return _failure(verdict)
    passed, total = verdict.counts.passed, max(verdict.counts.total, least)
    clean = passed == total and verdict.kind == "silent"
    if least and not clean:
        # A candidate's own tests earn nothing, or adding easy ones would pass for progress.
        own = min(verdict.counts.added, total - least, passed)
        passed, total = passed - own, total - own
    feedback = f"{passed} of {total} tests passed.\n{verdict.feedback}"
    # By count first: a file that cannot be imported shows as one test, which flatters a share.
    merit = passed + (passed / total + clean) / 3
    return Evaluation("scored", feedback, passed / total, merit, verified=clean, clean=clean)


def _failure(verdict: Verdict) -> Evaluation:
    status = verdict.kind if verdict.kind in ("failed", "timeout") else "error"
    return Evaluation(status, verdict.feedback or "The check failed.")


def _gist(feedback: str) -> str:
    first, *rest = feedback.strip().splitlines() or [""]
    return " ".join([first[:400], *(line[:200] for line in rest[-1:])])
