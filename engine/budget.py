"""Budgets: the worst case of a call is held before it is sent, and the real bill replaces it.

Money is counted in whole nanodollars, so that totals are exact in any order.
"""

from typing import NamedTuple

from msgspec import Struct

NANODOLLARS = 1_000_000_000
# The option that caps each field of an Amount, and the stop reason when it is reached.
CAPS = ("max_calls", "max_tokens", "max_cost")
GROUP = "group_"


class Amount(NamedTuple):
    calls: int = 0
    tokens: int = 0
    nanodollars: int = 0

    def plus(self, other: Amount, times: int = 1) -> Amount:
        return Amount(
            self[0] + other[0] * times, self[1] + other[1] * times, self[2] + other[2] * times
        )

    def within(self, other: Amount) -> bool:
        return self[0] <= other[0] and self[1] <= other[1] and self[2] <= other[2]


class Spend(Struct, omit_defaults=True, gc=False):
    """What one attempt cost, or at worst could, or a running total of these."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    nanodollars: int = 0

    def add(self, other: Spend, sign: int = 1) -> None:
        self.calls += sign * other.calls
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        self.cache_read_tokens += sign * other.cache_read_tokens
        self.nanodollars += sign * other.nanodollars

    @property
    def amount(self) -> Amount:
        return Amount(self.calls, self.input_tokens + self.output_tokens, self.nanodollars)


class Limits(Struct, omit_defaults=True):
    max_calls: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None

    def left(self, used: Amount) -> Amount:
        """What remains of each cap. Where there is no cap, more than anyone could use."""
        cost = None if self.max_cost is None else round(self.max_cost * NANODOLLARS)
        caps = Amount(*(2**62 if c is None else c for c in (self.max_calls, self.max_tokens, cost)))
        return caps.plus(used, -1)


def times_within(left: Amount, each: Amount) -> tuple[int, str]:
    """How many times `each` fits in what is left, and the cap that decides it."""
    fits = [
        (max(have, 0) // need, cap)
        for have, need, cap in zip(left, each, CAPS, strict=True)
        if need
    ]
    return min(fits, default=(2**62, CAPS[0]))


class Ledger:
    """A run's running totals."""

    def __init__(self) -> None:
        self.spent = Spend()
        # What is spent, plus the worst case of every call in flight.
        self.held = Spend()

    def hold(self, worst: Spend) -> None:
        self.held.add(worst)

    def settle(self, worst: Spend, bill: Spend) -> None:
        self.held.add(worst, -1)
        self.held.add(bill)
        self.spent.add(bill)
