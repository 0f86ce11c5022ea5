"""Runs one contender once, and checks its work against the server's own count."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import psutil

from benchmarks.fixtures import started
from benchmarks.wide_beam.workload import ANSWER_WORDS, GENERATIONS, Job

_ROOT = Path(__file__).parents[2]
_PATIENCE_S = 1800
# Reading PSS walks page tables, on the cores that are being measured.
_SAMPLE_EVERY_S = 2.5


class BenchmarkError(Exception):
    pass


class Measurement(msgspec.Struct):
    contender: str
    branches: int
    calls: int
    wall_s: float
    calls_per_s: float
    wall_over_latency: float
    peak_memory_mb: float
    cpu_ms_per_call: float
    # The model server's share, and anything else that was running: a sign of a noisy run.
    other_cpu_ms_per_call: float
    request_bytes: float
    first_request_s: float


@contextmanager
def model_server(latency: float) -> Iterator[str]:
    options = "--latency", str(latency), "--words", str(ANSWER_WORDS)
    with started("agent_engine.testing", *options) as (_, url):
        yield url


def measure(job: Job, latency: float) -> Measurement:
    env = os.environ | {
        "OPENAI_BASE_URL": f"{job.server_url}/v1",
        "OPENAI_API_KEY": "benchmark",
        "LANGSMITH_TRACING": "false",
        "LANGSMITH_TRACING_V2": "false",
        "no_proxy": "*",
    }
    _take_stats(job.server_url)
    launched = time.time()
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.wide_beam.contender"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        cwd=_ROOT,
        env=env,
    ) as process:
        try:
            _exchange(process, msgspec.json.encode(job), job)
            warm_up = _take_stats(job.server_url)
            own_before, all_before = _cpu_s(process.pid)
            answer, peak = _exchange(process, b"go", job)
            own_after, all_after = _cpu_s(process.pid)
            stats = _take_stats(job.server_url)
            process.communicate(b"stop\n", timeout=120)
        finally:
            process.terminate()
    calls, wall = 2 * GENERATIONS * job.branches, float(answer)
    if not stats["requests"] == stats["replies"] == calls:
        raise BenchmarkError(
            f"{job.contender} at {job.branches} branches made {stats['requests']} requests and "
            f"got {stats['replies']} replies, where the beam takes {calls}."
        )
    return Measurement(
        contender=job.contender,
        branches=job.branches,
        calls=calls,
        wall_s=wall,
        calls_per_s=calls / wall,
        wall_over_latency=wall / (2 * GENERATIONS * latency),
        peak_memory_mb=peak / 1e6,
        cpu_ms_per_call=1000 * (own_after - own_before) / calls,
        other_cpu_ms_per_call=1000 * (all_after - all_before - own_after + own_before) / calls,
        request_bytes=stats["request_bytes"] / calls,
        first_request_s=warm_up["first_request_at"] - launched,
    )


def _exchange(process: subprocess.Popen[bytes], line: bytes, job: Job) -> tuple[bytes, int]:
    """The contender's answer to a line, and the most memory seen while waiting for it."""
    assert process.stdin and process.stdout
    process.stdin.write(line + b"\n")
    peak, deadline = 0, time.monotonic() + _PATIENCE_S
    while not select.select([process.stdout], [], [], _SAMPLE_EVERY_S)[0]:
        peak = max(peak, _memory(process.pid))
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{job.contender} took over {_PATIENCE_S} s.")
    if not (answer := process.stdout.readline()):
        raise BenchmarkError(f"{job.contender} failed at {job.branches} branches: see above.")
    return answer, max(peak, _memory(process.pid))


def _family(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def _cpu_s(pid: int) -> tuple[float, float]:
    """CPU time so far: of a process and its descendants, and of the whole machine."""
    own = 0.0
    for process in _family(pid):
        with suppress(psutil.NoSuchProcess):
            own += sum(process.cpu_times()[:4])
    machine = psutil.cpu_times()
    return own, machine.user + machine.nice + machine.system + getattr(machine, "softirq", 0)


def _memory(pid: int) -> int:
    """Of a process and its descendants: PSS, which counts shared pages once, or else RSS."""
    total = 0
    for process in _family(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def _take_stats(url: str) -> Any:
    """The server's counts since they were last taken."""
    try:
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
            connection.request("DELETE", "/stats")
            return msgspec.json.decode(connection.getresponse().read())
    except OSError as error:
        raise BenchmarkError(f"No model server answers at {url} ({error}).") from None
