"""Soaks `agent-engine serve` in a steady mix of requests, against a simulated model that fails.

Exits 1 if memory, processes or descriptors grow in the second half, if a run is lost, or if the
server passes the cap on memory or time. The first half is left to caches, which fill to a limit.
"""

import argparse
import asyncio
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from typing import Any

import psutil

from agent_engine.testing import Fault, ModelServer, ServedRequest
from benchmarks.service import Service, serving

SEARCH = {"rubric": "Short.", "width": 2, "branch": 1, "generations": 2}
FAULT_SHARE = 0.1
SAMPLE_EVERY_S = 5
REQUEST_CAP_S = 180
# What the second half may add: Python's allocator and the connection pools never lie still.
SLACK = {"memory (MB)": 20, "processes": 0, "descriptors": 10}


@dataclass
class Provider:
    chance: random.Random = field(default_factory=lambda: random.Random(0))
    faults: Counter[str] = field(default_factory=Counter)

    async def __call__(self, request: ServedRequest) -> Fault | None:
        # In spells, as when an allowance is used up, and below at random too.
        if time.monotonic() % 120 < 2:
            self.faults["429"] += 1
            return Fault.status(429, retry_after=1)
        if self.chance.random() >= FAULT_SHARE:
            return None
        faults = {
            "429": Fault.status(429, retry_after=1),
            "500": Fault.status(500),
            "dropped": Fault.drop(),
            "garbled": Fault.malformed('{"choices": [{"mess'),
            "slow": None,
        }
        name = self.chance.choice(list(faults))
        self.faults[name] += 1
        await asyncio.sleep(5 if name == "slow" else 0)
        return faults[name]


@dataclass
class Traffic:
    """Each request returns once its runs have stopped, and records how they should have."""

    service: Service
    expected: dict[str, set[str]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    async def send(self, number: int) -> None:
        mix = (self.run, self.dropped_streams, self.cancel, self.chat, self.run, self.dropped_chat)
        rare = {11: self.batch, 23: self.scored}
        request = rare.get(number % 24, mix[number % len(mix)])
        try:
            async with asyncio.timeout(REQUEST_CAP_S):
                await request(f"Name bakery {number}")
        except Exception as error:
            self.errors.append(f"{request.__name__} {number}: {error!r}")

    async def run(self, goal: str, **options: Any) -> None:
        result = await self.service.call("/run", SEARCH | {"goal": goal} | options)
        self.expected[result["run_id"]] = {"completed"}

    async def scored(self, goal: str) -> None:
        await self.run(goal, scorer="length", generations=1)

    async def dropped_streams(self, goal: str) -> None:
        run_id = (await self.service.call("/runs", SEARCH | {"goal": goal}))["run_id"]
        self.expected[run_id] = {"completed"}
        for path in (f"/runs/{run_id}/events", "/events"):
            async with self.service.http.get(path, raise_for_status=True) as reply:
                await reply.content.readline()
                reply.close()
        async with self.service.http.ws_connect("/ws") as socket:
            await socket.receive()
        await self.service.call(f"/runs/{run_id}/result?seconds={REQUEST_CAP_S}")
        await self.service.call(f"/runs/{run_id}/trees")

    async def cancel(self, goal: str) -> None:
        run_id = (await self.service.call("/runs", SEARCH | {"goal": goal}))["run_id"]
        self.expected[run_id] = {"cancelled", "completed"}
        await asyncio.sleep(0.3)
        await self.service.call(f"/runs/{run_id}/cancel", {})

    async def chat(self, goal: str) -> None:
        await self.service.call("/v1/chat/completions", _chat(goal))

    async def dropped_chat(self, goal: str) -> None:
        body = _chat(goal) | {"stream": True}
        async with self.service.http.post("/v1/chat/completions", json=body) as reply:
            reply.raise_for_status()
            await reply.content.readline()
            reply.close()

    async def batch(self, goal: str) -> None:
        goals = [f"{goal}, branch {number}" for number in range(3)]
        batch_id = (await self.service.call("/batches", SEARCH | {"goals": goals}))["batch_id"]
        await self.service.call(f"/batches/{batch_id}?wait={REQUEST_CAP_S}")
        for item in await self.service.call(f"/batches/{batch_id}/items"):
            self.expected[item["run_id"]] = {"completed"}
        await self.service.call("/analytics")

    async def lost(self) -> tuple[Counter[str], list[str]]:
        """Every stored run by its status, and those that are missing or ended wrongly."""
        page = await self.service.call("/runs?limit=1000")
        stored = {run["run_id"]: run["status"] for run in page["runs"]}
        while page["cursor"] is not None:
            page = await self.service.call(f"/runs?limit=1000&cursor={page['cursor']}")
            stored |= {run["run_id"]: run["status"] for run in page["runs"]}
        for run_id in [run_id for run_id, status in stored.items() if status == "running"]:
            stored[run_id] = (await self.service.call(f"/runs/{run_id}/result"))["status"]
        return Counter(stored.values()), [
            f"Run {run_id} is {stored.get(run_id, 'missing')}."
            for run_id in stored | self.expected
            if stored.get(run_id) not in self.expected.get(run_id, {"completed"})
        ]


def _chat(goal: str) -> dict[str, Any]:
    messages = [{"role": "user", "content": goal}]
    return {"model": "beam-default", "messages": messages, "agent_engine": SEARCH}


@dataclass
class Sample:
    totals: Counter[str] = field(default_factory=Counter)
    megabytes: Counter[str] = field(default_factory=Counter)
    cpu_s: float = 0

    @classmethod
    def of(cls, root: psutil.Process) -> Sample:
        """Memory leaves out mapped files, whose share depends on what else the machine runs."""
        sample = cls()
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error), process.oneshot():
                memory = process.memory_info()
                size = (memory.rss - memory.shared) >> 20
                name = "".join(process.cmdline()[:1]).split("/")[-1].split(".")[0]
                sample.totals.update(dict(zip(SLACK, (size, 1, process.num_fds()), strict=True)))
                sample.megabytes[name] += size
                sample.cpu_s += sum(process.cpu_times()[:4])
        return sample


def growth(samples: list[Sample]) -> list[str]:
    """Each figure is the median over a tenth of the time, as a scorer's processes come and go."""
    size, middle = max(len(samples) // 10, 1), len(samples) // 2
    windows = samples[:size], samples[middle : middle + size], samples[-size:]
    print(f"{'':12}{'start':>8}{'middle':>8}{'end':>8}")
    grown = []
    for name, slack in SLACK.items():
        figures = [median_low(one.totals[name] for one in window) for window in windows]
        print(f"{name:12}" + "".join(f"{figure:8,}" for figure in figures))
        if figures[2] > figures[1] + slack:
            grown.append(f"Growth in {name}: from {figures[1]:,} to {figures[2]:,}.")
    most = (samples[-1].megabytes - samples[middle].megabytes).most_common(5)
    print(f"MB added in the second half: {dict(most)}")
    return grown


async def soak(service: Service, seconds: float, every: float, cap_mb: int) -> list[str]:
    traffic = Traffic(service)
    # Once through the mix, so that all which starts at its first use has started.
    await asyncio.gather(*map(traffic.send, range(24)))
    samples, began = [Sample.of(service.process)], time.monotonic()
    async with asyncio.TaskGroup() as requests:
        for number in itertools.count(24):
            if (elapsed := time.monotonic() - began) > seconds:
                break
            requests.create_task(traffic.send(number))
            await asyncio.sleep(every)
            if elapsed >= len(samples) * SAMPLE_EVERY_S:
                samples.append(Sample.of(service.process))
                if samples[-1].megabytes.total() > cap_mb:
                    traffic.errors.append(f"The server passed the cap of {cap_mb:,} MB.")
                    break
    statuses, lost = await traffic.lost()
    cores = (samples[-1].cpu_s - samples[0].cpu_s) / elapsed
    print(f"{elapsed / 60:.1f} minutes on {cores:.2f} cores. Runs: {dict(statuses)}")
    return [*traffic.errors, *lost, *growth(samples)]


async def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--every", type=float, default=3, help="seconds between requests")
    parser.add_argument("--cap-mb", type=int, default=4000, help="for all the server's processes")
    options, provider = parser.parse_args(), Provider()
    with (
        tempfile.TemporaryDirectory() as temporary,
        ModelServer(provider, latency=0.2, record=False) as model,
    ):
        folder = Path(temporary)
        scorers = {"length": {"workspace": str(folder / "work"), "scorer": 'wc -c < "$CANDIDATE"'}}
        for name in ("work", ".agent-engine"):
            (folder / name).mkdir()
        (folder / ".agent-engine/scorers.json").write_text(json.dumps(scorers))
        async with (
            asyncio.timeout(options.minutes * 60 + 4 * REQUEST_CAP_S),
            serving(model.url, folder) as service,
        ):
            problems = await soak(service, options.minutes * 60, options.every, options.cap_mb)
    print(f"{model.received:,} model calls. Faults: {dict(provider.faults)}")
    print("\n".join(problems[:20]) or "No growth, and no run lost.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
