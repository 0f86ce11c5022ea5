"""How many tests passed, from JUnit XML or from the summary of a well-known runner."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from agent_engine.engine.scoring.verdicts import Counts

# These always report counts, so a run without any was cut short.
RUNNERS = re.compile(r"\b(pytest|py\.test|unittest|jest|vitest|mocha|rspec|(?:go|cargo) test)\b")
# How a test begins in Python, a doctest, Rust, Go, JavaScript, Java and C#.
_DEFINITION = re.compile(
    rb"^[ \t]*+(?:(?:async )?def test|>>> |#\[(?:\w+::)?test\b|func Test|(?:it|test)\([\"'`]"
    rb"|@Test\b|\[(?:Fact|Test|TestMethod)\])",
    re.M,
)
_MAX_REPORT_BYTES = 50_000_000
_TALLY = re.compile(r"(\d+) (passed|failed|errors?|xfailed|xpassed)\b")
# Lines that read like "3 passed, 1 failed": pytest, Jest, Vitest, cargo.
_TALLY_LINES = (
    r"^=* ?(?:\d+ [\w ]+, )*\d+ \w+ in [\d.]+s.*",
    r"^ *Tests:? +\d+ (?:passed|failed).*",
    r"^test result: \w+\. .*",
)
# Each names some of `total`, `passed`, `failed`, `errors` and `skipped`.
_SUMMARIES = (
    # Node's test runner, and tape.
    r"^[#\u2139] pass +(?P<passed>\d+)(?:\n[#\u2139] fail +(?P<failed>\d+))?"
    r"(?:\n[#\u2139] cancelled (?P<errors>\d+))?",
    # Mocha.
    r"^ +(?P<passed>\d+) passing.*(?:\n +\d+ pending)?(?:\n +(?P<failed>\d+) failing)?",
    # RSpec and ExUnit.
    r"^(?P<total>\d+) (?:examples?|tests?), (?P<failed>\d+) failures?"
    r"(?:, (?P<skipped>\d+) (?:pending|skipped))?",
    # Maven. Its lines for single classes go on to give a time.
    r"Tests run: (?P<total>\d+), Failures: (?P<failed>\d+), Errors: (?P<errors>\d+), "
    r"Skipped: (?P<skipped>\d+)$",
    # dotnet test.
    r"Failed: +(?P<failed>\d+), Passed: +(?P<passed>\d+),",
    # CTest.
    r"% tests passed, (?P<failed>\d+) tests? failed out of (?P<total>\d+)",
)


def defined_in(source: bytes) -> int:
    return len(_DEFINITION.findall(source))


def from_reports(paths: Iterable[Path]) -> Counts | None:
    outcomes: list[set[str]] = []
    found = False
    for path in paths:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_REPORT_BYTES:
            continue
        try:
            report = ElementTree.parse(path).getroot()
        except ElementTree.ParseError, ValueError, LookupError:
            continue
        if report.tag in ("testsuite", "testsuites"):
            found = True
            outcomes += [{child.tag for child in case} for case in report.iter("testcase")]
    failed = sum(bool(tags & {"failure", "error"}) for tags in outcomes)
    passed = sum(not tags & {"failure", "error", "skipped"} for tags in outcomes)
    return Counts(passed, passed + failed) if found else None


def from_summary(output: str) -> Counts | None:
    output = "\n".join(line[:300] for line in output.splitlines())
    return _unittest(output) or _tallied(output) or _summarised(output) or _listed(output)


def _unittest(output: str) -> Counts | None:
    # The last one: a test may print anything, but the runner speaks after it.
    runs = re.findall(r"^Ran (\d+) tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN)(.*)", output, re.M)
    if not runs:
        return None
    ran, details = runs[-1]
    said = Counter({name: int(n) for name, n in re.findall(r"(\w[\w ]*)=(\d+)", details)})
    total = max(int(ran) - said["skipped"] - said["expected failures"], 0)
    failed = said["failures"] + said["errors"]
    # Each failed subtest is reported, but `Ran` counts their test once.
    headings = re.findall(r"^(?:FAIL|ERROR): (\w+ \(\S+\))", output, re.M)
    if len(headings) == failed:
        failed = len(set(headings))
    return Counts(max(total - failed - said["unexpected successes"], 0), total)


def _tallied(output: str) -> Counts | None:
    for pattern in _TALLY_LINES:
        if lines := re.findall(pattern, output, re.M):
            tally = [(int(n), word) for n, word in _TALLY.findall(" ".join(lines))]
            passed = sum(n for n, word in tally if word in ("passed", "xpassed"))
            return Counts(passed, sum(n for n, word in tally if word != "xfailed"))
    return None


def _summarised(output: str) -> Counts | None:
    for pattern in _SUMMARIES:
        said: Counter[str] = Counter()
        for match in re.finditer(pattern, output, re.M):
            said.update({name: int(n or 0) for name, n in match.groupdict().items()})
        if said:
            failed = said["failed"] + said["errors"]
            passed = said["passed"] or max(said["total"] - said["skipped"] - failed, 0)
            return Counts(passed, passed + failed)
    return None


def _listed(output: str) -> Counts | None:
    """A line for each test: go test, and TAP."""
    for good, bad in (
        (r"^--- PASS: ", r"^--- FAIL: |^FAIL\s.*\[\w+ failed\]"),
        (r"^ok \d+(?!.*# *(?i:skip))", r"^not ok \d+(?!.*# *(?i:todo))"),
    ):
        passed, failed = (len(re.findall(pattern, output, re.M)) for pattern in (good, bad))
        if passed or failed:
            return Counts(passed, passed + failed)
    return None
