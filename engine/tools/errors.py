"""Why an agent failed. A journal holds an error's code, from which any process rebuilds it."""

from typing import ClassVar

from agent_engine.engine.errors import EngineError


class AgentError(EngineError):
    # The run's `stop_reason`.
    code: ClassVar[str] = "agent_error"
    by_code: ClassVar[dict[str, type[AgentError]]] = {}

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code is not None:
            cls.code, cls.by_code[code] = code, cls


class ToolError(AgentError, code="tool_failed"):
    """Raise it in a tool to tell the model what is wrong. The call is not retried."""


class RouterError(AgentError):
    """No one tool fits the intent."""


class ToolNotFoundError(RouterError, code="tool_not_found"):
    pass


class AmbiguousIntentError(RouterError, code="ambiguous_intent"):
    pass


class SchemaValidationError(AgentError, code="invalid_arguments"):
    pass


class ExecutionTimeoutError(AgentError, code="tool_timeout"):
    pass


class AbortedError(AgentError, code="cancelled"):
    """The run was cancelled, or a call was cut off and may have taken effect."""


class CircuitOpenError(AgentError, code="circuit_open"):
    pass


class GuardrailError(AgentError, code="guardrail"):
    pass


class RateLimitError(GuardrailError, code="rate_limit"):
    pass


class PermissionDeniedError(GuardrailError, code="denied"):
    pass


class VerifyError(AgentError, code="unverified"):
    pass


class OrchestratorError(AgentError, code="team_failed"):
    pass


class LLMError(AgentError, code="model_failed"):
    pass


class IntegrationError(AgentError, code="tools_unavailable"):
    """A toolset is unknown, or one of its MCP servers cannot be reached."""


class RecallError(AgentError, code="memory_failed"):
    """The embedder failed, or did not give one vector for each text."""


class WorkflowError(AgentError):
    """The run stopped for a reason outside the agent, such as its budget or a pause."""
