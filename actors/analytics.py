"""What the journals add up to: analytics, exports and traces. None of it starts Ray."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.inline import Backend
from agent_engine.actors.runs import Runs
from agent_engine.engine import journal
from agent_engine.engine.errors import StoreError, UsageError
from agent_engine.engine.session import client_of
from agent_engine.engine.settings import in_memory
from agent_engine.engine.store import usage
from agent_engine.engine.store.reader import RunReader
from agent_engine.engine.views.envelopes import Envelope

if TYPE_CHECKING:
    from agent_engine.engine.views.analytics import AnalyticsReport

log = logging.getLogger(__name__)

_INDEX_EVERY_S = 30
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


class Analytics(Runs):
    _tracing = False

    async def _analytics(self, /, **filters: Any) -> AnalyticsReport:
        """Cost, tokens, cache hits, latency and failures, by op, model, day and run.

        Takes `since`, `until`, `run_id`, `batch_id`, `model`, `op`, `period`, `timezone`, `top`.
        """
        from agent_engine.engine.views.analytics import analytics

        return await asyncio.to_thread(analytics, self.data_dir, **filters)

    async def _export(self, id: str, folder: str | Path, format: str = "parquet") -> list[Path]:
        """Write a file for each table of a run, a batch or an experiment, and name the files."""
        from agent_engine.engine.views import export

        batch = export.is_batch(self.reader, id)
        return await asyncio.to_thread(
            export.write_folder, self.data_dir, id, Path(folder).expanduser(), format, batch
        )

    def export_table(
        self, id: str, table: str, format: str = "parquet", batch: bool | None = None
    ) -> Iterator[bytes]:
        """One such file, a part at a time."""
        from agent_engine.engine.views import export

        batch = export.is_batch(self.reader, id) if batch is None else batch
        return export.stream(self.data_dir, id, table, format, batch)

    def send_spans(self, provider: Any = None, include_text: bool = False) -> None:
        """Give each of this engine's runs to an OpenTelemetry TracerProvider when it stops.

        With none, they go by OTLP to where the standard OTEL_ variables say.
        """
        try:
            from agent_engine.engine.views import spans

            provider = provider or _otlp_provider()
        except ImportError:
            raise UsageError('Traces need: pip install "agent-engine[otel]"') from None
        reader, client = RunReader(self.data_dir), client_of(self._session.id)

        def send(stop: Envelope) -> None:
            with reader.database.read() as db:
                query = "SELECT session FROM runs WHERE run_id = ?"
                sessions = db.execute(query, (stop.run_id,)).fetchall()
            if stop.run_id and any(client_of(session) == client for (session,) in sessions):
                spans.emit(reader, provider, stop.run_id, stop.seq, include_text)

        self._tracing = True
        self._bus.subscribe(journal.STOPPED, send)

    analytics, aanalytics = blocking(_analytics), awaitable(_analytics)
    export, aexport = blocking(_export), awaitable(_export)

    async def _backend(self) -> Backend:
        # An attached engine's runs are traced by the engine that it serves.
        if not self._tracing and self._handoff is None and any(map(os.getenv, _ENDPOINTS)):
            self._tracing = True
            try:
                self.send_spans()
            except UsageError as error:
                log.warning("%s", error)
        return await super()._backend()

    async def _open(self) -> Backend:
        backend = await super()._open()
        if self._handoff is None and not in_memory(self.data_dir):
            stopping = asyncio.Event()
            indexing = asyncio.create_task(self._keep_indexed(stopping))
            self._undo.push_async_callback(asyncio.wait, [indexing])
            self._undo.callback(stopping.set)
        return backend

    async def _keep_indexed(self, stopping: asyncio.Event) -> None:
        """So that analytics never begin by reading a whole night's runs."""
        while not stopping.is_set():
            with suppress(StoreError):
                await asyncio.to_thread(usage.index, self.data_dir)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _INDEX_EVERY_S)


def _otlp_provider() -> Any:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.getenv("OTEL_SERVICE_NAME", "agent-engine")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
