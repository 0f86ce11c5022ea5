"""Every operation on runs, written once for Python, the command line and HTTP."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.lifecycle import GRACE_S
from agent_engine.actors.plugins import Plugins
from agent_engine.engine import history, journal
from agent_engine.engine.budget import CAPS, GROUP, Limits
from agent_engine.engine.config import Grants, RunConfig
from agent_engine.engine.configure import (
    Models,
    check_models,
    check_registered,
    choose_models,
    configure,
)
from agent_engine.engine.dispatch.scheduler import Scheduler
from agent_engine.engine.errors import ConflictError, EngineError, NotFoundError, UsageError
from agent_engine.engine.journal import Event
from agent_engine.engine.library import Library
from agent_engine.engine.models.endpoints import AT_ADDRESS
from agent_engine.engine.options import NAME_PATTERN, RunOptions, as_json, check_input
from agent_engine.engine.results import RunInfo, RunResult
from agent_engine.engine.scoring.recipe import RECIPE, check_runnable
from agent_engine.engine.session import Session, client_of
from agent_engine.engine.store import erasing
from agent_engine.engine.store.writer import NewRun, still_running
from agent_engine.engine.values import Json
from agent_engine.engine.wiring.compiled import load_wiring
from agent_engine.strategies import BUNDLED_DIR
from agent_engine.strategies.beam import tree

log = logging.getLogger(__name__)

_POLL_S = 0.1
_LIMITS = (*CAPS, "max_seconds")


class Runs(Plugins):
    async def _run(
        self,
        /,
        goal: str,
        *,
        input: Mapping[str, Json] | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> RunResult:
        """Solve a goal. If the caller is interrupted so is the run, and it can be resumed."""
        run_id = run_id or history.new_run_id()
        return await self._attend(self._submit(goal, input=input, run_id=run_id, **options), run_id)

    async def _submit(
        self,
        /,
        goal: str,
        *,
        input: Mapping[str, Json] | None = None,
        run_id: str | None = None,
        grants: Grants | None = None,
        snapshot: str | None = None,
        **options: Any,
    ) -> str:
        """Start a run and return its id. `input` holds more fields for the strategy."""
        if not isinstance(input, Mapping | None):
            raise UsageError("A run's input is a mapping of more fields for its strategy.")
        fields = check_input({**(input or {}), "goal": goal})
        defaults = {"strategy": self.strategy_id, "model": self.model}
        return await self._begin(
            fields,
            RunOptions.parse(defaults | given(options)),
            run_id,
            grants=grants,
            snapshot=snapshot,
        )

    async def _begin(
        self,
        fields: dict[str, Json],
        options: RunOptions,
        run_id: str | None,
        attachments: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
        grants: Grants | None = None,
        snapshot: str | None = None,
    ) -> str:
        run_id = _checked_id(run_id)
        if not isinstance(grants, Grants | None):
            raise UsageError('"grants" is not an option of a run.')
        config, models = await self._configure(options, snapshot, "scorers" in fields, run_id)
        config.grants = grants or config.grants
        fields = self._screened(fields, config)
        for warning in models.warnings():
            _warn_once(warning)
        warnings = [*models.warnings(), *notes]
        new = history.begin(run_id, fields, config, self._session.secrets, warnings, attachments)
        return await self._launch(new)

    def _screened(self, fields: dict[str, Json], config: RunConfig) -> dict[str, Json]:
        """An input as it may be journalled."""
        return fields

    async def _result(self, run_id: str) -> RunResult:
        """Wait until a run stops, whichever process is running it."""
        hosted = self._opening is not None
        while True:
            if hosted:
                scheduler = (await self._backend()).scheduler
                if hosted := await scheduler.call(Scheduler.wait, run_id, 30):
                    continue
            result = self.reader.info(run_id).result
            if result.status != "running":
                await self._bus.catch_up()
                return result
            await asyncio.sleep(_POLL_S)

    async def _resume(self, /, run_id: str, *, wait: bool = True, **options: Any) -> RunResult:
        """Go on with a stopped run, with any options changed. Saved replies are not asked again."""
        if wait:
            return await self._attend(self._resume(run_id, wait=False, **options), run_id)
        changes = given(options)
        result = self.reader.info(run_id).result
        if result.status == "running":
            raise still_running(run_id)
        if result.status == "cancelled":
            raise ConflictError(f'Run "{run_id}" was cancelled. To go on from it, fork it.')
        out_of_budget = (result.stop_reason or "").removeprefix(GROUP) in _LIMITS
        # More budget is no reason to pay for another final, if the budget did not end the run.
        if result.status == "completed" and not out_of_budget and changes.keys() <= {*_LIMITS}:
            return result
        last = self.reader.info(run_id).last_seq
        history.check_edits(self.reader, run_id, last, changes.get("edits") or {})
        fixed = ("strategy", "seed", "group", "owner")
        config = await self._reconfigure(run_id, None, changes, fixed)
        scheduler = (await self._backend()).scheduler
        await scheduler.call(Scheduler.resume, run_id, self._session.id, config)
        return self.reader.info(run_id).result

    async def _fork(
        self,
        /,
        source: str,
        *,
        generation: int | None = None,
        event: int | None = None,
        run_id: str | None = None,
        wait: bool = True,
        **options: Any,
    ) -> RunResult:
        """Start a new run from another's generation, event or end, with any options changed."""
        run_id = _checked_id(run_id)
        if wait:
            forking = self._fork(
                source, generation=generation, event=event, run_id=run_id, wait=False, **options
            )
            return await self._attend(forking, run_id)
        changes = given(options)
        seq = history.fork_point(self.reader, source, generation, event)
        history.check_edits(self.reader, source, seq, changes.get("edits") or {})
        config = await self._reconfigure(source, seq, changes, fixed=("strategy", "seed"))
        await self._launch(
            history.fork(self.reader, source, seq, run_id, config, self._session.secrets)
        )
        return self.reader.info(run_id).result

    async def _replay(self, run_id: str) -> RunResult:
        """Reproduce a result from the journal alone, or raise DivergenceError."""
        await self._load_installed()
        return await asyncio.to_thread(history.replay, self.reader, run_id, self._session.kinds)

    async def _pause(self, run_id: str) -> RunResult:
        """Stop a run once the calls in flight have been saved."""
        return await self._halt(run_id, "paused", grace=None)

    async def _interrupt(self, run_id: str) -> RunResult:
        """Stop a run as Ctrl-C does, whichever process is running it. It can be resumed."""
        return await self._halt(run_id, "interrupted", grace=GRACE_S)

    async def _cancel(self, run_id: str) -> RunResult:
        """End a run for good, with its best answer so far."""
        result = await self._halt(run_id, "cancelled", grace=0)
        if result.status not in ("completed", "failed", "cancelled"):
            history.cancel_stopped(self._writer, run_id)
        return self.reader.info(run_id).result

    async def _signal(self, run_id: str, channel: str, value: Json = None) -> None:
        """Send a value to `scope.receive(channel)`. A stopped run gets it when it is resumed."""
        await self._post(run_id, "signal", {"channel": as_json(channel), "value": as_json(value)})

    async def _approve(
        self,
        run_id: str,
        op_id: str | None = None,
        approved: bool = True,
        reason: str | None = None,
    ) -> None:
        """Answer one of `info(run_id).questions`, or with no `op_id` all that are open."""
        if op_id and all(asked.op_id != op_id for asked in self.reader.info(run_id).questions):
            raise NotFoundError(f'Run "{run_id}" is not waiting for an answer about op {op_id}.')
        answer = as_json({"op_id": op_id, "approved": approved, "reason": reason})
        await self._post(run_id, "answer", answer)

    async def _set_budget(self, /, group: str, **limits: float | None) -> None:
        """Create a budget that all runs with this `group` option share, or change its limits."""
        if unknown := limits.keys() - _LIMITS:
            raise UsageError(f"A budget takes {', '.join(_LIMITS)}, not {unknown.pop()}.")
        checked = RunOptions.parse({"group": group, **limits}).given()
        self._writer.define_group(checked.pop("group"), Limits(**checked))

    async def _delete(self, run_id: str) -> erasing.Deletion:
        """Remove a stopped run. Its forks stay whole, and are named."""
        return await asyncio.to_thread(erasing.delete, self._writer.database, [run_id])

    async def _info(self, run_id: str) -> RunInfo:
        return self.reader.info(run_id)

    async def _runs(self, limit: int = 50) -> list[RunInfo]:
        """The newest first."""
        return self.reader.runs(limit)

    async def _events(self, run_id: str, after: int = 0, kinds: Sequence[str] = ()) -> list[Event]:
        """A run's journal. A kind may hold wildcards, as in "op.*"."""
        return await asyncio.to_thread(lambda: list(self.reader.events(run_id, after, kinds)))

    async def _trees(self, run_id: str) -> list[tree.SearchTree]:
        """Every candidate of each beam in a run, and why the winner won."""
        return await asyncio.to_thread(tree.search_trees, self.reader, run_id)

    run, arun = blocking(_run), awaitable(_run)
    submit, asubmit = blocking(_submit), awaitable(_submit)
    result, aresult = blocking(_result), awaitable(_result)
    resume, aresume = blocking(_resume), awaitable(_resume)
    fork, afork = blocking(_fork), awaitable(_fork)
    replay, areplay = blocking(_replay), awaitable(_replay)
    pause, apause = blocking(_pause), awaitable(_pause)
    interrupt, ainterrupt = blocking(_interrupt), awaitable(_interrupt)
    cancel, acancel = blocking(_cancel), awaitable(_cancel)
    signal, asignal = blocking(_signal), awaitable(_signal)
    approve, aapprove = blocking(_approve), awaitable(_approve)
    set_budget, aset_budget = blocking(_set_budget), awaitable(_set_budget)
    delete, adelete = blocking(_delete), awaitable(_delete)
    info, ainfo = blocking(_info), awaitable(_info)
    runs, aruns = blocking(_runs), awaitable(_runs)
    events, aevents = blocking(_events), awaitable(_events)
    trees, atrees = blocking(_trees), awaitable(_trees)

    async def _configure(
        self,
        options: RunOptions,
        snapshot: str | None = None,
        scored: bool = False,
        run_id: str | None = None,
    ) -> tuple[RunConfig, Models]:
        session, policies, asked_at = self._session_for(run_id), self._policies(), time.monotonic()
        # Ray starts meanwhile, unless this is plainly going nowhere.
        check_models(options, session)
        self._first_model = options.model
        opened = self._begin_opening().done() or self._runtime == "inline"
        await self._load_installed()
        session = self._session_for(run_id)
        models = await asyncio.to_thread(choose_models, options, session, self.data_dir)
        if options.group is not None:
            shared = self.reader.group(options.group)[0]
            # Beside a cap that covers every model, the dollar cap need cover only the priced.
            models.check_cap(None if shared.max_calls or shared.max_tokens else shared.max_cost)
        for repo in models.embedded:
            from agent_engine.engine.models.local import ensure_downloaded

            await asyncio.to_thread(ensure_downloaded, repo)
        if snapshot is None:
            small = models.by_role["main"].label.startswith("local:")
            wanted = str(options.strategy), options.profile or ("local" if small else None)
            uses = options.uses or ()
            if not opened and wanted not in (("beam-default", None), ("beam-default", "local")):
                # A misspelt name is reported at once, not when Ray is up.
                Library(self.data_dir, BUNDLED_DIR).snapshot(session.sources, *wanted, *uses)
            library = (await self._backend()).library
            snapshot = await library.call(
                Library.snapshot, session.sources, *wanted, *uses, asked_at=asked_at
            )
        check_registered(load_wiring(snapshot), session)
        return configure(options, models, snapshot, policies, scored), models

    def _session_for(self, run_id: str | None) -> Session:
        """With the run's own key and address, if it has any."""
        return self._session

    async def _reconfigure(
        self, run_id: str, seq: int | None, changes: dict[str, Any], fixed: Sequence[str]
    ) -> RunConfig:
        """A stored run's configuration with changes. It keeps its wiring unless given a profile."""
        check_runnable(self.reader.attachment(run_id, RECIPE))
        old = msgspec.convert(self.reader.config(run_id, seq), RunConfig)
        for name in fixed:
            if changes.get(name, old.options.get(name)) != old.options.get(name):
                raise UsageError(f"A run's {name} cannot be changed. Start a new run.")
        if changes.get("model") and (roles := old.options.get("models")):
            # A role that is named after a model is a file's choice, which `model` overrides.
            overridden = {role: changes["model"] for role in roles if ":" in role}
            changes = {"models": roles | overridden} | changes
        options = RunOptions.parse(old.options | changes)
        snapshot = None if "profile" in changes else old.snapshot
        scored = "scorers" in self.reader.input(run_id)
        config, _ = await self._configure(options, snapshot, scored, None if seq else run_id)
        config.grants = old.grants
        return config

    async def _launch(self, new: NewRun) -> str:
        scheduler = (await self._backend()).scheduler
        created = await scheduler.call(Scheduler.start, new, self._session.id)
        if not created and self.reader.info(new.run_id).result.status in (
            "crashed",
            "interrupted",
            "suspended",
            "paused",
        ):
            check_runnable(self.reader.attachment(new.run_id, RECIPE))
            # Whoever wins this race resumes it; the others wait for the same run.
            with suppress(ConflictError):
                await scheduler.call(Scheduler.resume, new.run_id, self._session.id)
        return new.run_id

    async def _attend(self, starting: Any, run_id: str) -> RunResult:
        """Wait for a run that this call starts, and interrupt it if this call is cancelled."""
        try:
            await starting
            return await self._result(run_id)
        except asyncio.CancelledError:
            if self.is_open:
                with suppress(EngineError, TimeoutError):
                    async with asyncio.timeout(GRACE_S + 10):
                        client = client_of(self._session.id)
                        scheduler = (await self._backend()).scheduler
                        await scheduler.call(Scheduler.interrupt, client, GRACE_S, run_id)
            raise

    async def _halt(self, run_id: str, status: str, grace: float | None) -> RunResult:
        if self.reader.info(run_id).result.status == "running":
            await self._post(run_id, "stop", {"status": status, "grace": grace})
        return await self._result(run_id)

    async def _post(self, run_id: str, kind: str, data: Json) -> None:
        texts = journal.Texts(secrets=self._session.secrets)
        self._writer.post(run_id, kind, texts.load(texts.dump(data)))
        if self._opening is not None:
            await (await self._backend()).scheduler.call(Scheduler.read_inbox)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a caller set. They may come over HTTP, so they never choose an address."""
    names = "model", "judge_model", "models", "fallback_models"
    if AT_ADDRESS.search(repr([options.get(name) for name in names])):
        raise UsageError("A model's name cannot hold an address. Set its provider's BASE_URL.")
    return {name: value for name, value in options.items() if value is not None}


def _checked_id(run_id: str | None) -> str:
    if run_id is not None and not (isinstance(run_id, str) and re.fullmatch(NAME_PATTERN, run_id)):
        raise UsageError(f"A run id is up to 128 letters, digits and `._:-`, not {run_id!r:.60}.")
    return run_id or history.new_run_id()


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
