"""Takes turns over all live runs: admit what may go, commit it, and only then send it.

Results are fed to their runs as they arrive. What those runs request in reply waits for the next
turn, so commits and dispatches batch themselves under load and cost nothing extra without it.
"""

import asyncio
import itertools
import logging
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_engine.engine import journal
from agent_engine.engine.config import RunConfig
from agent_engine.engine.credentials import with_own_model
from agent_engine.engine.dispatch.commons import Commons
from agent_engine.engine.dispatch.lanes import Sending
from agent_engine.engine.dispatch.live import LiveRun
from agent_engine.engine.dispatch.plans import ModelLink
from agent_engine.engine.dispatch.ports import Deliver, Executor, Finished, Service
from agent_engine.engine.errors import ConflictError, EngineError, StoreError
from agent_engine.engine.journal import Texts
from agent_engine.engine.library import Library
from agent_engine.engine.limiter import Limiter
from agent_engine.engine.models.endpoints import resolve_model
from agent_engine.engine.policies import Policies, load_policies
from agent_engine.engine.run import Run
from agent_engine.engine.session import CUSTOM_MODEL, Session, client_of
from agent_engine.engine.store.leases import LEASE_SECONDS, this_process
from agent_engine.engine.store.writer import (
    Claim,
    Commit,
    NewRun,
    RunWriter,
    Writer,
    still_running,
)

log = logging.getLogger(__name__)

# Workers start on the first of a wide generation while the rest is being admitted.
_MOST_JOBS_A_TURN = 256
_POLL_S = 0.2


class Scheduler:
    """Safe to kill at any moment: under the same `owner`, `recover` takes its runs up again."""

    def __init__(
        self,
        owner: str,
        data_dir: Path,
        store: Service[RunWriter],
        library: Service[Library],
        sessions: Callable[[str], Session],
        executor: Callable[[Deliver], Executor],
    ) -> None:
        self._owner, self._data_dir = owner, data_dir
        self._store, self._library, self._sessions = store, library, sessions
        self._executor = executor(self._deliver)
        # Whoever was served longest ago comes first.
        self._runs: OrderedDict[int, LiveRun] = OrderedDict()
        self._endings: dict[str, asyncio.Future[None]] = {}
        # Runs that are being claimed and restored.
        self._arrivals: dict[str, asyncio.Future[None]] = {}
        self._errors: dict[str, EngineError] = {}
        self._tickets: dict[int, tuple[LiveRun, Sending]] = {}
        # From the clock, so that a late result is never taken for a restarted scheduler's.
        self._numbers = itertools.count(time.time_ns())
        self._links: dict[tuple[str, str], ModelLink] = {}
        self._limiters: dict[str, Limiter] = {}
        self._commons = Commons()
        self._wake = asyncio.Event()
        self._loops = [asyncio.create_task(self._take_turns()), asyncio.create_task(self._poll())]

    def __repr__(self) -> str:
        return f"{len(self._runs)} runs, {len(self._tickets)} ops in flight"

    async def start(self, new: NewRun, session: str) -> bool:
        """False if the same run is in the store already."""
        while (arrival := self._arrivals.get(new.run_id)) is not None:
            await asyncio.shield(arrival)
        if new.run_id in self._endings:
            await self._store.call(RunWriter.exists, new)
            return False
        with self._hosting(new.run_id):
            claim = await self._store.call(RunWriter.create, new, self._writer(session))
            if claim is not None:
                await self._host(new.run_id, claim, session, resume=False)
            return claim is not None

    async def resume(self, run_id: str, session: str, config: RunConfig | None = None) -> None:
        if run_id in self._endings:
            # After a restart, `recover` may have got there before this request was repeated.
            runs = (live for live in self._runs.values() if live.run.run_id == run_id)
            if any(r.session.id == session and config in (None, r.run.config) for r in runs):
                return
            raise still_running(run_id)
        with self._hosting(run_id):
            claim = await self._store.call(RunWriter.claim, run_id, self._writer(session))
            await self._host(run_id, claim, session, resume=True, config=config)

    async def recover(self) -> None:
        for run_id, session in await self._store.call(RunWriter.orphans, self._owner):
            try:
                await self.resume(run_id, session)
            except EngineError as error:
                log.warning("Run %s cannot go on: %s", run_id, error)

    async def wait(self, run_id: str, seconds: float) -> bool:
        """Whether the run is still going here after at most this long."""
        if (ending := self._endings.get(run_id)) is not None:
            await asyncio.wait([ending], timeout=seconds)
        if (error := self._errors.get(run_id)) is not None:
            raise error
        return run_id in self._endings

    async def read_inbox(self) -> None:
        for letter in await self._store.call(RunWriter.letters, self._owner):
            if (live := self._runs.get(letter.key)) is not None:
                with self._isolated(live):
                    live.obey(letter)
                self._wake.set()

    async def interrupt(self, client: str, grace: float, run_id: str | None = None) -> None:
        """Stop one of a client's runs or all of them, and return once that is committed."""
        await asyncio.gather(*map(asyncio.shield, self._arrivals.values()))
        runs = [
            live
            for live in self._runs.values()
            if client_of(live.session.id) == client and run_id in (None, live.run.run_id)
        ]
        for live in runs:
            live.end("interrupted", "interrupted", grace=grace)
        self._wake.set()
        await asyncio.gather(*(asyncio.shield(self._endings[live.run.run_id]) for live in runs))

    async def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)

    async def _host(
        self,
        run_id: str,
        claim: Claim,
        session_id: str,
        resume: bool,
        config: RunConfig | None = None,
    ) -> None:
        try:
            session = with_own_model(self._sessions(session_id), claim.sealed)
            policies = load_policies(self._data_dir, session.sources.overlay_dir)
            run = Run(run_id, Texts(claim.texts, session.secrets), session.kinds)
            run.restore(claim.rows)
            if resume:
                run.record(journal.RESUMED, data={} if config is None else {"config": config})
            run.abandon_flights()
            if (grants := run.config.grants).follows:
                run.earlier = await self._store.call(
                    RunWriter.conversation, grants.follows, grants.most_followed
                )
            live = LiveRun(run, claim, session, policies, self._link, self._commons)
            if run.questions:
                live.review_questions(await self._store.call(RunWriter.letters, self._owner))
        except Exception:
            await self._store.call(RunWriter.release, claim.key, claim.epoch)
            raise
        self._runs[claim.key] = live
        self._runs.move_to_end(claim.key, last=False)
        self._wake.set()

    @contextmanager
    def _hosting(self, run_id: str) -> Iterator[None]:
        self._errors.pop(run_id, None)
        self._endings[run_id], self._arrivals[run_id] = asyncio.Future(), asyncio.Future()
        try:
            yield
        finally:
            self._arrivals.pop(run_id).set_result(None)
            if all(live.run.run_id != run_id for live in self._runs.values()):
                self._endings.pop(run_id).set_result(None)

    async def _take_turns(self) -> None:
        while True:
            wake_at = min((live.wake_at for live in self._runs.values()), default=math.inf)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wake_at - time.time(), 3600)):
                    await self._wake.wait()
            self._wake.clear()
            try:
                await self._turn()
            except Exception as error:
                # If this loop ended, every run would wait for ever.
                for live in list(self._runs.values()):
                    self._fault(live, error)

    async def _turn(self) -> None:
        now = time.time()
        admitted = self._admit(now)
        commits: dict[LiveRun, Commit] = {}
        for live in list(self._runs.values()):
            with self._isolated(live):
                self._abort(live.end_turn(now))
                if (commit := live.commit()) is not None:
                    commits[live] = commit
        if not commits:
            return
        # Commit first: a dispatched op that the journal lacks would be paid for twice.
        try:
            receipts = await self._store.call(RunWriter.commit, list(commits.values()))
        except EngineError as error:
            for live in commits:
                self._remove(live, error)
            return
        for (live, commit), receipt in zip(commits.items(), receipts, strict=True):
            if receipt.fenced:
                self._remove(live, _taken_over(live))
            elif commit.status != "running":
                self._remove(live)
            elif receipt.share is not None and live.take_share(receipt.share, commit):
                self._wake.set()
        if jobs := [sending.job for sending in admitted if sending.job.ticket in self._tickets]:
            self._executor.send(jobs)

    def _admit(self, now: float) -> list[Sending]:
        """One op from each run in turn, so that a wide run cannot starve a small one."""
        admitted: list[Sending] = []
        turns = deque(self._runs.values())
        for live in turns:
            live.begin_turn(now)
        while turns and len(admitted) < _MOST_JOBS_A_TURN:
            live = turns.popleft()
            try:
                moved = live.advance(now)
            except Exception as error:
                self._fault(live, error)
                continue
            if isinstance(moved, Sending):
                admitted.append(moved)
                moved.job.ticket = next(self._numbers)
                self._tickets[moved.job.ticket] = live, moved
                self._runs.move_to_end(live.key)
            if moved:
                turns.append(live)
        if turns:
            self._wake.set()
        return admitted

    def _deliver(self, finished: Finished) -> None:
        now = time.time()
        for ticket, attempt in finished:
            if (entry := self._tickets.pop(ticket, None)) is not None:
                try:
                    entry[0].land(entry[1], attempt, now)
                except Exception as error:
                    self._fault(entry[0], error)
        self._wake.set()

    async def _poll(self) -> None:
        """What reaches a run through the store or the files: letters, edits and lost leases."""
        renewed = time.time()
        while True:
            await asyncio.sleep(_POLL_S)
            if not self._runs:
                continue
            try:
                await self.read_inbox()
                await self._reload()
                if time.time() - renewed > LEASE_SECONDS / 6:
                    renewed, runs = time.time(), dict(self._runs)
                    leases = [(live.key, live.epoch) for live in runs.values()]
                    for key in await self._store.call(RunWriter.renew, leases):
                        if runs[key].run.status == "running":
                            self._remove(runs[key], _taken_over(runs[key]))
            except EngineError as error:
                log.warning("%s", error)

    async def _reload(self) -> None:
        current: dict[object, tuple[str | None, str | None]] = {}
        for live in [live for live in self._runs.values() if live.run.config.options.get("watch")]:
            uses, wiring = live.run.config.options.get("uses", ()), live.run.wiring
            wanted = live.session.sources, wiring.root, wiring.profile
            if (key := (*wanted, *uses)) not in current:
                current[key] = await self._library.call(Library.watched, *wanted, *uses)
            if live.run.status == "running":
                with self._isolated(live):
                    live.rewire(*current[key])
                if live.run.unsaved:
                    self._wake.set()

    def _link(self, session: Session, label: str, policies: Policies) -> ModelLink:
        key = provider = label
        if label != CUSTOM_MODEL:
            endpoint = resolve_model(label, session.env)
            key, provider = endpoint.limiter_key, endpoint.provider
        policy = policies.limit_for(provider)
        if key not in self._limiters:
            self._limiters[key] = Limiter(policy)
        self._limiters[key].policy = policy
        return self._links.setdefault((key, label), ModelLink(self._limiters[key]))

    @contextmanager
    def _isolated(self, live: LiveRun) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fault(live, error)

    def _fault(self, live: LiveRun, error: Exception) -> None:
        """One run's fault must not stop the others. Its journal stays good for a resume."""
        log.debug("Run %s broke off", live.run.run_id, exc_info=error)
        cause = error if isinstance(error, EngineError) else repr(error)
        self._remove(live, EngineError(f'Run "{live.run.run_id}" broke off: {cause}'))

    def _abort(self, sendings: list[Sending]) -> None:
        if jobs := [s.job for s in sendings if self._tickets.pop(s.job.ticket, None)]:
            self._executor.abort(jobs)

    def _remove(self, live: LiveRun, error: EngineError | None = None) -> None:
        if self._runs.get(live.key) is not live:
            return
        del self._runs[live.key]
        self._abort(live.let_go())
        live.run.close()
        if error is not None:
            self._errors[live.run.run_id] = error
            self._loops.append(asyncio.create_task(self._release(live)))
        self._endings.pop(live.run.run_id).set_result(None)
        self._wake.set()

    async def _release(self, live: LiveRun) -> None:
        # If the store cannot be written, the lease runs out by itself.
        with suppress(StoreError):
            await self._store.call(RunWriter.release, live.key, live.epoch)

    def _writer(self, session: str) -> Writer:
        return Writer(self._owner, this_process(), session)


def _taken_over(live: LiveRun) -> ConflictError:
    return ConflictError(f'Run "{live.run.run_id}" was taken over by another process.')
