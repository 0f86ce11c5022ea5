"""What one run of a scorer said, before the rules that need a run's history are applied."""

import json
import math
import re
from typing import Final, Literal

from msgspec import Struct

from agent_engine.engine.values import Json

# The op that runs a scorer.
SCORE: Final = "@score"
EXPECTED: Final = (
    'The last line of output must be a number, such as 0.3, or JSON such as {"score": 0.3, '
    '"feedback": "too slow"}.'
)
_FEEDBACK_CHARS = 6000
_NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf(?:inity)?)"
_NEARLY_A_SCORE = re.compile(
    rf"(?:[\w .-]{{1,40}}[:=]\s*|.{{0,40}}\bscore(?: is)?\s+|[(\[]|np\.\w+\(|tensor\()?"
    rf"{_NUMBER}(?:(?:\s*[,/]\s*|\s+){_NUMBER})*+\s*(?:%|[mnuµ]?s|sec\w*|[km]?b|bytes)?[)\]]?"
    r"|\{.*\bscore\b.*|none|null",
    re.IGNORECASE,
)


class Counts(Struct, frozen=True, omit_defaults=True):
    passed: int
    # Skipped tests are left out.
    total: int
    # How many more tests the candidate's files define than they did at the start.
    added: int = 0


class Verdict(Struct, omit_defaults=True):
    # "silent" is exit 0 without a score: a pass, unless this scorer gives numbers.
    kind: Literal["number", "pass", "silent", "failed", "timeout", "malformed", "broken"]
    feedback: str = ""
    number: float | None = None
    counts: Counts | None = None
    isolation: str | None = None
    # The scorer is at fault, and no other candidate would fare better.
    hopeless: bool = False


def from_output(stdout: str, output: str) -> Verdict:
    """Of a command that exited with 0."""
    # A progress bar ends its lines with carriage returns.
    last = stdout.strip().replace("\r", "\n").rpartition("\n")[2].removeprefix("\ufeff").strip()
    if re.fullmatch(_NUMBER, last, re.IGNORECASE):
        return from_value(float(last), output)
    try:
        value = json.loads(last)
    except ValueError, RecursionError:
        value = None
    if isinstance(value, dict):
        return from_value(value, output)
    if _NEARLY_A_SCORE.fullmatch(last[:200]):
        said = f"The scorer's last line was {last!r:.200}. {EXPECTED}"
        return Verdict("malformed", said, hopeless=":" in last or "=" in last)
    denies = last.lower().rstrip(".!") in ("false", "fail", "failed")
    return Verdict("failed" if denies else "silent", clipped(output))


def from_value(value: Json, output: str = "") -> Verdict:
    """Of what a function returned, or a last line held."""
    score = value
    if isinstance(value, dict):
        score = value.get("score")
        if (said := value.get("feedback")) is not None:
            output = said if isinstance(said, str) else json.dumps(said)
    if isinstance(score, bool):
        return Verdict("pass" if score else "failed", clipped(output))
    if not isinstance(score, int | float):
        return Verdict("malformed", f"The scorer gave {value!r:.200}. {EXPECTED}")
    if abs(score) > 1e300 or math.isnan(score):
        return Verdict("failed", clipped(f"The score is not a finite number.\n{output}"))
    return Verdict("number", clipped(output), float(score))


def clipped(output: str) -> str:
    """The start and, above all, the end, where runners put their summaries."""
    output = output.strip().encode(errors="replace").decode()
    if len(output) <= _FEEDBACK_CHARS:
        return output
    head = _FEEDBACK_CHARS // 3
    return f"{output[:head]}\n[...]\n{output[head - _FEEDBACK_CHARS :]}"
