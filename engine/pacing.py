"""Learn a provider's unstated limit from its 429s.

Calls go out unpaced until one is refused. From then on they are spaced evenly, at just under the
rate that the provider was accepting. The pace creeps up through a calm spell, then climbs fast
until the next refusal, so a limit that has risen is found. The longer the provider's Retry-After,
the dearer a refusal, and the longer the calm. The first 429 may be a fluke, so it earns none.

A provider that twice refuses at the same number of calls in flight limits concurrency, not rate.
That number becomes a window, which grows in the same way.

A pace far below a rate that has worked may have come from random 429s, or from a short spell of
them. So it is dropped, and none is learned until they come thick and fast. If that is soon, the
limit really has fallen.

The constants were tuned on the simulated providers in tests/engine/test_pacing.py.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass

# An event loop wakes late, so a schedule may be caught up by this much.
TIMER_SLACK_S = 0.02

_CUT = 0.96
_CLIMBED = 1.2
_CUT_AFTER_CLIMB = 0.85
_CREEP = 0.06
_SLOWEST = 1 / 60
_SHORTEST_HOLD_S = 0.05
_LONGEST_HOLD_S = 30.0
_FORGET_S = 600.0
_FUTILE_BELOW = 0.7
# Refusals are thick when each is followed by fewer replies than this, so many times over.
_REPLIES_THAT_EXCUSE = 3
_THICK = 5
_SOON_S = 10.0
_SUSTAINED_S = 3.0


@dataclass(slots=True)
class _Limit:
    """A learned pace or window, which grows with the time spent using it."""

    base: float = math.inf
    calm_s: float = 0.0
    step_s: float = 1.0
    age_s: float = 0.0

    def now(self) -> float:
        if self.age_s < self.calm_s:
            return self.base * (1 + _CREEP * self.age_s / self.calm_s)
        steps = (self.age_s - self.calm_s) / self.step_s
        return self.base * (1 + _CREEP * (self.calm_s > 0) + 0.12 * steps + 0.07 * steps**2)


@dataclass(slots=True)
class _Episode:
    """A run of 429s that has one cause, and so teaches one lesson."""

    began: float
    latest: float  # When its latest round of refusals began.
    pace: _Limit  # The pace and the window that were refused.
    window: _Limit
    cut: float
    peak: int
    rounds: int = 0
    blocked_s: float = 0.0
    accepted: int = 0  # The running total at `began`.
    in_flight: int = 0


class Pacing:
    def __init__(self) -> None:
        self._accepted = 0
        self._recent: deque[float] = deque(maxlen=8192)  # When the calls not refused were sent.
        self._latency = 0.0
        self._peak = 0  # The most in flight at any reply since the last refusal.
        # While refusals are taken to be random, how many are not yet excused by replies.
        self._doubts: float | None = None
        self._ever_refused = False
        self._dropped_at = -math.inf
        self._unpaced = 0.0  # The best rate that was sustained with no pace.
        self._forget()

    def _forget(self) -> None:
        self.ready = -math.inf  # When the next call may go.
        self.window = math.inf  # How many may be in flight.
        self.earned = 0.0  # How many more than the first burst may be, up to the ceiling.
        self._pace, self._window = _Limit(), _Limit()
        self._best_rate = self._outgrown = 0.0
        self._lap = -math.inf, 0  # A time, and the running total then.
        self._most_in_flight = 0
        self._episode: _Episode | None = None
        self._previous: _Episode | None = None

    def sent(self, now: float) -> None:
        self._accepted += 1
        self._recent.append(now)
        if self._episode is None:
            if (seconds := now - self._lap[0]) >= _SUSTAINED_S:
                self._unpaced = max(self._unpaced, (self._accepted - self._lap[1]) / seconds)
                self._lap = now, self._accepted
            return
        pace = self._pace.now()
        if now - self._episode.latest > _FORGET_S and now - self.ready > 1:
            self._forget()
            self._unpaced = 0.0
        elif self._is_futile(pace, self._episode):
            self._forget()
            self._doubts, self._dropped_at = 0.0, now
            if self._unpaced == math.inf:
                self._unpaced = 0.0
        else:
            self.ready = max(self.ready, now - TIMER_SLACK_S) + 1 / pace
            self._pace.age_s += 1 / pace

    def withdrawn(self, sent_at: float) -> None:
        self._accepted -= 1
        index = bisect_left(self._recent, sent_at)
        if index < len(self._recent) and self._recent[index] == sent_at:
            del self._recent[index]

    def answered(self, latency: float, in_flight: int) -> None:
        self._latency += (latency - self._latency) / 8
        if self._doubts:
            self._doubts = max(self._doubts - 1 / _REPLIES_THAT_EXCUSE, 0.0)
        if in_flight > self._peak:
            self._peak = in_flight
        if self.earned < in_flight:  # Only room that is in use has been put to the test.
            self.earned += 1
        if in_flight + 1 >= self.window:
            self._window.age_s += latency / self.window
            self.window = int(self._window.now())

    def refused(self, now: float, sent_at: float, in_flight: int, pause: float) -> None:
        self.withdrawn(sent_at)
        first, self._ever_refused = not self._ever_refused, True
        if first and not in_flight:
            return  # One call, out alone, says nothing about a rate.
        if self._doubts is not None:
            self._doubts += 1
            if self._doubts < max(_THICK, in_flight / 4):
                return
            self._doubts = None
            if now - self._dropped_at < _SOON_S:
                self._unpaced = 0.0
        episode = self._episode
        if episode is None or self._is_over(episode, sent_at):
            episode = self._begin(now)
        elif sent_at > episode.latest:
            episode.rounds += 1
            episode.latest = now
        if episode.rounds == 0:
            # Each refusal of the first round shows that one call fewer was accepted.
            episode.accepted = self._accepted - self._sent_after(episode.began)
            episode.in_flight = in_flight
            self._learn(episode, pause)
        self._peak = 0
        # Later rounds only wait longer: a window that is used up refuses any pace.
        hold = max(1 / self._pace.base, _SHORTEST_HOLD_S) * 2.0 ** min(episode.rounds, 20)
        self.ready = max(self.ready, episode.latest + min(hold, _LONGEST_HOLD_S))
        episode.blocked_s = max(self.ready, now + pause) - episode.began

    def _sent_after(self, time: float) -> int:
        return len(self._recent) - bisect_right(self._recent, time)

    def _is_futile(self, pace: float, episode: _Episode) -> bool:
        if pace < self._best_rate * _FUTILE_BELOW and self.window == math.inf:
            return True
        allowed = min(pace, self.window / (self._latency or 1.0))
        # Not before the provider answers again.
        return allowed < self._unpaced * _FUTILE_BELOW and self._sent_after(episode.latest) > _THICK

    def _is_over(self, episode: _Episode, sent_at: float) -> bool:
        accepted_since = self._sent_after(episode.latest) - self._sent_after(sent_at)
        return accepted_since > 0 and sent_at > episode.began + _span(self._pace.base)

    def _begin(self, now: float) -> _Episode:
        previous = self._previous = self._episode
        cut = _CUT
        if previous is not None:
            self._most_in_flight = max(self._most_in_flight, previous.in_flight)
            if self._pace.age_s < self._pace.calm_s / 5:  # The last cut was too small.
                cut = max(previous.cut**2, 0.5)
        self._episode = _Episode(now, now, self._pace, self._window, cut, self._peak)
        return self._episode

    def _learn(self, episode: _Episode, pause: float) -> None:
        span = _span(episode.pace.now())
        rate = (self._sent_after(episode.began - span) - self._sent_after(episode.began)) / span
        window, calm_s = math.inf, 0.0
        if (previous := self._previous) is None:
            pace = max(rate, 1.0) * 0.98
            if not (rate or self._latency) and self._dropped_at == -math.inf:
                # With nothing accepted it may be a mere spell, so this pace is dropped, once.
                self._unpaced = math.inf
        else:
            # The provider had nothing to spare at either end, so it allows at least this.
            proven = (episode.accepted - previous.accepted) / (episode.began - previous.began)
            pace = _safe_pace(episode, previous, rate, proven)
            if episode.pace.now() > episode.pace.base * _CLIMBED:
                self._outgrown = episode.pace.base
            elif self._outgrown < episode.pace.base * _CUT:
                pace = max(pace, self._outgrown)  # Try a pace that worked before going lower.
            self._best_rate = max(self._best_rate, min(pace, proven))
            if episode.in_flight >= max(1, 0.8 * proven * self._latency):
                window = _safe_window(episode, self._most_in_flight)
            if window < math.inf and episode.window.base < math.inf:
                # The window is what binds, so the pace must leave it room.
                pace = max(pace, min(episode.pace.now(), 2 * pace))
            # An estimate that has just trebled is far from settled.
            if pace < 3 * episode.pace.base or window < math.inf:
                calm_s = max(30 * pause, 4.0, min(400 / pace, 60.0))
        self._pace = _Limit(pace, calm_s, step_s=max(0.13, 4 / pace))
        round_trip = max(self._latency, 0.5)
        self._window = _Limit(window, max(calm_s, 100 * round_trip / window), step_s=round_trip)
        self.window = window
        self.earned = math.inf  # The pace does this job now.


def _safe_pace(episode: _Episode, previous: _Episode, rate: float, proven: float) -> float:
    base, refused = episode.pace.base, episode.pace.now()
    elapsed = episode.began - previous.began
    if elapsed - previous.blocked_s < _span(refused):
        rate = base  # The last pause is inside the span, so the measured rate is too low.
    rate = min(rate, refused)
    climbed = refused > base * _CLIMBED
    pace = max(rate * _CUT_AFTER_CLIMB, min(base, rate)) if climbed else rate * episode.cut
    if previous.blocked_s > max(elapsed / 2, 2):
        pace = min(pace, proven)  # A long window, such as a minute's, was used up in a burst.
    return max(pace, min(proven, refused) * 0.99, _SLOWEST)


def _safe_window(episode: _Episode, most_in_flight: int) -> float:
    def refused_at(limit: float) -> bool:
        # Replies that land while a 429 is on its way blur the count.
        return limit * 0.85 - 1 <= episode.in_flight <= limit

    if episode.peak > episode.in_flight and not refused_at(episode.peak):
        return math.inf
    base = episode.window.base
    window = math.inf if base == math.inf else int(episode.window.now())
    if window > base and refused_at(window):
        return max(base, episode.in_flight)
    if episode.in_flight == window - 1:
        return episode.in_flight
    return episode.in_flight if refused_at(most_in_flight) else math.inf


def _span(pace: float) -> float:
    """The shortest time over which a rate can be measured."""
    return max(1.0, 4 / pace)
