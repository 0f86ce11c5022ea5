"""Searching what earlier runs did, from code and as a tool."""

import asyncio
import threading
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from agent_engine.actors.agents import Agents
from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.engine.errors import UsageError
from agent_engine.engine.memory.search import Recollection, search
from agent_engine.engine.settings import environment
from agent_engine.engine.store.database import Database

if TYPE_CHECKING:
    from agent_engine.engine.memory.meaning import Meanings
    from agent_engine.engine.tools.toolbox import Toolbox

MEMORY, NOTES = "memory", "notes"


class Memory(Agents):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._meanings: Meanings | None = None
        self._loading = threading.Lock()

    def use_embedder(
        self, embedder: str | Callable[[list[str]], Any], name: str | None = None
    ) -> None:
        """Search by meaning too, with an ONNX model or with a function from texts to vectors.

        Vectors are stored under `name`, which must change when the function's model does.
        """
        if isinstance(embedder, str):
            from agent_engine.engine.memory.onnx import OnnxEmbedder

            name, embedder = name or embedder, OnnxEmbedder(embedder)
        if not (callable(embedder) and name):
            raise UsageError("An embedder is a model's name, or a function and a `name` for it.")
        if find_spec("numpy") is None:
            raise UsageError("To search by meaning: pip install numpy.")
        from agent_engine.engine.memory.meaning import Meanings

        self._meanings = Meanings(name, embedder)

    async def _recall(
        self, query: str = "", *, file: str | None = None, owner: str | None = None, limit: int = 5
    ) -> list[Recollection]:
        """The stopped runs that fit best: everyone's, or with `owner` only theirs."""
        return await asyncio.to_thread(self._search, query, file, owner, limit)

    async def _notes(self, run_id: str) -> dict[str, str]:
        """The keys and values that a run's agents have kept with the toolset "notes"."""
        from agent_engine.engine.memory.tools import notes_of

        return await asyncio.to_thread(notes_of, self.reader, run_id)

    recall, arecall = blocking(_recall), awaitable(_recall)
    notes, anotes = blocking(_notes), awaitable(_notes)

    @cached_property
    def _toolbox(self) -> Toolbox:
        from agent_engine.engine.memory.tools import memory_toolset, notes_toolset

        toolbox = super()._toolbox
        memory = memory_toolset(lambda: self.reader, self._search)
        toolbox.lend(None, {MEMORY: memory, NOTES: notes_toolset(lambda: self.reader)})
        return toolbox

    @cached_property
    def _index(self) -> Database:
        """A connection of its own, as catching up would hold up whoever reads a run."""
        return Database(self.data_dir)

    def _search(
        self, query: str, file: str | None, owner: str | None, limit: int
    ) -> list[Recollection]:
        with self._loading:
            if self._meanings is None and (model := environment().get("AGENT_ENGINE_EMBEDDER")):
                self.use_embedder(model)
        return search(self._index, query, file, owner, limit, self._meanings)
