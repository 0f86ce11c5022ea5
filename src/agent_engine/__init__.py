"""Beam search over language-model calls, on one machine or a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_engine.actors.bus import Bus as Bus
    from agent_engine.actors.client import AgentEngine as AgentEngine
    from agent_engine.actors.context import BootstrapContext as BootstrapContext
    from agent_engine.actors.context import StrategyModule as StrategyModule
    from agent_engine.actors.context import SystemContext as SystemContext
    from agent_engine.engine.attempts import Tokens as Tokens
    from agent_engine.engine.credentials import ModelConfig as ModelConfig
    from agent_engine.engine.credentials import ModelConfigFile as ModelConfigFile
    from agent_engine.engine.errors import ConflictError as ConflictError
    from agent_engine.engine.errors import DivergenceError as DivergenceError
    from agent_engine.engine.errors import EngineError as EngineError
    from agent_engine.engine.errors import NotFoundError as NotFoundError
    from agent_engine.engine.errors import OpError as OpError
    from agent_engine.engine.errors import StoreError as StoreError
    from agent_engine.engine.errors import UsageError as UsageError
    from agent_engine.engine.gates import Ask as Ask
    from agent_engine.engine.gates import Deny as Deny
    from agent_engine.engine.gates import Gate as Gate
    from agent_engine.engine.gates import OpCall as OpCall
    from agent_engine.engine.gates import Rewrite as Rewrite
    from agent_engine.engine.models.messages import LlmProvider as LlmProvider
    from agent_engine.engine.models.messages import Message as Message
    from agent_engine.engine.models.messages import ModelReply as ModelReply
    from agent_engine.engine.models.messages import ModelRequest as ModelRequest
    from agent_engine.engine.options import RunOptions as RunOptions
    from agent_engine.engine.results import RunResult as RunResult
    from agent_engine.engine.session import OpContext as OpContext
    from agent_engine.engine.views.metastore import MetaStore as MetaStore
    from agent_engine.engine.wiring.registry import Registry as Registry
    from agent_engine.serve.http.session_client import RemoteEngine as RemoteEngine
    from agent_engine.strategies.conversation.messages import Messages as Messages
    from agent_engine.strategies.conversation.steps import Step as Step

__version__ = "0.3.0"

# Imported on first use, so that the command line and each worker load only what they need.
_HOMES = {
    "AgentEngine": "actors.client",
    "Ask": "engine.gates",
    "BootstrapContext": "actors.context",
    "Bus": "actors.bus",
    "ConflictError": "engine.errors",
    "Deny": "engine.gates",
    "DivergenceError": "engine.errors",
    "EngineError": "engine.errors",
    "Gate": "engine.gates",
    "LlmProvider": "engine.models.messages",
    "Message": "engine.models.messages",
    "Messages": "strategies.conversation.messages",
    "MetaStore": "engine.views.metastore",
    "ModelConfig": "engine.credentials",
    "ModelConfigFile": "engine.credentials",
    "ModelReply": "engine.models.messages",
    "ModelRequest": "engine.models.messages",
    "NotFoundError": "engine.errors",
    "OpCall": "engine.gates",
    "OpContext": "engine.session",
    "OpError": "engine.errors",
    "Registry": "engine.wiring.registry",
    "RemoteEngine": "serve.http.session_client",
    "Rewrite": "engine.gates",
    "RunOptions": "engine.options",
    "RunResult": "engine.results",
    "Step": "strategies.conversation.steps",
    "StrategyModule": "actors.context",
    "SystemContext": "actors.context",
    "Tokens": "engine.attempts",
    "UsageError": "engine.errors",
    "StoreError": "engine.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
