"""The settings in policies/: retries, limits, default budgets, logging and warnings.

Each field comes from the last of these to name it: the bundled file, the data directory's, the
overlay's. The bundled files spell out the defaults below for users to edit.
"""

import json
import random
import re
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from agent_engine.engine.errors import UsageError
from agent_engine.engine.wiring.problems import suggest

Positive = Annotated[float, Meta(gt=0, le=1e12)]  # The bound keeps out Infinity.
Wait = Annotated[float, Meta(ge=0, le=86_400)]
Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(gt=0, le=1)]

_jitter = random.Random()  # Not the global generator, which a plugin may seed.


class Policy(Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class RetryPolicy(Policy, frozen=True):
    max_attempts: Count = 4
    max_reasks: Annotated[int, Meta(ge=0)] = 2
    timeout_s: Positive = 600.0
    outage_s: Positive = 600.0
    backoff_s: Wait = 0.5
    max_backoff_s: Wait = 30.0

    def backoff(self, attempt: int) -> float:
        """Seconds to wait after failed attempt number `attempt`, counted from 1."""
        longest = min(self.backoff_s * 2.0 ** min(attempt - 1, 60), self.max_backoff_s)
        return _jitter.uniform(longest / 2, longest)


class LimitPolicy(Policy, frozen=True):
    requests_per_minute: Positive | None = None
    tokens_per_minute: Count | None = None
    concurrency: Count = 256
    first_burst: Count = 64
    max_pause_s: Positive = 300.0
    breaker_failures: Count = 5
    probe_after_s: Positive = 1.0
    max_probe_after_s: Positive = 30.0


class BudgetPolicy(Policy, frozen=True):
    max_cost: Positive = 5.0
    max_calls: Count = 2000


class LoggingPolicy(Policy, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"


class SignalPolicy(Policy, frozen=True):
    saturation_share: Share = 0.8
    failure_share: Share = 0.5


class _Resilience(Policy, frozen=True):
    retry: RetryPolicy = RetryPolicy()
    budget: BudgetPolicy = BudgetPolicy()
    limits: LimitPolicy = LimitPolicy()
    # Each holds the fields of `limits` in which a provider differs.
    providers: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


class Policies(Struct, frozen=True):
    retry: RetryPolicy = RetryPolicy()
    budget: BudgetPolicy = BudgetPolicy()
    logging: LoggingPolicy = LoggingPolicy()
    signals: SignalPolicy = SignalPolicy()
    limits: LimitPolicy = LimitPolicy()
    providers: dict[str, LimitPolicy] = msgspec.field(
        default_factory=lambda: {"local": LimitPolicy(concurrency=1)}
    )

    def limit_for(self, provider: str) -> LimitPolicy:
        return self.providers.get(provider.lower(), self.limits)


def policy_folders(data_dir: Path, overlay_dir: Path | None) -> list[Path]:
    roots = [Path(__file__).with_name("defaults"), data_dir, overlay_dir]
    return [root / "policies" for root in roots if root is not None]


def load_policies(data_dir: Path, overlay_dir: Path | None = None) -> Policies:
    folders = policy_folders(data_dir, overlay_dir)
    resilience = load_policy(folders, "resilience.json", _Resilience)
    shared = msgspec.to_builtins(resilience.limits)
    return Policies(
        retry=resilience.retry,
        budget=resilience.budget,
        logging=load_policy(folders, "logging.json", LoggingPolicy),
        signals=load_policy(folders, "signal-analysis.json", SignalPolicy),
        limits=resilience.limits,
        providers={
            name: msgspec.convert(shared | fields, LimitPolicy)
            for name, fields in resilience.providers.items()
        },
    )


def load_policy[P: Policy](folders: list[Path], name: str, kind: type[P]) -> P:
    # Every run reads the files, so that an edit applies at once, but few need to check them.
    paths = [f"{folder}/{name}" for folder in folders]
    return cast(P, _merged(tuple((path, _text(path)) for path in paths), cast(Any, kind)))


@lru_cache(maxsize=32)
def _merged(files: tuple[tuple[str, str], ...], kind: type[Policy]) -> Policy:
    merged: dict[str, Any] = {}
    for path, text in files:
        fields = _parsed(path, text)
        if isinstance(fields, dict) and isinstance(level := fields.get("level"), str):
            fields["level"] = level.lower()
        policy = _check(path, "", fields, kind)
        if isinstance(policy, _Resilience):
            for provider, limits in policy.providers.items():
                _check(path, f"providers.{provider}", limits, LimitPolicy)
            fields["providers"] = {key.lower(): value for key, value in policy.providers.items()}
        merged = _merge(merged, fields)
    return msgspec.convert(merged, kind)


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except FileNotFoundError:
        return "{}"
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None


def _parsed(path: str, text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path}: is not valid JSON ({error}). Mend it, or delete it for the defaults."
        ) from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON readers keep the last of two values, and the one dropped may be a spending cap."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{json.dumps(name)} appears twice")
    return dict(pairs)


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


def _check[P: Policy](path: str, section: str, fields: Any, kind: type[P]) -> P:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        cause, _, at = str(error).partition(" - at `$")
    steps = re.findall(r"\w+", at)
    owner: Any = kind
    for step in steps:
        owner = _fields(owner).get(step)
    place = ".".join(filter(None, [section, *steps]))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        mend = suggest(unknown[1], _fields(owner))
        name = json.dumps(f"{place}.{unknown[1]}".lstrip("."))
        raise UsageError(f"{path}: {name} is not a setting. {mend}")
    if choices := get_args(owner) if get_origin(owner) is Literal else ():
        cause = f"Expected one of {', '.join(choices)}"
    subject = f'"{place}"' if place else "the file"
    raise UsageError(
        f"{path}: {subject} is wrong. {cause}. Change it, or remove it for the default."
    )


def _fields(kind: Any) -> dict[str, Any]:
    if not (isinstance(kind, type) and issubclass(kind, Struct)):
        return {}
    return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
