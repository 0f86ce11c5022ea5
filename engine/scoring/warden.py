"""The process that scores one candidate and cleans up after it.

It talks to its worker over one socket. However the worker ends, even by SIGKILL, that socket
closes, and the warden kills the scorer's processes and removes the copy.
"""

import json
import os
import pickle
import re
import shlex
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from agent_engine.engine.material.lines import Changes, spliced
from agent_engine.engine.scoring import counting, faults, processes
from agent_engine.engine.scoring.recipe import Index, Recipe
from agent_engine.engine.scoring.scratch import Scratch
from agent_engine.engine.scoring.verdicts import Counts, Verdict, clipped, from_output, from_value

_MAX_RETURNED_BYTES = 10_000_000


def main() -> None:
    # Not the worker's child, nor in its group: Ray kills those outright when a worker exits.
    if os.fork():
        os._exit(0)
    # The worker reads our stderr to its end, to learn of a failure to start.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    line = socket.socket(fileno=0)
    with suppress(processes.Abandoned, EOFError, pickle.UnpicklingError, ConnectionError):
        order = pickle.load(line.makefile("rb"))
        with tempfile.TemporaryDirectory(prefix="scorer-", ignore_cleanup_errors=True) as top:
            try:
                verdict = _score(Path(top).resolve(), *order)
            except OSError as error:
                verdict = Verdict("broken", f"The scorer could not be started: {error}")
        line.sendall(msgspec.json.encode(verdict))


def _score(
    top: Path, name: str, changes: Changes, encoded: str, pack: int, files: Index
) -> Verdict:
    recipe, given = msgspec.json.decode(encoded, type=Recipe), {*files, *changes}
    stage, scratch = recipe.stages[name], Scratch(top, recipe)
    hidden = dict.fromkeys(() if name == "holdout" else recipe.held_out)
    scratch.lay_out(pack, files, changes | hidden)
    command = stage.command or _prepare_call(scratch, stage.function or "", changes)
    scratch.isolate(command)
    env = scratch.env()
    if stage.counts_tests:
        report = shlex.quote(f"--junitxml={scratch.side / 'junit.xml'}")
        env["PYTEST_ADDOPTS"] = f"{report} --continue-on-collection-errors --maxfail=0"
        env["GOFLAGS"] = "-v"
    ran = processes.run(
        scratch.argv(command), scratch.copy, env, recipe.timeout_s, recipe.memory_mb, lifeline=0
    )
    output = "\n".join(filter(None, [ran.stdout.text.rstrip(), ran.stderr.text.rstrip()]))
    # The same words for the same fault, wherever it ran.
    output = re.sub(r"(?m)^.*generated xml file: .*\n?", "", output)
    output = output.replace(f"{scratch.seen_at}/", "").replace(f"{scratch.side}/", "")
    if ran.exceeded:
        said = clipped(f"It was stopped at its {ran.exceeded}.\n{output}")
        verdict = Verdict("timeout" if ran.timed_out else "failed", said)
    elif ran.code:
        verdict = faults.of_failure(ran, command, output, recipe, given)
    elif stage.function:
        verdict = _returned(scratch.side / "returned", output, is_check=name == "check")
    elif stage.counts_tests or name == "check":
        verdict = Verdict("silent", clipped(output))
    else:
        verdict = from_output(ran.stdout.text, output)
    if stage.counts_tests and not ran.exceeded:
        counts = _count(scratch, command, output, given)
        verdict.counts = counts and Counts(
            counts.passed, counts.total, _added(pack, files, changes)
        )
    verdict.isolation = scratch.isolation
    return verdict


def _prepare_call(scratch: Scratch, function: str, changes: Changes) -> str:
    paths = scratch.recipe.material
    if paths is not None:
        paths = sorted(path for path in {*paths, *changes} if changes.get(path, ()) is not None)
    (scratch.side / "function").write_bytes(pickle.dumps((function.encode("latin-1"), paths)))
    script = scratch.side / "hooks" / "call_function.py"
    return shlex.join([sys.executable, str(script), str(scratch.side)])


def _returned(file: Path, output: str, is_check: bool) -> Verdict:
    try:
        with file.open("rb") as returned:
            value = json.loads(returned.read(_MAX_RETURNED_BYTES))
    except OSError, ValueError:
        return Verdict(
            "failed", clipped(f"The process ended before the scorer returned.\n{output}")
        )
    return from_value(True if is_check and value is None else value, output)


def _count(scratch: Scratch, command: str, output: str, given: set[str]) -> Counts | None:
    written = (
        path
        for path in scratch.copy.rglob("*.xml")
        if path.relative_to(scratch.copy).as_posix() not in given
    )
    # A second pytest overwrites the report of the first.
    several = len(re.findall(r"[;&\n]", command)) and len(counting.RUNNERS.findall(command)) > 1
    reported = counting.from_reports([scratch.side / "junit.xml"]) or counting.from_reports(written)
    counts = (None if several else reported) or counting.from_summary(output)
    return counts or (Counts(0, 0) if counting.RUNNERS.search(command) else None)


def _added(pack: int, files: Index, changes: Changes) -> int:
    added = 0
    for path, splices in changes.items():
        offset, size = files.get(path, (0, 0))
        before = os.pread(pack, size, offset)
        after = b"" if splices is None else spliced(before.decode(), splices).encode()
        added += counting.defined_in(after) - counting.defined_in(before)
    return max(added, 0)


if __name__ == "__main__":
    main()
