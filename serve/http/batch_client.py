"""AgentEngine's operations on batches, experiments and analytics, carried out by a server."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.engine.goals import Goals
from agent_engine.engine.store.batches import BatchKind
from agent_engine.engine.values import Json
from agent_engine.engine.views.analytics import AnalyticsReport
from agent_engine.engine.views.batches import BatchInfo, BatchItem
from agent_engine.engine.views.experiments import ExperimentReport
from agent_engine.serve.http.client import PAGE, WAIT_S, RemoteEngine, path_of

_at = partial(path_of, "batches")


class RemoteBatches(RemoteEngine):
    async def _batch(self, /, goals: Goals, *, wait: bool = True, **options: Any) -> BatchInfo:
        """A file is read here, and its goals are sent."""
        info = await self._request("POST", "/batches", BatchInfo, _listed(goals) | options)
        return await self._batch_result(info.batch_id) if wait else info

    async def _resume_batch(
        self, /, batch_id: str, *, wait: bool = True, **totals: Any
    ) -> BatchInfo:
        info = await self._request("POST", _at(batch_id, "/resume"), BatchInfo, totals)
        return await self._batch_result(batch_id) if wait else info

    async def _batch_result(self, batch_id: str) -> BatchInfo:
        while True:
            info = await self._request("GET", _at(batch_id), BatchInfo, params={"wait": WAIT_S})
            if info.status != "running":
                return info

    async def _pause_batch(self, batch_id: str) -> BatchInfo:
        return await self._request("POST", _at(batch_id, "/pause"), BatchInfo)

    async def _cancel_batch(self, batch_id: str) -> BatchInfo:
        return await self._request("POST", _at(batch_id, "/cancel"), BatchInfo)

    async def _delete_batch(self, batch_id: str) -> None:
        await self._send("DELETE", _at(batch_id))

    async def _batch_info(self, batch_id: str) -> BatchInfo:
        return await self._request("GET", _at(batch_id), BatchInfo)

    async def _batch_items(
        self, batch_id: str, offset: int = 0, limit: int | None = None
    ) -> list[BatchItem]:
        found: list[BatchItem] = []
        while size := PAGE if limit is None else min(limit - len(found), PAGE):
            wanted = {"offset": offset + len(found), "limit": size}
            page = await self._request(
                "GET", _at(batch_id, "/items"), list[BatchItem], None, wanted
            )
            found += page
            if len(page) < size:
                break
        return found

    async def _batches(
        self, kind: BatchKind | None = None, limit: int = 50, offset: int = 0
    ) -> list[BatchInfo]:
        wanted = {"kind": kind, "limit": limit, "offset": offset}
        return await self._request("GET", "/batches", list[BatchInfo], params=wanted)

    async def _experiment(
        self,
        /,
        goals: Goals,
        arms: Sequence[Mapping[str, Any]],
        *,
        wait: bool = True,
        **options: Any,
    ) -> ExperimentReport:
        body = _listed(goals) | {"arms": arms} | options
        report = await self._request("POST", "/experiments", ExperimentReport, body)
        if not wait:
            return report
        await self._batch_result(report.batch.batch_id)
        return await self._experiment_report(report.batch.batch_id)

    async def _experiment_report(self, batch_id: str) -> ExperimentReport:
        return await self._request("GET", path_of("experiments", batch_id), ExperimentReport)

    async def _analytics(self, /, **filters: Any) -> AnalyticsReport:
        return await self._request("GET", "/analytics", AnalyticsReport, params=filters)

    batch, abatch = blocking(_batch), awaitable(_batch)
    resume_batch, aresume_batch = blocking(_resume_batch), awaitable(_resume_batch)
    batch_result, abatch_result = blocking(_batch_result), awaitable(_batch_result)
    pause_batch, apause_batch = blocking(_pause_batch), awaitable(_pause_batch)
    cancel_batch, acancel_batch = blocking(_cancel_batch), awaitable(_cancel_batch)
    delete_batch, adelete_batch = blocking(_delete_batch), awaitable(_delete_batch)
    batch_info, abatch_info = blocking(_batch_info), awaitable(_batch_info)
    batch_items, abatch_items = blocking(_batch_items), awaitable(_batch_items)
    batches, abatches = blocking(_batches), awaitable(_batches)
    experiment, aexperiment = blocking(_experiment), awaitable(_experiment)
    experiment_report = blocking(_experiment_report)
    aexperiment_report = awaitable(_experiment_report)
    analytics, aanalytics = blocking(_analytics), awaitable(_analytics)


def _listed(goals: Goals) -> dict[str, Json]:
    if not isinstance(goals, str | Path):
        return {"goals": goals if isinstance(goals, int) else list(goals)}
    from agent_engine.engine.goal_files import read_goals

    found, _ = read_goals(Path(goals).expanduser())
    return {"goals": [{"goal": g.text, "id": g.id, "input": g.input, **g.options} for g in found]}
