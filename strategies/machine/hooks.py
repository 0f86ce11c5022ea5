"""Hooks: methods of the caller's own objects, each call of which is a journalled op."""

import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agent_engine.engine.callbacks import call_back
from agent_engine.engine.errors import UsageError
from agent_engine.engine.functions import parameters_of
from agent_engine.engine.scope import Scope
from agent_engine.engine.values import Json, encode
from agent_engine.engine.wiring.plans import digest
from agent_engine.strategies.machine.shapes import HookRef

# Each method's parameters. It returns a new value for the one that is marked, or None to keep it.
METHODS = {
    "on_machine_start": ("*context",),
    "on_machine_end": ("context", "*output"),
    "on_state_enter": ("state", "*context"),
    "on_state_exit": ("state", "context", "*output"),
    "on_transition": ("state", "*to", "context"),
    "on_error": ("state", "error", "context"),
    "on_action": ("state", "action", "*context"),
    "on_tool_calls": ("state", "calls", "*context"),
    "on_tool_result": ("state", "result", "*context"),
    "get_tool_provider": (),
}
_LIST_METHODS = "methods"
LIST_TOOLS = "get_tool_definitions"
CALL_TOOL = "execute_tool"


class Hooks:
    """The strategy's side. It asks once which methods exist, so that the others cost nothing."""

    def __init__(self) -> None:
        self._methods: dict[str, list[str]] = {}

    async def discover(self, scope: Scope, refs: list[HookRef]) -> None:
        for ref in refs:
            if ref.name not in self._methods:
                self._methods[ref.name] = await self.ask(scope, ref, _LIST_METHODS, {})

    def having(self, refs: list[HookRef], method: str) -> list[HookRef]:
        return [ref for ref in refs if method in self._methods[ref.name]]

    async def ask(self, scope: Scope, ref: HookRef, method: str, values: dict[str, Json]) -> Json:
        return await call_back(scope, ref.name, method, {"args": ref.args, "values": values})


@dataclass
class HookObject:
    """The caller's side. A class gets one instance for each run and each set of `args`."""

    hooks: Any
    idempotent: bool
    finish: Callable[[Any], Any]
    instances: dict[str, dict[bytes, Any]] = field(default_factory=dict)

    def is_idempotent(self, name: str, input: Json) -> bool:
        return self.idempotent or name in (_LIST_METHODS, LIST_TOOLS)

    def call(self, name: str, input: Json, run_id: str) -> Json:
        hooks, values = self._instance(input["args"], run_id), input["values"]
        if name == _LIST_METHODS:
            return [method for method in METHODS if callable(getattr(hooks, method, None))]
        if name in (LIST_TOOLS, CALL_TOOL):
            return self._provide(
                self.finish(hooks.get_tool_provider(values["state"])), name, values
            )
        method, parameters = getattr(hooks, name), METHODS[name]
        given = dict(values)
        if name == "on_error":
            given["error"] = type(values["error_type"], (Exception,), {})(values["error"])
        if name == "on_action" and len(parameters_of(method)) == 2:
            parameters = parameters[1:]
        returned = self.finish(method(*(given[one.lstrip("*")] for one in parameters)))
        marked = next((one[1:] for one in parameters if one.startswith("*")), "to")
        if returned is not None:
            values[marked] = returned
        if not isinstance(values["context"], dict):
            raise TypeError(f"{name} must return the context or None, not {returned!r:.60}")
        # The context comes back always, as a hook may have changed it in place.
        return {key: values.get(key) for key in ("context", marked)}

    def _provide(self, provider: Any, name: str, values: dict[str, Json]) -> Json:
        if provider is None:
            return None
        if name == LIST_TOOLS:
            listed = self.finish(getattr(provider, name, list)()) or []
            if not all(isinstance(one, dict) and "function" in one for one in listed):
                raise TypeError(f'{name} must return a list of {{"function": {{"name": ...}}}}')
            return listed
        result = self.finish(
            provider.execute_tool(values["name"], values["id"], values["arguments"])
        )
        failed = getattr(result, "is_error", False)
        return {"content": getattr(result, "content", result), "is_error": failed}

    def _instance(self, args: dict[str, Json], run_id: str) -> Any:
        if not (inspect.isclass(self.hooks) or inspect.isroutine(self.hooks)):
            return self.hooks
        made = self.instances.setdefault(run_id, {})
        if (key := encode(args)) not in made:
            made[key] = self.hooks(**args)
        return made[key]


def import_hooks(name: str) -> Any:
    """The class or object that FILE.py:NAME or MODULE:NAME stands for."""
    home, _, attribute = name.rpartition(":")
    try:
        if not home.endswith(".py"):
            return pkgutil.resolve_name(name)
        spec = importlib.util.spec_from_file_location(f"_hooks_{digest(home)}", home)
        assert spec is not None and spec.loader is not None
        # A dataclass looks its module up while it is being defined.
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        finally:
            del sys.modules[spec.name]
        return getattr(module, attribute)
    except Exception as error:
        raise UsageError(
            f'The hooks "{name}" cannot be loaded ({type(error).__name__}: {error}). '
            "Name them as FILE.py:CLASS or MODULE:CLASS."
        ) from error
