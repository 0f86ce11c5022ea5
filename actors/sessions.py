"""Carries a session's keys and code to every node.

They go through Ray's in-memory key-value store, which outlives any one actor and which neither the
dashboard nor the logs show. A runtime environment would be on show in both.
"""

import io
import pickle
import site
import sys
import sysconfig
from dataclasses import replace
from functools import lru_cache
from types import ModuleType
from typing import Any

import ray.cloudpickle
from ray.experimental import internal_kv

from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.functions import QuotesAnnotations
from agent_engine.engine.session import Session

_NAMESPACE = b"agent-engine"
cloudpickle: Any = ray.cloudpickle


def publish(session: Session) -> None:
    remote = {
        key: replace(implementation, function=None)
        for key, implementation in session.implementations.items()
        if implementation.placement == "caller"
    }
    shipped = replace(session, implementations=session.implementations | remote, listeners={})
    if session.provider is not None and not _can_ship(session):
        shipped = replace(shipped, provider=None, provider_placement="caller")
    try:
        packed = _pack(shipped)
    except Exception as error:
        raise UsageError(
            f"Something registered with the engine cannot be sent to Ray ({error}). Register an "
            'implementation that holds live objects with placement="caller".'
        ) from error
    internal_kv._internal_kv_put(session.id, packed, namespace=_NAMESPACE)


def withdraw(session_id: str) -> None:
    internal_kv._internal_kv_del(session_id, namespace=_NAMESPACE)


@lru_cache(maxsize=256)
def fetch(session_id: str) -> Session:
    packed = internal_kv._internal_kv_get(session_id, namespace=_NAMESPACE)
    if packed is None:
        raise EngineError("The client that started this run has stopped. Resume the run.")
    try:
        session: Session = pickle.loads(packed)
    except Exception as error:
        raise UsageError(f"Registered code cannot be loaded on the cluster: {error!r}.") from error
    return session


def _can_ship(session: Session) -> bool:
    # A provider that holds a connection or a lock can only run where it was made.
    try:
        return session.provider_placement != "caller" and bool(_pack(session.provider))
    except Exception:
        return False


class _Pickler(QuotesAnnotations, cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A cached function pickles as its name, which only an installed module can answer to."""
        if type(value) is type(fetch) and value.__module__ in (
            "__main__",
            *cloudpickle.list_registry_pickle_by_value(),
        ):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _pack(value: object) -> bytes:
    """The user's own modules go by value, since a node may share no disk with this one."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _own_modules() if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(packed := io.BytesIO()).dump(value)
        return packed.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _own_modules() -> list[ModuleType]:
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and not file.startswith(installed)
        and name == module.__name__ != "__main__"
        and name.partition(".")[0] not in ("agent_engine", "ray")
    ]
