"""An agent's model call, under each of the four execution types."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from agent_engine.engine.errors import OpError
from agent_engine.engine.expressions import Facts
from agent_engine.engine.models.schemas import validator_for
from agent_engine.engine.pending import Pending
from agent_engine.engine.scope import MODEL, Scope
from agent_engine.engine.values import Json, decode, encode
from agent_engine.strategies.machine.shapes import Agent, Execution, OutputField, Voting
from agent_engine.strategies.machine.templates import render_text

_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "object": "object",
}
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Call:
    agent: Agent
    input: Json
    # One of the run's `models`, or None for its main one.
    role: str | None

    def facts(self) -> dict[str, Json]:
        model = self.agent.model
        provider, _, name = (model.spec or "").partition(":")
        about = {"provider": provider, "name": name, "max_tokens": model.max_tokens}
        return {
            "input": self.input,
            "model": model.params | about,
            "tools": [],
        }

    def texts(self, facts: Facts) -> tuple[str, str]:
        """The system text and the user's."""
        prompt = self.agent.prompt
        parts = (prompt.user, prompt.instruction_suffix, prompt.post_history_instructions)
        rendered = (render_text(part, facts).removesuffix("\n") for part in parts)
        system = render_text(prompt.system, facts).removesuffix("\n")
        return system, "\n\n".join(filter(None, rendered))

    def settings(self, scope: Scope) -> dict[str, Json]:
        """The fields of the request other than its messages."""
        model, prompt = self.agent.model, self.agent.prompt
        request: dict[str, Json] = {"op": prompt.name}
        if model.params:
            request["params"] = model.params
        if model.max_tokens and not scope.options.max_output_tokens:
            request["max_output_tokens"] = model.max_tokens
        if prompt.output:
            request["schema"] = _object_schema(prompt.output)
        return request


async def execute(scope: Scope, call: Call, execution: Execution) -> Json:
    request = call.settings(scope) | {"messages": opening(*call.texts(call.facts()))}
    backoffs = None
    if execution.type == "retry":
        jitter = execution.jitter
        backoffs = [
            round(wait * scope.random.uniform(1 - jitter, 1 + jitter), 3)
            for wait in execution.backoffs
        ]

    def sample() -> Pending[Json]:
        return scope.call(MODEL, model=call.role, request=request, backoffs=backoffs)

    if execution.type == "parallel":
        replies, errors = await _settle([sample() for _ in range(execution.n_samples)])
        if not replies:
            raise errors[0]
        return {"results": [_as_output(reply) for reply in replies], "count": len(replies)}
    if execution.type == "mdap_voting":
        voting = call.agent.voting
        if voting.parsing:
            request.pop("schema", None)
        limits = execution.model_copy(update=voting.mdap.model_dump(exclude_unset=True))
        return await _vote(scope, sample, voting, limits)
    return _as_output(await sample())


def opening(system: str, user: str) -> list[Json]:
    """Some providers refuse a request with no user turn."""
    turns = [("system", system), ("user", user)] if system and user else [("user", system or user)]
    return [{"role": role, "content": text} for role, text in turns]


def _as_output(reply: Json) -> Json:
    return {"content": reply} if isinstance(reply, str) else reply


async def _settle(samples: list[Pending[Json]]) -> tuple[list[Json], list[OpError]]:
    replies, errors = [], []
    for sample in samples:
        try:
            replies.append(await sample)
        except OpError as error:
            errors.append(error)
    return replies, errors


async def _vote(
    scope: Scope, sample: Callable[[], Pending[Json]], voting: Voting, limits: Execution
) -> Json:
    """Sample until one answer leads by k_margin, or else take the commonest."""
    votes: Counter[bytes] = Counter()
    drawn, lead, fault = 0, 0, ""
    while lead < limits.k_margin and drawn < limits.max_candidates:
        # No fewer than these can decide it, so drawing them at once wastes none.
        count = min(limits.k_margin - lead, limits.max_candidates - drawn)
        drawn += count
        replies, errors = await _settle([sample() for _ in range(count)])
        fault = errors[-1].message if errors else fault
        for reply in replies:
            try:
                votes[msgspec.json.encode(_ballot(reply, voting, limits), order="sorted")] += 1
            except ValueError as error:
                fault = str(error).partition("\n")[0]
        first, second, *_ = [count for _, count in votes.most_common(2)] + [0, 0]
        lead = first - second
    if not votes:
        raise OpError("invalid_reply", f"None of {drawn} samples was usable. The last: {fault}")
    scope.note("vote", {"samples": drawn, "votes": sorted(votes.values(), reverse=True)})
    return decode(votes.most_common(1)[0][0])


def _ballot(reply: Json, voting: Voting, limits: Execution) -> Json:
    """What a sample votes for. Raises ValueError if it is to be discarded."""
    longest = limits.max_response_tokens
    if longest and len(encode(reply)) // _CHARS_PER_TOKEN > longest:
        raise ValueError(f"it is longer than {longest} tokens")
    ballot = {} if voting.parsing else _as_output(reply)
    for name, field in voting.parsing.items():
        if (found := re.search(field.pattern, reply, re.DOTALL)) is None:
            raise ValueError(f'nothing in it matches the pattern of "{name}"')
        text = next((group for group in found.groups() if group is not None), found[0])
        ballot[name] = (
            text if field.type == "str" else decode(text.lower() if field.type == "bool" else text)
        )
    if voting.validation:
        validator_for(encode(voting.validation)).validate(ballot)
    return ballot


def _object_schema(fields: dict[str, OutputField]) -> Json:
    # Left open: a prompt may ask for more fields than its author listed.
    return {
        "type": "object",
        "properties": {name: _schema(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.required],
    }


def _schema(field: OutputField) -> Json:
    schema: Json = {"type": _TYPES[field.type]} if field.type in _TYPES else {}
    if field.properties and field.type != "list":
        schema = _object_schema(field.properties)
    if field.type == "list":
        schema["items"] = _schema(field.items) if field.items else {}
    if field.enum:
        schema["enum"] = field.enum
    if schema and not field.required:
        schema = {"anyOf": [schema, {"type": "null"}]}
    return schema | ({"description": field.description} if field.description else {})
