"""What a call costs, in whole nanodollars, so that budgets add up exactly."""

import json
import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from agent_engine.engine.attempts import Tokens
from agent_engine.engine.errors import UsageError
from agent_engine.engine.models.endpoints import LOCAL, Endpoint
from agent_engine.engine.models.vendors import DEFAULT_PROVIDERS, VENDORS

_NANO = 10**9
_MILLION = 10**6


class Rates(Struct, frozen=True, gc=False):
    """Nanodollars per million tokens, for a call with more than `above` input tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    above: int = 0


class Price(Struct, frozen=True):
    # In rising order of `above`. One tier prices all of a call's tokens.
    tiers: tuple[Rates, ...]
    per_request: int = 0

    def cost(self, tokens: Tokens) -> int:
        """The bill for one call, rounded up. A call that used no tokens is free."""
        if not (tokens.input or tokens.output):
            return 0
        rates = self.tiers[0]
        for tier in self.tiers:
            if tokens.input > tier.above:
                rates = tier
        fresh = tokens.input - tokens.cache_read - tokens.cache_write
        total = (
            (fresh * rates.input if fresh > 0 else 0)
            + tokens.cache_read * rates.cache_read
            + tokens.cache_write * rates.cache_write
            + tokens.output * rates.output
        )
        return self.per_request - (-total // _MILLION)

    def worst(self, input_bound: int, max_output: int) -> int:
        """The most that a call within these limits can cost, whatever is cached."""
        most = 0
        for tier in self.tiers:
            if input_bound > tier.above or not tier.above:
                dearest = max(tier.input, tier.cache_read, tier.cache_write)
                most = max(most, input_bound * dearest + max_output * tier.output)
        return self.per_request - (-most // _MILLION)


def find_price(model: Endpoint | str, pricing_dir: Path) -> Price | None:
    """The price of an endpoint or a label such as `openai:NAME`, or None if it is unpriced."""
    label = model if isinstance(model, str) else f"{model.provider}:{model.name}"
    base_url = "" if isinstance(model, str) else model.base_url
    provider, _, name = label.partition(":")
    overrides = _read_overrides(pricing_dir)
    if price := overrides.get(label.lower()) or overrides.get(name.lower()):
        return price
    if provider == LOCAL or not name:
        return None
    hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    return _published_price(provider, name, base_url, hour)


class _Dollars(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """Dollars per million tokens. A cache class with no price costs the same as input."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None

    def rates(self, above: int) -> Rates:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        return Rates(_nano(self.input), _nano(self.output), _nano(read), _nano(write), above)


class _Tier(_Dollars):
    above_input_tokens: int


class _Override(_Dollars):
    per_request: Decimal = Decimal(0)
    tiers: list[_Tier] = []


class _PricingFile(Struct, forbid_unknown_fields=True):
    models: dict[str, Any]
    description: str = ""


def _nano(dollars: Decimal) -> int:
    if not (dollars.is_finite() and 0 <= dollars <= _MILLION):
        raise ValueError(f"{dollars} is not a price between 0 and 1,000,000")
    return math.ceil(dollars * _NANO)


def _read_overrides(pricing_dir: Path) -> dict[str, Price]:
    prices: dict[str, Price] = {}
    sources: dict[str, str] = {}
    for path in sorted(pricing_dir.glob("[!.]*.[jJ][sS][oO][nN]")):
        place = str(path)
        try:
            text = path.read_text(encoding="utf-8-sig")
            document = json.loads(text, object_pairs_hook=_without_repeats)
            for model, entry in msgspec.convert(document, _PricingFile).models.items():
                place, name = f"{path}: {model!r}", model.strip().lower()
                if name in sources:
                    raise UsageError(f"{place} is also priced in {sources[name]}. Keep one.")
                prices[name] = _override_price(msgspec.convert(entry, _Override))
                sources[name] = path.name
        except UnicodeDecodeError:
            raise UsageError(f"{place}: not UTF-8 text. Save it as UTF-8.") from None
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{place}, line {error.lineno}: not valid JSON ({error.msg}). "
                "Write one object, with no comments or trailing commas."
            ) from None
        except (OSError, RecursionError, ValueError) as error:
            raise UsageError(
                f'{place}: {error}. Write dollars per million tokens, as in {{"models": '
                '{"openai:NAME": {"input": 2, "output": 10, "cacheRead": 0.1}}}.'
            ) from None
    return prices


def _without_repeats[T](pairs: list[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} appears twice")
        found[key] = value
    return found


def _override_price(entry: _Override) -> Price:
    starts = [tier.above_input_tokens for tier in entry.tiers]
    if len(set(starts)) < len(starts) or min(starts, default=1) < 1:
        raise ValueError("each tier needs its own aboveInputTokens, above 0")
    tiers = [entry.rates(0), *(tier.rates(tier.above_input_tokens) for tier in entry.tiers)]
    return Price(tuple(sorted(tiers, key=lambda tier: tier.above)), _nano(entry.per_request))


@lru_cache(maxsize=256)
def _published_price(provider: str, name: str, base_url: str, now: datetime) -> Price | None:
    from genai_prices.data_snapshot import get_snapshot

    if (vendor := VENDORS.get(provider)) and vendor.self_hosted:
        return None
    # The host that serves a model sets its price. Behind an unknown host, its vendor does.
    sources: list[tuple[str | None, str | None]]
    sources = [(None, base_url), (vendor.priced_as or provider if vendor else provider, None)]
    # These two also stand for gateways. Any other charges its own price for another's model.
    if provider in DEFAULT_PROVIDERS:
        sources.append((None, None))
    if provider == "vertex":
        name = name.removeprefix("google/")
    if provider == "bedrock":
        # Mantle's names lack the date and version that the same model has in the price list.
        same = re.compile(rf"(?:regional\.)?({re.escape(name)}(-\d{{8}})?-v?\d:\d)")
        listed = get_snapshot().find_provider("", "aws", None).models
        name = next((found[1] for one in listed if (found := same.fullmatch(one.id))), name)
    for provider_id, url in sources:
        try:
            _, info = get_snapshot().find_provider_model(name, None, provider_id, url)
        except LookupError:
            continue
        # A run keeps one price, so a model with off-peak hours is held to its dearest.
        day = (_convert(info.get_prices(now + timedelta(hours=hour))) for hour in range(24))
        return max(filter(None, day), key=lambda price: price.worst(1000, 1000), default=None)
    return None


def _convert(published: Any) -> Price | None:
    if published.input_mtok is None and any(vars(published).values()):
        return None  # Priced by the hour or the page.
    classes = {
        "input": published.input_mtok or Decimal(0),
        "output": published.output_mtok or Decimal(0),
        "cache_read": published.cache_read_mtok,
        "cache_write": published.cache_write_mtok,
    }
    starts = {tier.start for rate in classes.values() for tier in getattr(rate, "tiers", ())}
    tiers = tuple(
        _Dollars(**{name: _rate_above(rate, start) for name, rate in classes.items()}).rates(start)
        for start in sorted({0, *starts})
    )
    return Price(tiers, _nano((published.requests_kcount or Decimal(0)) / 1000))


def _rate_above(rate: Any, start: int) -> Any:
    if not hasattr(rate, "tiers"):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)
