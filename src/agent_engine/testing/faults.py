"""The ways in which a model call goes wrong, as values that a script returns or raises."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from agent_engine.engine.models.messages import ModelReply
from agent_engine.engine.values import Json


@dataclass(eq=False)
class Fault(Exception):
    """Made by the methods below. An error status has the shape of the SDKs' own errors."""

    kind: Literal["status", "hang", "drop", "cut", "raw", "no_usage"]
    text: str = ""
    status_code: int | None = None
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def status(
        status: int,
        message: str = "Scripted failure",
        *,
        code: str | None = None,
        retry_after: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Fault:
        """An HTTP error, such as `status(429, code="insufficient_quota")`."""
        wait = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
        return Fault("status", message, status, code, {**wait, **(headers or {})})

    @staticmethod
    def hang() -> Fault:
        return Fault("hang")

    @staticmethod
    def drop() -> Fault:
        """The connection closes with no answer."""
        return Fault("drop")

    @staticmethod
    def cut_stream(text: str = "The stream stops in the mid") -> Fault:
        """This text is streamed, and then the stream ends with no last event."""
        return Fault("cut", text)

    @staticmethod
    def malformed(body: str = "<html>Welcome</html>") -> Fault:
        """Status 200 with exactly this body."""
        return Fault("raw", body)

    @staticmethod
    def no_usage(text: str = "A reply without usage.") -> Fault:
        return Fault("no_usage", text)

    @staticmethod
    def truncated(text: str = "The reply stops in the mid") -> ModelReply:
        return ModelReply(text, finish="length")

    @staticmethod
    def null_content() -> ModelReply:
        """Every output token went on reasoning."""
        return ModelReply("", finish="length")

    @staticmethod
    def refusal(text: str = "I cannot help with that.") -> ModelReply:
        return ModelReply(text, finish="refusal")

    @property
    def body(self) -> Json:
        return {"message": self.text, "type": self.code or "api_error", "code": self.code}

    def __str__(self) -> str:
        return self.text or self.kind

    def __reduce__(self) -> tuple[type[Fault], tuple[object, ...]]:
        return Fault, (self.kind, self.text, self.status_code, self.code, self.headers)
