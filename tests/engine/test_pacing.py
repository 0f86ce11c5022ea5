"""The limiter against providers that do not state their limit, on a simulated clock."""

import itertools
import random
from collections import Counter

import pytest

from tests.engine.simulated_provider import at_most_at_once, fixed_window, simulate, token_bucket

with_and_without_retry_after = pytest.mark.parametrize("retry_after", [1, None])


@with_and_without_retry_after
@pytest.mark.parametrize("latency", [0.05, 0.5, 1, 2])
@pytest.mark.parametrize("spread", [0, 0.5])
def test_uses_nine_tenths_of_fifty_a_second_with_few_refusals(retry_after, latency, spread):
    for admits in (token_bucket(50), fixed_window(50), fixed_window(50, phase=0.6)):
        outcome = simulate(admits, 1500, latency, retry_after, spread=spread)
        assert outcome.rate() >= 45
        assert outcome.refused_share < 0.05


@with_and_without_retry_after
@pytest.mark.parametrize("provider", [token_bucket, fixed_window])
@pytest.mark.parametrize(("rate", "calls"), [(5, 1500), (500, 10_000)])
def test_finds_a_much_lower_or_higher_rate(retry_after, provider, rate, calls):
    outcome = simulate(provider(rate), calls, 0.2, retry_after, spread=0.5)
    assert outcome.rate() >= 0.75 * rate
    assert outcome.refused_share < 0.05


@with_and_without_retry_after
@pytest.mark.parametrize("limit", [4, 20, 100])
def test_finds_a_limit_on_concurrency(retry_after, limit):
    outcome = simulate(at_most_at_once(limit), 3000, 2, retry_after, spread=0.5)
    assert outcome.rate() >= 0.8 * limit / 2
    assert outcome.refused_share < 0.05


@with_and_without_retry_after
@pytest.mark.parametrize(("later", "calls"), [(200, 15_000), (10, 2000)])
def test_follows_a_limit_that_changes(retry_after, later, calls):
    outcome = simulate(token_bucket(lambda now: 50 if now < 20 else later), calls, 0.5, retry_after)
    assert outcome.rate(since=60) >= 0.9 * later
    assert outcome.refused_share < 0.06


@with_and_without_retry_after
@pytest.mark.parametrize("refused", [0, 1000])
def test_one_stray_refusal_costs_little(retry_after, refused):
    count = itertools.count()
    stray = simulate(lambda *_: next(count) != refused, 5000, 1, retry_after, spread=0.5)
    clean = simulate(lambda *_: True, 5000, 1, retry_after, spread=0.5)
    assert stray.finished < clean.finished + 2


def test_refusals_at_random_do_not_wear_the_pace_down_to_nothing():
    rng = random.Random(1)
    outcome = simulate(lambda *_: rng.random() > 0.1, 5000, 0.5, None)
    assert outcome.rate(since=outcome.finished / 2) > 10


@with_and_without_retry_after
@pytest.mark.parametrize("seed", range(3))
def test_refusals_at_random_do_not_hold_a_light_load_back(retry_after, seed):
    rng = random.Random(seed)
    assert simulate(lambda *_: rng.random() > 0.02, 1500, 0.2, retry_after, demand=5).rate() > 4.5


@with_and_without_retry_after
@pytest.mark.parametrize("demand", [5, 13])
def test_short_spells_of_refusals_do_not_hold_a_light_load_back(retry_after, demand):
    rng = random.Random(1)

    def admits(now, _):
        return rng.random() > 0.02 and now % 120 < 118

    outcome = simulate(admits, 400 * demand, 0.2, retry_after, demand=demand)
    by_minute = Counter(at // 60 for at in outcome.admitted)
    assert min(by_minute[minute] for minute in range(6)) > 0.6 * 60 * demand


@with_and_without_retry_after
@pytest.mark.parametrize("spell_s", [0.1, 2])
def test_refusals_before_the_first_reply_do_not_hold_the_pace_low(retry_after, spell_s):
    rng = random.Random(1)

    def admits(now, _):
        return rng.random() > 0.02 and now > spell_s

    assert simulate(admits, 600, 0.2, retry_after, demand=10).finished < 70


def test_a_provider_that_refuses_everything_for_a_while_is_asked_rarely_then_used_again():
    outcome = simulate(lambda now, _: now > 120, 2000, 0.5, None)
    assert len(outcome.refused) < 64 + 15
    assert outcome.finished < 240


def test_an_explicit_concurrency_still_backs_off():
    outcome = simulate(token_bucket(50), 3000, 0.5, 1, concurrency=1000)
    assert sum(at > 0.5 for at in outcome.refused) < 30
    assert outcome.rate() >= 45
