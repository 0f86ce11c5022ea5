"""One answer, or one partial solution, and all that is known of its worth."""

from collections import deque
from dataclasses import dataclass, field
from hashlib import blake2b

from agent_engine.engine.scope import Scope
from agent_engine.engine.values import Json
from agent_engine.strategies.evaluation import Content, Evaluation


@dataclass(slots=True, eq=False)
class Candidate:
    id: str
    generation: int
    position: int
    parent: Candidate | None
    approach: str
    # A second parent, whose strengths it was to take over.
    other: Candidate | None = None
    model: str = "main"
    # Both are None until it is written. The text is the content, or a diff if that is long.
    content: Content | None = None
    text: str | None = None
    # Duplicates share it.
    identity: str = ""
    # False for a partial solution, which can be a parent but not the answer.
    complete: bool = True
    error: str | None = None
    ops: list[str] = field(default_factory=list)

    evaluation: Evaluation | None = None
    critique: str | None = None
    # The judge's, from 0 to 1.
    votes: list[float] = field(default_factory=list)
    # What the user is told: the scorer's number, the fresh votes' mean, or the first vote.
    judged: float | None = None
    # What was expected of it before any vote.
    prior: float | None = None
    # Comparisons won at the cut, which break ties between parents.
    wins: int = 0

    children: int = 0
    # The count and the sum of its children's first votes.
    children_voted: int = 0
    children_votes: float = 0.0
    # Its latest children that were no better than it.
    fruitless: deque[Candidate] | None = None
    # How often all the next steps that the model offered from here have been used up.
    dead_ends: int = 0

    @property
    def score(self) -> float | None:
        if self.evaluation is not None and self.evaluation.score is not None:
            return self.evaluation.score
        return self.judged

    @property
    def order(self) -> tuple[int, int]:
        """Ties go to the earlier position in the search, never to the earlier reply."""
        return self.generation, self.position

    def hold(self, content: Content) -> None:
        self.content, self.text, self.identity = content, content.preview, content.identity

    def hold_text(self, text: str) -> None:
        """As `hold`, for a plain text. A wide beam does this thousands of times a second."""
        self.content, self.text = Content.of_text(text), text
        lines = "\n".join(map(str.rstrip, text.splitlines())).strip("\n")
        self.identity = blake2b(lines.encode(), digest_size=16).hexdigest()

    def note(self, scope: Scope) -> None:
        data: Json = {
            "id": self.id,
            "generation": self.generation,
            "parent": self.parent and self.parent.id,
            "approach": self.approach,
            "text": self.text,
            "score": self.score,
            "critique": self.critique,
            "error": self.error,
            "votes": self.votes,
            "ops": self.ops,
        }
        if self.other is not None:
            data["other_parent"] = self.other.id
        if self.model != "main":
            data["model"] = self.model
        if self.evaluation is not None:
            data["status"] = self.evaluation.status
        if not self.complete:
            data["complete"] = False
        scope.note("candidate", data)
