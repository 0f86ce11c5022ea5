"""One agent's tools, and what stands between a wish to call one and the op that does."""

import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import msgspec
from msgspec import Struct

from agent_engine.engine.errors import OpError
from agent_engine.engine.guardrails.redaction import placeholder_in
from agent_engine.engine.handling import Handling
from agent_engine.engine.models.messages import ToolOffer
from agent_engine.engine.scope import Scope
from agent_engine.engine.tools import errors
from agent_engine.engine.tools.arguments import checked
from agent_engine.engine.tools.errors import AgentError
from agent_engine.engine.tools.router import Router
from agent_engine.engine.tools.spec import CALL, LIST, ToolSpec
from agent_engine.engine.values import Json, encode
from agent_engine.engine.wiring.problems import suggest
from agent_engine.strategies.agent.settings import Settings

# A tool that the strategy carries out itself. It is given the question to ask first, if any.
type OwnTool = Callable[[Scope, Json, str | None], Coroutine[Any, Any, Json]]

_BY_KIND: dict[str, type[AgentError]] = {
    "timeout": errors.ExecutionTimeoutError,
    "denied": errors.PermissionDeniedError,
    "circuit_open": errors.CircuitOpenError,
    "rate_limited": errors.RateLimitError,
    "outcome_unknown": errors.AbortedError,
}
_SUMMARY_CHARS = 120


class Step(Struct, omit_defaults=True):
    """One call of a tool. `code` names the class of its error."""

    tool: str
    arguments: Json
    output: Json = None
    error: str | None = None
    code: str | None = None


class Catalog:
    """What is worked out from a list of tools, once for all runs that have the same."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self.specs = {spec.name: spec for spec in specs}

    @cached_property
    def offers(self) -> str:
        offers = [ToolOffer(s.name, s.description, s.schema) for s in self.specs.values()]
        return encode(offers).decode() if offers else ""

    @cached_property
    def summary(self) -> str:
        return "\n".join(
            f"- {spec.name}: {' '.join(spec.description.split())[:_SUMMARY_CHARS]}"
            for spec in self.specs.values()
        )

    @cached_property
    def router(self) -> Router:
        return Router(list(self.specs.values()))


class Toolkit:
    def __init__(
        self,
        settings: Settings,
        listed: str,
        files: list[str] | None = None,
        own: Mapping[str, OwnTool] = {},
    ) -> None:
        self.settings, self._files, self._own = settings, files, own
        self.every = _catalog(listed, frozenset())
        refused = (name for name, spec in self.every.specs.items() if not self._permits(spec))
        # A model is not told of a tool that it may never use.
        self.offered = _catalog(listed, frozenset(refused))

    @classmethod
    async def open(cls, scope: Scope, settings: Settings, files: list[str] | None = None) -> Self:
        """With `files`, write and edit change no others."""
        return cls(settings, await list_tools(scope, settings), files)

    async def use(
        self,
        scope: Scope,
        name: str,
        arguments: Json,
        *,
        feedback: str | None = None,
        guessed: bool = False,
    ) -> Step:
        """Never raises for the tool's sake. A `guessed` tool that changes things always asks."""
        step = Step(name, arguments)
        try:
            spec = self.find(name)
            step.arguments = checked(spec, arguments)
            if not spec.read_only and (placeholder := placeholder_in(step.arguments)):
                raise errors.GuardrailError(
                    f"{placeholder} stands for something withheld, and must not be written in its "
                    "place. Leave that part as it is, for example by a smaller edit."
                )
            question = _question(name, step.arguments) if self._asks(spec, guessed) else None
            if name in self._own:
                step.output = await self._own[name](scope, step.arguments, question)
            else:
                step.output = await self._call(scope, spec, step.arguments, feedback, question)
        except (AgentError, OpError) as error:
            step.error, step.code = str(error).replace(f'"{CALL}"', f'"{name}"', 1), _code(error)
        scope.note("tool.executed", step)
        return step

    async def helper(self, scope: Scope, name: str, value: Json) -> Json:
        """Call one of the functions among this agent's settings, such as a custom check."""
        toolset, _, _ = name.rpartition("/")
        asked = {"toolset": toolset, "name": name, "helper": value}
        call = scope.call(
            f"{CALL}:{name}",
            asked,
            timeout_s=self.settings.tool_timeout,
            handling=Handling(idempotent=True),
        )
        return output_of(await call)

    def find(self, name: str) -> ToolSpec:
        if name in self.offered.specs:
            return self.offered.specs[name]
        if name in self.every.specs:
            raise errors.PermissionDeniedError(f'This agent is not allowed to use "{name}".')
        mend = suggest(name[:100], self.offered.specs)
        raise errors.ToolNotFoundError(f"There is no tool {name!r:.100}. {mend}")

    def _permits(self, spec: ToolSpec) -> bool:
        return self.settings.guardrails.permits(spec) and not spec.is_among(self.settings.deny)

    def _asks(self, spec: ToolSpec, guessed: bool) -> bool:
        trusted = spec.read_only or (spec.is_among(self.settings.allow) and not guessed)
        return spec.is_among(self.settings.ask) or not trusted

    async def _call(
        self, scope: Scope, spec: ToolSpec, arguments: Json, feedback: str | None, ask: str | None
    ) -> Json:
        asked = {"toolset": spec.toolset, "name": spec.name, "arguments": arguments}
        extra = {"feedback": feedback, "files": self._files, **self.screening}
        call = scope.call(
            f"{CALL}:{spec.name}",
            asked | {name: value for name, value in extra.items() if value is not None},
            timeout_s=spec.timeout_s or self.settings.tool_timeout,
            handling=Handling(
                ask, spec.repeatable, 1 + spec.retries, spec.per_minute, spec.breaker
            ),
        )
        return output_of(await call)

    @property
    def screening(self) -> dict[str, Json]:
        """What the op must take out of a result, before the journal has it."""
        guardrails = self.settings.guardrails
        wanted = {"personal": guardrails.redact_personal, "block_leaks": guardrails.block_leaks}
        return {name: True for name, is_wanted in wanted.items() if is_wanted}


async def list_tools(scope: Scope, settings: Settings) -> str:
    """Every agent starts with this op, so it also counts towards `runs_per_minute`."""
    limit = Handling(per_minute=settings.guardrails.runs_per_minute, wait=False)
    try:
        listed: str = output_of(
            await scope.call(f"{LIST}:{settings.name}", settings.toolsets, handling=limit)
        )
    except OpError as error:
        raise _BY_KIND.get(error.kind, errors.IntegrationError)(error.message) from None
    return listed


def output_of(reply: Json) -> Json:
    if "error" in reply:
        raise named(reply["code"], reply["error"])
    return reply["output"]


def named(code: str | None, message: str) -> AgentError:
    return AgentError.by_code.get(code or "", errors.WorkflowError)(message)


def _code(error: AgentError | OpError) -> str:
    kind = _BY_KIND.get(error.kind, errors.ToolError) if isinstance(error, OpError) else type(error)
    return kind.code


@lru_cache(maxsize=64)
def _catalog(listed: str, without: frozenset[str]) -> Catalog:
    specs = msgspec.json.decode(listed, type=list[ToolSpec])
    return Catalog([spec for spec in specs if spec.name not in without])


def _question(name: str, arguments: Json) -> str:
    """All of the arguments, with nothing in them that a terminal would hide or obey."""
    text = json.dumps(arguments, ensure_ascii=False)
    shown = text if text.isprintable() else json.dumps(arguments)
    return f"Allow {name} {shown}?".replace("\x7f", "\\u007f")
