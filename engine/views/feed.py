"""Live events, as a view of the journals: any process that can read the store can follow them.

One poller only says that there is news. A subscriber holds its position and at most one page, and
reads on when it is ready, so a slow one delays nobody. Those at the same position share one read,
and so share its envelopes, which they must not change.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Hashable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from agent_engine.engine.errors import StoreError
from agent_engine.engine.store.database import Database
from agent_engine.engine.store.leases import is_live
from agent_engine.engine.views import envelopes
from agent_engine.engine.views.envelopes import Envelope, Position

_BUSY_POLL_S, _IDLE_POLL_S = 0.025, 0.1
# A crash writes nothing, so leases are looked at too, though less often.
_LEASES_S = 1.0

_feeds: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Path], Feed] = WeakValueDictionary()


def feed_for(data_dir: Path) -> Feed:
    """The feed that everyone on the running event loop shares."""
    key = asyncio.get_running_loop(), data_dir
    if (feed := _feeds.get(key)) is None:
        feed = _feeds[key] = Feed(Database(data_dir))
    return feed


class Feed:
    """It polls only while it has subscribers. Close an iterator that you leave early."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # By run id; under None are those who follow everything.
        self._waiting: dict[str | None, set[asyncio.Event]] = {}
        self._reads: dict[Hashable, asyncio.Future[Any]] = {}
        self._poller: asyncio.Task[None] | None = None

    def __del__(self) -> None:
        self._database.close()

    async def run(
        self, run_id: str, after: int = 0, types: Sequence[str] = ()
    ) -> AsyncGenerator[Envelope]:
        """A run's envelopes after a sequence number, until it has stopped or crashed."""
        types = envelopes.check_types(types)
        with self._subscribed(run_id) as news:
            while True:
                news.clear()
                page, after, over = await self._read(envelopes.of_run, run_id, after, types)
                for envelope in page:
                    yield envelope
                if over:
                    return
                if len(page) < envelopes.LIVE_PAGE:
                    await news.wait()

    async def everything(
        self, types: Sequence[str] = (), start: Position | None = None
    ) -> AsyncGenerator[Envelope]:
        """All runs' envelopes and artifact changes, for ever: from `start`, or from now on."""
        async with aclosing(self.pages(types, start)) as pages:
            async for page, _ in pages:
                for envelope in page:
                    yield envelope

    async def pages(
        self, types: Sequence[str] = (), start: Position | None = None
    ) -> AsyncGenerator[tuple[list[Envelope], Position]]:
        """The same a page at a time, each with the `start` that goes on after it."""
        types, position = envelopes.check_types(types), start or await self.head()
        async with aclosing(self.changes()) as changes:
            async for _ in changes:
                while True:
                    page, position = await self._read(envelopes.since, position, types)
                    yield page, position
                    if len(page) < envelopes.LIVE_PAGE:
                        break

    async def head(self) -> Position:
        """A `start` for `everything` that misses nothing from now on."""
        return await asyncio.to_thread(envelopes.head, self._database)

    async def changes(self) -> AsyncGenerator[None]:
        """Yields at once, and again whenever something has been stored since."""
        with self._subscribed(None) as news:
            while True:
                news.clear()
                yield
                await news.wait()

    @contextmanager
    def _subscribed(self, run_id: str | None) -> Iterator[asyncio.Event]:
        news = asyncio.Event()
        self._waiting.setdefault(run_id, set()).add(news)
        self._poller = self._poller or asyncio.create_task(self._poll())
        try:
            yield news
        finally:
            self._waiting[run_id].remove(news)
            if not self._waiting[run_id]:
                del self._waiting[run_id]
            if not self._waiting:
                self._poller.cancel()
                self._poller = None

    async def _read[T](self, read: Callable[..., T], *arguments: Hashable) -> T:
        key = read, arguments
        if (reading := self._reads.get(key)) is None:
            reading = asyncio.ensure_future(asyncio.to_thread(read, self._database, *arguments))
            self._reads[key] = reading
            reading.add_done_callback(self._finished(key))
        result: T = await asyncio.shield(reading)
        return result

    def _finished(self, key: Hashable) -> Callable[[asyncio.Future[Any]], None]:
        def forget(reading: asyncio.Future[Any]) -> None:
            if self._reads.get(key) is reading:
                del self._reads[key]
            if not reading.cancelled():
                reading.exception()  # Its subscribers may all have left.

        return forget

    async def _poll(self) -> None:
        seen: Position | None = None
        leases_at, pause = time.monotonic(), _BUSY_POLL_S
        while True:
            woken: set[str | None] = set()
            try:
                before, seen = seen, await self.head()
                if before is None:
                    woken = set(self._waiting)
                elif before != seen:
                    woken = {None, *await asyncio.to_thread(self._moved_runs, before)}
                if time.monotonic() - leases_at > _LEASES_S:
                    leases_at, watched = time.monotonic(), self._waiting.keys() - {None}
                    woken |= watched - await asyncio.to_thread(self._live_runs)
            except StoreError:
                # Each subscriber's own read then raises it.
                woken = set(self._waiting)
            if woken:
                # A read under way may have begun before the news, so nobody else may join it.
                self._reads.clear()
            for run_id in woken:
                for news in self._waiting.get(run_id, ()):
                    news.set()
            pause = _BUSY_POLL_S if woken else min(pause * 1.2, _IDLE_POLL_S)
            await asyncio.sleep(pause)

    def _moved_runs(self, seen: Position) -> set[str]:
        with self._database.read() as db:
            moved = db.execute(
                "SELECT run_id FROM runs WHERE key IN (SELECT run FROM appends WHERE id >= ?)",
                (seen.commit,),
            )
            return {run_id for (run_id,) in moved}

    def _live_runs(self) -> set[str]:
        with self._database.read() as db:
            rows = db.execute(
                "SELECT run_id, process, lease_until FROM runs WHERE status = 'running'"
            ).fetchall()
        return {run_id for run_id, *lease in rows if is_live(*lease)}
