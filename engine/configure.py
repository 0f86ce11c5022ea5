"""Checks a run's options against the models and policies, before any money is spent."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from agent_engine.engine.budget import Limits
from agent_engine.engine.config import FALLBACK, ModelChoice, RunConfig
from agent_engine.engine.errors import UsageError
from agent_engine.engine.models.endpoints import LOCAL, Endpoint, resolve_model
from agent_engine.engine.models.pricing import Price, Rates, find_price
from agent_engine.engine.options import MAX_BRANCHES, RunOptions
from agent_engine.engine.policies import Policies
from agent_engine.engine.session import CUSTOM_MODEL, NO_MODEL, Session
from agent_engine.engine.wiring.compiled import Wiring, load_wiring
from agent_engine.engine.wiring.plans import BY_STRATEGY
from agent_engine.engine.wiring.problems import suggest


@dataclass(frozen=True)
class Models:
    by_role: dict[str, ModelChoice]
    pricing_dir: Path

    @property
    def embedded(self) -> list[str]:
        """The repositories of the models that run on this machine."""
        labels = {model.label.partition(":") for model in self.by_role.values()}
        return sorted(name for provider, _, name in labels if provider == LOCAL)

    @property
    def unpriced(self) -> list[str]:
        return sorted({model.label for model in self.by_role.values() if model.price is None})

    def check_cap(self, max_cost: float | None) -> None:
        if max_cost is not None and self.unpriced:
            raise UsageError(
                f"A dollar cap cannot be enforced, as {self.unpriced[0]} has no known price. Add "
                f"its price in {self.pricing_dir}, or cap calls or tokens instead."
            )

    def warnings(self) -> list[str]:
        small = [
            f"{repo} is a small model for trying things out. Expect weak answers and verdicts."
            for repo in self.embedded
        ]
        return small + [
            f"{label} has no known price, so the cost is not reported and no dollar cap covers it."
            for label in self.unpriced
        ]


def check_models(options: RunOptions, session: Session) -> None:
    """The part of `choose_models` that is quick, as it needs no prices."""
    for spec in _specs(options).values():
        _endpoint(spec, session)


def client_modules(model: str | None, session: Session) -> list[str]:
    """What a worker will import in order to call a hosted model. An SDK takes most of a second."""
    with suppress(UsageError):
        if isinstance(found := _endpoint(model, session), Endpoint) and found.provider != LOCAL:
            name = "anthropic_clouds" if found.protocol == "anthropic" else "openai_chat"
            return [f"agent_engine.engine.models.{name}"]
    return []


def check_registered(wiring: Wiring, session: Session) -> None:
    for strategy in wiring.strategies.values():
        if strategy.kind not in session.kinds:
            mend = suggest(strategy.kind, session.kinds)
            raise UsageError(
                f'Strategy "{strategy.id}": there is no kind "{strategy.kind}". {mend}'
            )
        for op in strategy.ops.values():
            needs_code = op.implementation != "model" and not op.implementation.startswith(
                BY_STRATEGY
            )
            if needs_code and op.implementation not in session.implementations:
                raise UsageError(
                    f'Op "{op.name}" of "{strategy.id}" needs the implementation '
                    f'"{op.implementation}". Register it with `register_implementation`.'
                )


def _specs(options: RunOptions) -> dict[str, str | None]:
    judge = options.judge_model or options.model
    spares = {f"{FALLBACK}{n}": spec for n, spec in enumerate(options.fallback_models or ())}
    return {**(options.models or {}), **spares, "main": options.model, "judge": judge}


def _endpoint(spec: str | None, session: Session) -> Endpoint | str:
    if spec == NO_MODEL:
        return NO_MODEL
    if spec in (None, CUSTOM_MODEL) and session.has_provider:
        return CUSTOM_MODEL
    if spec == CUSTOM_MODEL:
        raise UsageError(
            "This run's model is an `llm_provider`. Go on from Python with that provider, "
            "or name another model."
        )
    return resolve_model(spec, session.env)


def choose_models(options: RunOptions, session: Session, data_dir: Path) -> Models:
    pricing_dir = data_dir / "pricing"

    def choose(spec: str | None) -> ModelChoice:
        if spec == NO_MODEL:
            return ModelChoice(NO_MODEL, Price((Rates(0, 0, 0, 0, 0),)))
        model = _endpoint(spec, session)
        label = model if isinstance(model, str) else model.label
        return ModelChoice(label, find_price(model, pricing_dir))

    specs = _specs(options)
    chosen = {spec: choose(spec) for spec in set(specs.values())}
    models = Models({role: chosen[spec] for role, spec in specs.items()}, pricing_dir)
    models.check_cap(options.max_cost)
    return models


def configure(
    options: RunOptions, models: Models, snapshot: str, policies: Policies, scored: bool = False
) -> RunConfig:
    """With `scored`, scores come from the user's scorer, in units of its own."""
    wiring = load_wiring(snapshot)
    strategy = wiring.strategy(wiring.root)
    if strategy.kind == "beam":
        algorithm = strategy.workflow.algorithm
        branches = (options.width or algorithm.width) * (options.branch or algorithm.branch)
        if branches > MAX_BRANCHES:
            raise UsageError(f"width x branch is {branches:,}; the limit is {MAX_BRANCHES:,}.")
        if options.min_score is not None and not scored and not 0 <= options.min_score <= 1:
            raise UsageError(
                f"min_score is {options.min_score:g}, but the judge's scores run from 0 to 1. "
                "For 9 out of 10, write 0.9."
            )
    # Priced calls are capped by default even beside a model that has no price.
    priced = any(model.price is not None for model in models.by_role.values())
    limits = Limits(
        max_calls=options.max_calls or policies.budget.max_calls,
        max_tokens=options.max_tokens,
        max_cost=options.max_cost or (policies.budget.max_cost if priced else None),
        max_seconds=options.max_seconds,
    )
    given = options.given() | {"model": models.by_role["main"].label}
    return RunConfig(
        given, snapshot, models.by_role, limits, msgspec.structs.asdict(policies.signals)
    )
