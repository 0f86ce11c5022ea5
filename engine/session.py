"""What a client lends to its runs and no journal may hold: keys, addresses and code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal

from agent_engine.engine.gates import Gate
from agent_engine.engine.models.endpoints import KEY_NAMES
from agent_engine.engine.models.messages import LlmProvider
from agent_engine.engine.scope import Strategy

if TYPE_CHECKING:
    from agent_engine.engine.credentials import Codec

# The worker pool, a plain Ray task, or the process that registered it.
type Placement = Literal["pool", "task", "caller"]

# The label of a user's own `llm_provider`.
CUSTOM_MODEL: Final = "custom"
# The model of a run that calls none, and so needs no key.
NO_MODEL: Final = "none"


@dataclass(frozen=True, slots=True)
class OpContext:
    """An implementation's optional second argument. (run_id, op_id) is an idempotency key."""

    run_id: str
    op_id: str
    config: dict[str, Any]
    attachments: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class Implementation:
    # Or its name, as "module:function". None in the cluster's copy, if it stays with the caller.
    function: Callable[..., Any] | str | None
    placement: Placement = "pool"
    idempotent: bool = False
    timeout_s: float | None = None
    resources: dict[str, float] = field(default_factory=dict)
    # Whether its context holds the texts that were attached to the run.
    reads_attachments: bool = False


@dataclass(frozen=True, slots=True)
class Sources:
    """Where artifacts come from, besides the data directory."""

    overlay_dir: Path | None = None
    # Paths and JSON texts of the artifacts that plugins have added.
    added: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Panel:
    id: str
    title: str
    workspace: str
    # A route's path, which starts with "/", or the name of a feed.
    source: str


@dataclass(frozen=True, slots=True)
class Web:
    """What plugins add to the HTTP server. Each function is given the engine that serves."""

    # Each returns a FastAPI APIRouter.
    routes: tuple[Callable[[Any], Any], ...] = ()
    # Async generator functions that yield JSON, by name.
    feeds: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    panels: dict[str, Panel] = field(default_factory=dict)


@dataclass(slots=True)
class Session:
    id: str
    sources: Sources
    env: dict[str, str] = field(repr=False)
    provider: LlmProvider | None = None
    provider_placement: Placement = "pool"
    implementations: dict[str, Implementation] = field(default_factory=dict)
    kinds: dict[str, Strategy | str] = field(default_factory=dict)
    gates: list[Gate] = field(default_factory=list)
    # Who hears each run's streamed text: the op's id, the offset and the text. They stay here.
    listeners: dict[str, Callable[[str, int, str], object]] = field(default_factory=dict)
    web: Web = field(default_factory=Web)
    codec: Codec | None = None
    # Set where a run's own key and address have been laid over `env`: the keys that were there.
    replaced_keys: list[str] | None = field(default=None, repr=False)

    @property
    def has_provider(self) -> bool:
        """True also in the cluster's copy, which lacks a provider that stays with the caller."""
        return self.provider is not None or self.provider_placement == "caller"

    @property
    def secrets(self) -> list[str]:
        keys = [value for name, value in self.env.items() if name in KEY_NAMES]
        return keys + (self.replaced_keys or [])


def client_of(session_id: str) -> str:
    """A client publishes a new session, "CLIENT/N", whenever something more is registered."""
    return session_id.rpartition("/")[0]
