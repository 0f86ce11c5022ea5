"""Runs that start from the user's files or are scored by the user's commands."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.runs import Runs, given
from agent_engine.engine.config import Grants, RunConfig
from agent_engine.engine.errors import ConflictError, NotFoundError, UsageError
from agent_engine.engine.journal import BEST, NOTE
from agent_engine.engine.options import RunOptions, check_input
from agent_engine.engine.results import RunResult
from agent_engine.engine.settings import in_memory
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.compiled import load_wiring
from agent_engine.engine.wiring.plans import BY_STRATEGY
from agent_engine.engine.wiring.problems import suggest
from agent_engine.strategies.kinds import JOB_FIELDS, KINDS

if TYPE_CHECKING:
    from agent_engine.engine.material.content import Material

_SCORERS = "scorers.json"
# The fields of JobOptions, which a run without any of them need not import.
JOB_OPTIONS = (
    *("files", "scorer", "tests", "check", "holdout", "minimize", "judge_weight", "min_tests"),
    *("scorer_timeout", "scorer_memory", "protect", "workspace", "sandbox"),
)


class Jobs(Runs):
    async def _run(self, /, goal: str, *, apply: bool = False, **options: Any) -> RunResult:
        """Solve a goal, from `files` and by `scorer` or `tests` if given. `apply` writes it back.

        If the caller is interrupted so is the run, and it can be resumed.
        """
        options.setdefault("for_apply", apply)
        return await self._applied(await super()._run(goal, **options), apply)

    async def _submit(
        self,
        /,
        goal: str,
        *,
        input: Mapping[str, Json] | None = None,
        run_id: str | None = None,
        grants: Grants | None = None,
        snapshot: str | None = None,
        for_apply: bool = False,
        **options: Any,
    ) -> str:
        """Start a run and return its id. `input` holds more fields for the strategy.

        `for_apply` refuses a run whose result could not be applied.
        """
        if reserved := JOB_FIELDS.intersection(input or ()):
            raise UsageError(f'"{min(reserved)}" cannot be a field of the input. Rename it.')
        own = given({name: options.pop(name, None) for name in JOB_OPTIONS})
        if for_apply and not own.get("files"):
            raise UsageError("There is nothing to apply a result to. Name the files.")
        if not own:
            return await super()._submit(
                goal, input=input, run_id=run_id, grants=grants, snapshot=snapshot, **options
            )
        from agent_engine.engine.scoring.job import JobOptions, read_job

        fields = check_input({**(input or {}), "goal": goal})
        defaults = {"strategy": self.strategy_id, "model": self.model}
        parsed, wanted = RunOptions.parse(defaults | given(options)), JobOptions.parse(own)
        for stage, op in wanted.ops.items():
            if op.startswith(BY_STRATEGY):
                uses = [*(parsed.uses or ()), op.removeprefix(BY_STRATEGY)]
                parsed = parsed.model_copy(update={"uses": uses})
            elif op not in (known := self._session.implementations):
                raise UsageError(f'{stage}: no op "{op}" is registered. {suggest(op, known)}')
        job = await asyncio.to_thread(read_job, wanted, self.data_dir, self._session.secrets)
        if for_apply:
            job.input["material"]["for_apply"] = True
        return await self._begin(
            fields | job.input, parsed, run_id, job.attachments, job.notes, grants, snapshot
        )

    def _screened(self, fields: dict[str, Json], config: RunConfig) -> dict[str, Json]:
        """Files and scorers in the form that the strategy takes, now that it is known."""
        if JOB_FIELDS & fields.keys():
            wiring = load_wiring(config.snapshot)
            kind, name = wiring.strategy(wiring.root).kind, f'Strategy "{wiring.root}"'
            for_apply = fields.get("material", {}).pop("for_apply", False)
            if kind == "scanner" and for_apply:
                raise UsageError(f"{name} changes no files, so there will be nothing to apply.")
            if kind == "scanner" and "scorers" not in fields:
                fields["items"] = [*fields.get("items", ()), *_items(fields.pop("material"))]
            elif kind != "beam" and kind in KINDS:
                unused = "a scorer" if "scorers" in fields else "files"
                raise UsageError(f"{name} cannot use {unused}. beam-default can.")
        return super()._screened(fields, config)

    async def _resume(self, /, run_id: str, *, apply: bool = False, **options: Any) -> RunResult:
        """Go on with a stopped run, with any options changed. Saved replies are not asked again."""
        self._check_going_on(run_id, options, apply)
        return await self._applied(await super()._resume(run_id, **options), apply)

    async def _fork(self, /, source: str, *, apply: bool = False, **options: Any) -> RunResult:
        """Start a new run from another's generation, event or end, with any options changed."""
        self._check_going_on(source, options, apply)
        return await self._applied(await super()._fork(source, **options), apply)

    async def _write_back(self, run_id: str, *, despite_holdout: bool = False) -> list[str]:
        """Write a run's result to the files that it started from, and name those that changed.

        If any differs from what the run read, nothing is written and ApplyError names a patch.
        """
        from agent_engine.engine.material.applying import ApplyError, apply

        result, material = self.reader.info(run_id).result, self._material(run_id)
        if result.status == "running":
            raise ConflictError(f'Run "{run_id}" is still running. Wait for it, or pause it.')
        if not despite_holdout and (objection := self._held_out_objection(result)):
            raise ApplyError(
                f"Nothing was applied: {objection}. To apply it anyway: "
                f"agent-engine apply {run_id} --despite-holdout"
            )
        content = material.content((result.output or {}).get("changes") or {})
        folder = Path.cwd() if in_memory(self.data_dir) else self.data_dir / "patches"
        return await asyncio.to_thread(apply, content, folder / f"{run_id}.patch")

    # Bound again, so that help and type checkers show these signatures.
    run, arun = blocking(_run), awaitable(_run)  # type: ignore[arg-type]
    submit, asubmit = blocking(_submit), awaitable(_submit)  # type: ignore[arg-type]
    resume, aresume = blocking(_resume), awaitable(_resume)  # type: ignore[arg-type]
    fork, afork = blocking(_fork), awaitable(_fork)  # type: ignore[arg-type]
    apply, aapply = blocking(_write_back), awaitable(_write_back)

    async def _applied(self, result: RunResult, wanted: bool) -> RunResult:
        if wanted and result.status == "completed":
            await self._write_back(result.run_id)
        return result

    def _check_going_on(self, run_id: str, options: dict[str, Any], apply: bool) -> None:
        if fixed := options.keys() & JOB_OPTIONS:
            raise UsageError(f"A run's {min(fixed)} cannot be changed. Start a new run.")
        if options.pop("for_apply", apply):
            self._material(run_id)

    def _material(self, run_id: str) -> Material:
        from agent_engine.engine.material.content import Material

        if (material := Material.of(self.reader.input(run_id))) is None:
            raise UsageError(f'Run "{run_id}" makes no changes to files, so has none to apply.')
        return material

    def _held_out_objection(self, result: RunResult) -> str | None:
        stages = self.reader.input(result.run_id).get("scorers", {}).get("stages", ())
        if "holdout" not in stages or not (result.output or {}).get("changes"):
            return None
        # A check speaks for the best of its time, and a resumed run may have found another.
        best = clean = None
        for event in self.reader.events(result.run_id, kinds=[BEST, NOTE + "held_out"]):
            if event.kind == BEST:
                best = event.data["output"]
            elif best == result.output:
                clean = event.data["clean"]
        if clean is None:
            return "the run stopped before the held-out check of its result. Resume it"
        return None if clean else "the winner failed the held-out check"


def listed_scorers(data_dir: Path) -> dict[str, dict[str, Any]]:
    path = data_dir / _SCORERS
    try:
        listed = json.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}.") from None
    if not isinstance(listed, dict) or not all(isinstance(v, dict) for v in listed.values()):
        raise UsageError(f'{path}: write it as {{"NAME": {{"scorer": "COMMAND"}}}}.')
    return listed


def named_scorer(data_dir: Path, name: str) -> dict[str, Any]:
    """The options that the operator's `scorers.json` lists under a name, for `submit`."""
    from agent_engine.engine.scoring.job import JobOptions

    path, listed = data_dir / _SCORERS, listed_scorers(data_dir)
    if name not in listed:
        raise NotFoundError(f"No scorer is called {name!r:.60}. {suggest(name, listed)}")
    try:
        options = JobOptions.parse(listed[name])
    except UsageError as error:
        raise UsageError(f'{path}: "{name}": {error}') from None
    # Its files are named from its workspace, wherever the server was started.
    files = [(options.workspace or Path()) / file for file in options.files]
    return {**listed[name], "files": files}


def _items(material: Json) -> list[dict[str, str]]:
    from agent_engine.engine.material.lines import plain

    texts = {name: plain(text) for name, text in material["files"].items()}
    return [{"name": name, "text": text} for name, text in texts.items() if text.strip()]
