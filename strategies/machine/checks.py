"""What is wrong with a machine or an agent, found without running it."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal

from pydantic import ValidationError

from agent_engine.engine.documents import Spot
from agent_engine.engine.expressions import ExpressionError, parse_expression
from agent_engine.engine.models.schemas import validator_for
from agent_engine.engine.values import encode
from agent_engine.engine.wiring.problems import Alert, suggest
from agent_engine.engine.wiring.templates import TemplateError
from agent_engine.strategies.machine.shapes import (
    Execution,
    LoopSettings,
    Machine,
    OutputField,
    Shape,
    State,
    Transition,
    Voting,
)
from agent_engine.strategies.machine.templates import check_template

# Fields of FlatAgents that have no use here.
_HARMLESS = {"description", "session_id", "sampling", "expression_engine"}
_TYPES: dict[str, Any] = {"str": str, "int": int, "float": int | float, "bool": bool}
_TEMPLATED = (
    *("input", "output", "output_to_context", "launch_input"),
    *("foreach", "key", "wait_for", "options", "tool_loop"),
)
_FACTS = ("context", "input", "output")


def shaped[S: Shape](shape: type[S], spot: Spot, /, **changes: object) -> S:
    given = {} if spot.value is None else spot.value
    if not isinstance(given, dict):
        raise spot.error("This must be a mapping of names to values.")
    try:
        return shape.model_validate(given | changes)
    except ValidationError as error:
        # Of a union's complaints, the deepest is about the member that was meant.
        problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
    for key in problem["loc"]:
        if spot.at(key).value is not None:
            spot = spot.at(key)
    if problem["type"] == "missing":
        raise spot.error(f'"{problem["loc"][-1]}" is missing. Add it.')
    message = re.sub(r"a valid dictionary( or instance of \w+)?", "a mapping", problem["msg"])
    raise spot.error(f"{message}, not {problem['input']!r:.60}.")


def fields_of(shape: type[Shape]) -> set[str]:
    return {field.alias or name for name, field in shape.model_fields.items()}


def check_fields(
    spot: Spot, known: Collection[str], severity: Literal["error", "warning"] = "warning"
) -> Iterator[Alert]:
    """An error is for where a misspelt field would let through what it was meant to stop."""
    ignored = ", so it is ignored" if severity == "warning" else ""
    for key in spot.value if isinstance(spot.value, dict) else ():
        if key not in known and key not in _HARMLESS:
            unknown = f"There is no such field{ignored}. {suggest(key, known)}"
            yield spot.at(key).alert(unknown, severity)


def check_output(fields: dict[str, OutputField], spot: Spot) -> Iterator[Alert]:
    for name, field in fields.items():
        yield from check_fields(spot.at(name), fields_of(OutputField))
        yield from check_output(field.properties or {}, spot.at(name, "properties"))
        yield from check_output({"items": field.items} if field.items else {}, spot.at(name))
        wanted = _TYPES.get(field.type, object)
        if field.enum and not any(isinstance(choice, wanted) for choice in field.enum):
            never = f"None of these is a {field.type}, so no reply could pass. Change `type`."
            yield spot.at(name, "enum").alert(never)


def check_templates(spot: Spot) -> Iterator[Alert]:
    if isinstance(spot.value, str):
        try:
            check_template(spot.value)
        except TemplateError as error:
            yield spot.alert(str(error))
    elif isinstance(spot.value, dict | list):
        for key in spot.value if isinstance(spot.value, dict) else range(len(spot.value)):
            yield from check_templates(spot.at(key))


def check_voting(voting: Voting, spot: Spot) -> Iterator[Alert]:
    for name, field in voting.parsing.items():
        try:
            re.compile(field.pattern)
        except re.error as error:
            yield spot.at("parsing", name, "pattern").alert(f"Not a regular expression: {error}.")
    try:
        validator_for(encode(voting.validation or {}))
    except ValueError as error:
        yield spot.at("validation").alert(f"Not a JSON Schema: {str(error).splitlines()[0]}.")


def check_machine(machine: Machine, spot: Spot) -> Iterator[Alert]:
    yield from check_templates(spot.at("context"))
    for name, state in machine.states.items():
        yield from _check_state(machine, state, spot.at("states", name))
    reached, waiting = set(), [machine.entry]
    while waiting:
        if (name := waiting.pop()) in machine.states and name not in reached:
            reached.add(name)
            state = machine.states[name]
            waiting += state.recoveries.values()
            waiting += [] if state.is_final else [way.to for way in state.transitions]
    for name in machine.states:
        if name not in reached:
            # Only a warning, as a hook may lead there.
            unreachable = (
                f'This state is unreachable: no transition leads to it from "{machine.entry}".'
            )
            yield spot.at("states", name).alert(unreachable, "warning")


def _check_state(machine: Machine, state: State, spot: Spot) -> Iterator[Alert]:
    yield from check_fields(spot, fields_of(State))
    yield from check_fields(spot.at("execution"), fields_of(Execution))
    yield from check_fields(spot.at("tool_loop"), fields_of(LoopSettings), "error")
    for key in _TEMPLATED:
        yield from check_templates(spot.at(key))
    if isinstance(state.machine, list):
        yield from check_templates(spot.at("machine"))
    targets = [(to, spot.at("on_error", key)) for key, to in state.recoveries.items()]
    for index, transition in enumerate(state.transitions):
        targets.append((transition.to, spot.at("transitions", index, "to")))
        yield from check_fields(spot.at("transitions", index), fields_of(Transition), "error")
        if isinstance(transition.condition, str):
            at = spot.at("transitions", index, "condition")
            yield from _check_condition(transition.condition, at)
    for target, at in targets:
        if target not in machine.states:
            yield at.alert(f'There is no state "{target}". {suggest(target, machine.states)}')
    if not state.transitions and not state.is_final:
        stuck = "Nothing leads on from this state. Add a transition, or `type: final`."
        yield spot.alert(stuck, "warning")
    workers = [key for key in ("agent", "machine", "strategy") if getattr(state, key)]
    if state.foreach is not None and (len(workers) != 1 or len(state.children) > 1):
        yield spot.at("foreach").alert("foreach needs one machine, agent or strategy to run.")
    if state.wait_for and workers:
        yield spot.at(workers[0]).alert("A state that waits runs nothing. Move this to the next.")
    if state.strategy and len(workers) > 1:
        yield spot.at("strategy").alert(f"A state runs a strategy or its {workers[0]}, not both.")
    if state.tool_loop and not state.agent:
        yield spot.at("tool_loop").alert("A tool loop needs an agent.")


def _check_condition(text: str, spot: Spot) -> Iterator[Alert]:
    if text.lstrip().startswith("{{"):
        yield spot.alert("A condition is an expression, not a template. Remove the braces.")
        return
    try:
        names = [path[0] for path in parse_expression(text, loose=True).reads]
    except ExpressionError as error:
        yield spot.alert(str(error))
        return
    for name in dict.fromkeys(names):
        if name not in _FACTS:
            yield spot.alert(
                f'"{name}" is not known here. Write context.{name} for a field, '
                f"or '{name}' for text."
            )
