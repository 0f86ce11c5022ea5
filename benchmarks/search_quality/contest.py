"""One procedure for all: pick settings on the tuning cases, then measure on other cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from agent_engine.engine.values import Json

# Cases from here on played no part in any tuning.
FIRST_TEST_CASE = 1_000_000


@dataclass(frozen=True)
class Contender:
    name: str
    # Given a case, a number of calls and a setting, returns the quality reached.
    play: Callable[[int, int, Json], float]
    # The settings worth trying for a number of calls.
    settings: Callable[[int], list[Json]]
    # A contender whose own code is slow gets only this share of the cases, and wider intervals.
    share: float = 1.0


@dataclass(frozen=True)
class Estimate:
    mean: float
    # Half the width of its 95% interval.
    margin: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate:
        return cls(fmean(values), 1.96 * stdev(values) / sqrt(len(values)))

    @classmethod
    def of_gain(cls, ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
        """Paired, on the cases that both have played."""
        return cls.of([one - other for one, other in zip(ours, theirs, strict=False)])

    @property
    def verdict(self) -> str:
        if abs(self.mean) <= self.margin:
            return "no detectable difference"
        return "better" if self.mean > 0 else "worse"

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.margin:{spec.lstrip('+')}}"


def tuned(contender: Contender, calls: int, cases: int) -> Json:
    settings = contender.settings(calls)
    if len(settings) == 1:
        return settings[0]
    tuning = range(round(cases * contender.share / 3))
    return max(settings, key=lambda s: sum(contender.play(n, calls, s) for n in tuning))


def measured(contender: Contender, calls: int, setting: Json, cases: int) -> list[float]:
    tests = range(FIRST_TEST_CASE, FIRST_TEST_CASE + round(cases * contender.share))
    return [contender.play(case, calls, setting) for case in tests]
