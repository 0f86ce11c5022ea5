"""The bus: callbacks on the live feed. It keeps a position for each subscriber, and no queue."""

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from agent_engine.actors.bridge import Bridge
from agent_engine.engine.errors import StoreError, UsageError
from agent_engine.engine.values import Json, awaited
from agent_engine.engine.views import envelopes
from agent_engine.engine.views.envelopes import Envelope
from agent_engine.engine.views.feed import feed_for
from agent_engine.engine.views.metastore import MetaStore

log = logging.getLogger(__name__)

type Handler = Callable[[Envelope], Any]

# A handler may call the engine, and such a call must not wait for handlers to finish.
_handling: ContextVar[bool] = ContextVar("handling", default=False)


class Subscription:
    def __init__(self, metastore: MetaStore, pattern: str, handler: Handler) -> None:
        self.pattern, self.handler, self.active = pattern, handler, True
        self._metastore = metastore
        self._position = envelopes.head(metastore.database)
        self._delivery: asyncio.Task[None] | None = None

    async def follow(self) -> None:
        async with aclosing(feed_for(self._metastore.data_dir).changes()) as changes:
            async for _ in changes:
                try:
                    await self.catch_up()
                except StoreError as error:
                    log.warning("%s", error)

    async def catch_up(self) -> None:
        """Return once the handler has had everything that is stored now."""
        end = await asyncio.to_thread(envelopes.head, self._metastore.database)
        while self.active and (
            self._position.commit < end.commit or self._position.version < end.version
        ):
            if self._delivery is None or self._delivery.done():
                self._delivery = asyncio.create_task(self._deliver_page())
            # One caller's interruption must not cut a page short for the subscriber.
            await asyncio.shield(self._delivery)

    async def _deliver_page(self) -> None:
        _handling.set(True)
        page, after = await asyncio.to_thread(
            envelopes.since, self._metastore.database, self._position, [self.pattern]
        )
        on_the_loop = inspect.iscoroutinefunction(self.handler)
        for envelope in page:
            if not self.active:
                return
            try:
                call = self.handler
                await awaited(
                    call(envelope) if on_the_loop else await asyncio.to_thread(call, envelope)
                )
            except Exception as error:
                log.warning('A subscriber to "%s" raised %r.', self.pattern, error)
                log.debug("Its traceback", exc_info=error)
        self._position = after


class Bus:
    """Carries the envelopes of every run in the data directory, whichever process runs it."""

    def __init__(self, metastore: MetaStore, bridge: Bridge) -> None:
        self._metastore, self._bridge = metastore, bridge
        # With each, the way to stop following the feed; None while the engine is stopped.
        self._subscriptions: dict[Subscription, Callable[[], object] | None] = {}

    @property
    def subscriptions(self) -> set[Subscription]:
        return set(self._subscriptions)

    def subscribe(self, pattern: str, handler: Handler) -> Subscription:
        """Call `handler(envelope)`, in order, for each new envelope that matches. `*` is wild."""
        if not isinstance(pattern, str) or not callable(handler):
            raise UsageError('subscribe takes a topic, such as "event.*", and then a function.')
        envelopes.check_types([pattern])
        subscription = Subscription(self._metastore, pattern, handler)
        self._subscriptions[subscription] = self._bridge.start(subscription.follow())[1]
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        subscription.active = False
        if stop := self._subscriptions.pop(subscription, None):
            stop()

    def listen(self, *patterns: str) -> AsyncGenerator[Envelope]:
        """The same envelopes for `async for`, on the caller's own loop. Close it when done."""
        start = envelopes.head(self._metastore.database)
        return feed_for(self._metastore.data_dir).everything(patterns, start)

    def publish(self, run_id: str, topic: str, data: Json = None) -> None:
        """The same as `MetaStore.write`: whatever is on the bus is in a run's journal."""
        self._metastore.write(run_id, topic, data)

    async def catch_up(self) -> None:
        """Return once every subscriber has had everything that is stored now."""
        if self._subscriptions and not _handling.get():
            await asyncio.gather(*(one.catch_up() for one in list(self._subscriptions)))

    def pause(self) -> None:
        for subscription, stop in list(self._subscriptions.items()):
            self._subscriptions[subscription] = None
            if stop is not None:
                stop()

    def resume(self) -> None:
        for subscription, stop in list(self._subscriptions.items()):
            if stop is None:
                self._subscriptions[subscription] = self._bridge.start(subscription.follow())[1]
