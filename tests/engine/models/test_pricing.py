import json
from pathlib import Path

import msgspec
import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_engine import engine
from agent_engine.engine.attempts import Tokens
from agent_engine.engine.errors import UsageError
from agent_engine.engine.models.endpoints import VENDORS, Endpoint
from agent_engine.engine.models.pricing import Price, Rates, find_price

BUNDLED = Path(engine.__file__).parent / "defaults" / "pricing"
CALLS = [Tokens(1000, 50, 800), Tokens(272_000, 9), Tokens(272_001, 999, 1000, 70_000)]


def write_prices(folder, models, name="mine.json"):
    (folder / name).write_text(json.dumps({"models": models}))


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "google", "perplexity", "groq"])
def test_costs_agree_with_genai_prices_to_the_nanodollar(vendor):
    checked = 0
    for model in next(each for each in providers if each.id == vendor).models:
        if (price := find_price(f"{vendor}:{model.id}", BUNDLED)) is None:
            continue
        for tokens in CALLS:
            usage = Usage(
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cache_read,
                cache_write_tokens=tokens.cache_write,
            )
            expected = calc_price(usage, model.id, provider_id=vendor).total_price * 10**9
            assert 0 <= price.cost(tokens) - expected < 1, model.id
        checked += 1
    assert checked >= 5


counts = st.integers(0, 10**6)
rates = st.integers(0, 10**11)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(rates, rates, rates, rates, counts), min_size=1), *[counts] * 6)
def test_the_worst_case_is_never_below_the_cost(tiers, fresh, read, written, output, spare, fee):
    first, *rest = tiers
    price = Price((Rates(*first[:4]), *(Rates(*t) for t in sorted(rest, key=lambda t: t[4]))), fee)
    tokens = Tokens(fresh + read + written, output, read, written)
    assert price.worst(tokens.input + spare, output + spare) >= price.cost(tokens)


def test_the_default_models_are_priced_and_survive_the_journal():
    for provider in ("openai", "anthropic"):
        price = find_price(f"{provider}:{VENDORS[provider].default_model}", BUNDLED)
        assert price.cost(Tokens(1, 1)) > 0
        assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(price))), Price) == price


@pytest.mark.parametrize(
    "label",
    [
        "openai:team-default",
        "local:gpt-6.2-sol",
        "custom",
        "ollama:gpt-6.2-sol",
        "groq:gpt-6.2-sol",
    ],
)
def test_an_unknown_or_embedded_model_is_unpriced(label, tmp_path):
    assert find_price(label, tmp_path / "missing") is None


def test_a_known_host_sets_the_price_and_otherwise_the_vendor_does():
    gateway = Endpoint("openai", "claude-sonnet-5-6", "http://localhost:1/v1")
    assert find_price(gateway, BUNDLED) == find_price("anthropic:claude-sonnet-5-6", BUNDLED)
    hosted = Endpoint("openai", "llama-3.3-70b-versatile", "https://api.groq.com/openai/v1")
    assert find_price(hosted, BUNDLED) == find_price(f"groq:{hosted.name}", BUNDLED) is not None


def test_an_override_prices_by_class_tier_and_request(tmp_path):
    tier = {"aboveInputTokens": 1000, "input": 6, "output": 20}
    entry = {"input": 3, "output": 10, "cacheRead": 0.3, "perRequest": 0.001, "tiers": [tier]}
    write_prices(tmp_path, {"GPT-6.2-sol": entry})
    price = find_price("openai:gpt-6.2-sol", tmp_path)
    assert price.cost(Tokens(1000, 10, 800)) == 200 * 3000 + 800 * 300 + 10 * 10_000 + 10**6
    assert price.cost(Tokens(1001, 10)) == 1001 * 6000 + 10 * 20_000 + 10**6
    assert price.cost(Tokens()) == 0


def test_a_label_wins_over_a_bare_name_and_a_windows_file_is_read(tmp_path):
    text = '{"models": {"m": {"input": 1, "output": 1},\r\n"openai:m": {"input": 0, "output": 0}}}'
    (tmp_path / "Prices.JSON").write_text(text, encoding="utf-8-sig")
    assert find_price("openai:m", tmp_path).cost(Tokens(5, 5)) == 0
    assert find_price("anthropic:m", tmp_path).cost(Tokens(5, 5)) == 10_000


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('{"input": 1}', "output"),
        ('{"input": 1, "output": 1, "cache_read": 1}', "cache_read"),
        ('{"input": -1, "output": 1}', "-1 is not a price"),
        ('{"input": NaN, "output": 1}', "not a price"),
        ('{"input": "$1", "output": 1}', "input"),
        ('{"input": 1, "output": 1, "input": 2}', "twice"),
        ('{"input": 1\n,}', "line 2"),
    ],
)
def test_a_bad_override_names_its_file_and_cause(entry, cause, tmp_path):
    (tmp_path / "mine.json").write_text(f'{{"models": {{"m": {entry}}}}}')
    with pytest.raises(UsageError, match=rf"mine\.json.*{cause}"):
        find_price("openai:m", tmp_path)


def test_two_files_cannot_price_one_model(tmp_path):
    for name in ("a.json", "b.json"):
        write_prices(tmp_path, {"m": {"input": 1, "output": 1}}, name)
    with pytest.raises(UsageError, match=r"also priced in a\.json"):
        find_price("openai:m", tmp_path)


@pytest.mark.parametrize(
    ("name", "version"),
    [("anthropic.claude-haiku-4-5", "-20251001-v1:0"), ("openai.gpt-oss-120b", "-1:0")],
)
def test_a_model_on_bedrock_has_its_price_under_its_short_name_too(name, version):
    price = find_price(f"bedrock:{name}", BUNDLED)
    assert price is not None and price == find_price(f"bedrock:{name}{version}", BUNDLED)
