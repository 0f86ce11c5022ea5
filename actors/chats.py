"""Sessions: conversations with an agent, in which each turn is one run that follows the last."""

import asyncio
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from agent_engine.actors.agents import OnText
from agent_engine.actors.approvals import Approver
from agent_engine.actors.bridge import awaitable, blocking
from agent_engine.actors.memory import MEMORY, Memory
from agent_engine.actors.runs import given
from agent_engine.engine import credentials
from agent_engine.engine.credentials import AesGcm, Codec, ModelConfig
from agent_engine.engine.errors import BusyError, ConflictError, EngineError, UsageError
from agent_engine.engine.guardrails.redaction import Redactor, sanitised
from agent_engine.engine.library import Library
from agent_engine.engine.models.messages import Message
from agent_engine.engine.options import MAX_GOAL_CHARS, RunOptions, check_input
from agent_engine.engine.session import Session
from agent_engine.engine.settings import in_memory
from agent_engine.engine.store import erasing
from agent_engine.engine.store.chats import (
    PREFIX,
    ChatStore,
    SessionEvent,
    SessionInfo,
    SessionSettings,
)
from agent_engine.engine.store.database import Database
from agent_engine.engine.tools.spec import BASIC
from agent_engine.engine.wiring.compiled import load_wiring
from agent_engine.strategies import BUNDLED_DIR
from agent_engine.strategies.agent.results import AgentResult

if TYPE_CHECKING:
    from agent_engine.strategies.agent.definition import Agent

PLAIN = "agent"
USUAL_TOOLSETS = (BASIC, MEMORY)
UNFINISHED = ("paused", "suspended", "interrupted", "crashed")
_SETTINGS = SessionSettings.__dataclass_fields__.keys() - {"options"}


class Chats(Memory):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lasting = not in_memory(self.data_dir)
        self._session.codec = credentials.users_codec() if lasting else AesGcm(None)

    def use_codec(self, codec: Codec) -> None:
        """Encrypt and decrypt sessions' keys with this, in place of the user's key file."""
        if not all(callable(getattr(codec, name, None)) for name in ("encrypt", "decrypt")):
            raise UsageError("A codec has the methods encrypt(bytes) and decrypt(bytes).")
        self._revise(codec=codec)

    async def _create_session(self, /, owner: str | None = None, **settings: Any) -> SessionInfo:
        """`settings` are SessionSettings' fields and run options. `model` may be a ModelConfig."""
        RunOptions.parse({"owner": owner})
        settings = {name: value for name, value in settings.items() if value is not None}
        if settings.get("agent", PLAIN) == PLAIN:
            settings.setdefault("toolsets", [*USUAL_TOOLSETS])
        await self._load_installed()
        made, sealed = self._changed(SessionSettings(), None, settings)
        return self._chats.info(self._chats.create(made, owner, sealed))

    async def _update_session(
        self, /, session_id: str, *, revision: int | None = None, **changes: Any
    ) -> SessionInfo:
        """For later turns. None unsets an option, and for `model` its stored key too."""
        old, old_sealed, current = self._chats.settings(session_id)
        await self._load_installed()
        settings, sealed = self._changed(old, old_sealed, changes)
        self._chats.update(session_id, current if revision is None else revision, settings, sealed)
        return self._chats.info(session_id)

    async def _send(
        self,
        /,
        session_id: str,
        text: str,
        *,
        revision: int | None = None,
        on_text: OnText | None = None,
        approve: Approver | None = None,
        **options: Any,
    ) -> AgentResult:
        """Take one turn. With a `revision`, only if nobody has changed the session since."""
        run_id, info = self._begin_turn(session_id, text, revision, options)
        starting = self._start_turn(run_id, info, text, options, stream=on_text is not None)
        return await self._accompany(starting, run_id, on_text, approve)

    async def _submit_turn(
        self, /, session_id: str, text: str, *, revision: int | None = None, **options: Any
    ) -> str:
        """Start a turn and return its run's id. Its questions wait for `approve`."""
        run_id, info = self._begin_turn(session_id, text, revision, options)
        await self._start_turn(run_id, info, text, options, stream=False)
        return run_id

    async def _resume_session(
        self,
        /,
        session_id: str,
        *,
        on_text: OnText | None = None,
        approve: Approver | None = None,
        **options: Any,
    ) -> AgentResult:
        """Finish the last turn. Sending a new message instead cancels it."""
        if (run_id := self._chats.info(session_id).last_run_id) is None:
            raise ConflictError(f'Session "{session_id}" has no turn to go on with.')
        return await self._resume_agent(run_id, on_text=on_text, approve=approve, **options)

    async def _session_info(self, session_id: str, owner: str | None = None) -> SessionInfo:
        return self._chats.info(session_id, owner)

    async def _sessions(
        self, limit: int = 50, offset: int = 0, owner: str | None = None
    ) -> list[SessionInfo]:
        """The most recently used first: everyone's, or with `owner` only theirs."""
        return await asyncio.to_thread(self._chats.page, owner, limit, offset)

    async def _session_events(
        self, session_id: str, after: int = 0, limit: int = 1000
    ) -> list[SessionEvent]:
        """The journals of its turns, in order, after an event's `position`."""
        return await asyncio.to_thread(self._chats.events, session_id, after, limit)

    async def _transcript(self, session_id: str, last_turns: int | None = None) -> list[Message]:
        """What the user, the model and the tools said."""
        return await asyncio.to_thread(self._chats.transcript, session_id, last_turns)

    async def _delete_session(self, session_id: str) -> erasing.Deletion:
        """Remove a session and its runs. Their forks stay whole, and are named."""
        return await asyncio.to_thread(self._chats.delete, session_id)

    create_session, acreate_session = blocking(_create_session), awaitable(_create_session)
    update_session, aupdate_session = blocking(_update_session), awaitable(_update_session)
    send, asend = blocking(_send), awaitable(_send)
    submit_turn, asubmit_turn = blocking(_submit_turn), awaitable(_submit_turn)
    resume_session, aresume_session = blocking(_resume_session), awaitable(_resume_session)
    session_info, asession_info = blocking(_session_info), awaitable(_session_info)
    sessions, asessions = blocking(_sessions), awaitable(_sessions)
    session_events, asession_events = blocking(_session_events), awaitable(_session_events)
    transcript, atranscript = blocking(_transcript), awaitable(_transcript)
    delete_session, adelete_session = blocking(_delete_session), awaitable(_delete_session)

    @cached_property
    def _chats(self) -> ChatStore:
        return ChatStore(Database(self.data_dir))

    async def _stop(self) -> None:
        was_open = self.is_open
        await super()._stop()
        if was_open:
            # Finish a deletion that had to wait for runs, or was cut short.
            with suppress(EngineError):
                await asyncio.to_thread(erasing.erase, self.reader.database)

    def _session_for(self, run_id: str | None) -> Session:
        session = super()._session_for(run_id)
        if run_id is None or not run_id.startswith(PREFIX):
            return session
        return credentials.with_own_model(session, self._chats.sealed_for(run_id))

    def _begin_turn(
        self, session_id: str, text: str, revision: int | None, options: Mapping[str, Any]
    ) -> tuple[str, SessionInfo]:
        if not isinstance(text, str) or not text.strip():
            raise UsageError("The message is empty.")
        _run_options(options)
        return self._chats.begin_turn(session_id, revision)

    async def _start_turn(
        self, run_id: str, info: SessionInfo, text: str, options: Mapping[str, Any], stream: bool
    ) -> None:
        try:
            keys, last = self._session_for(run_id).secrets, info.last_run_id
            await self._submit_agent(
                _agent(info),
                _without(keys, text),
                run_id=run_id,
                follows=last,
                most_followed=info.history_turns,
                instructions=f"{_runtime()}\n\n{_without(keys, info.instructions)}",
                toolsets=info.toolsets,
                stream=stream,
                owner=info.owner,
                **info.options | given(options),
            )
            # Resumed later, it would act on a request that the conversation has moved on from.
            if last is not None and self.reader.info(last).result.status in UNFINISHED:
                await self._cancel(last)
        except UsageError, BusyError:
            # After any other end the scheduler may yet start the run, which needs its turn.
            self._chats.withdraw_turn(info.session_id, run_id, info.revision)
            raise
        finally:
            self._chats.end_start(info.session_id)

    async def _vet_session(self, settings: dict[str, Any]) -> None:
        """Raise what `create_session` would, and store nothing."""
        await self._load_installed()
        self._changed(SessionSettings(), None, settings)

    _vetted = blocking(_vet_session)

    def _changed(
        self, old: SessionSettings, sealed: bytes | None, changes: dict[str, Any]
    ) -> tuple[SessionSettings, bytes | None]:
        changes, keys = dict(changes), []
        if isinstance(own := changes.get("model"), ModelConfig):
            own = own.pinned(self._session.env)
            sealed, changes["model"] = self._sealed(own), own.model
            keys = [own.api_key]
        elif changes.get("model", "") is None:
            sealed = None
        fields = {name: changes.pop(name) for name in _SETTINGS & changes.keys()}
        if isinstance(workdir := fields.get("workdir"), str | Path):
            fields["workdir"] = str(Path(workdir).expanduser().resolve())
        options = _run_options(old.options | changes)
        stored = check_input({"goal": "-", **msgspec.to_builtins(old), **fields})
        try:
            new = replace(msgspec.convert(stored, SessionSettings), options=options)
        except msgspec.ValidationError as error:
            raise UsageError(f"A session's settings: {error}.") from None
        self._check_session(new)
        if new.title or new.instructions:
            clean = partial(self._toolbox.redactor.text, keys=True)
            new.title = " ".join(clean(_without(keys, sanitised(new.title))).split())[:200]
            new.instructions = clean(_without(keys, sanitised(new.instructions)))
        return new, sealed

    def _check_session(self, settings: SessionSettings) -> None:
        if len(settings.instructions) > MAX_GOAL_CHARS:
            raise UsageError(f"The instructions are over {MAX_GOAL_CHARS:,} characters long.")
        if settings.history_turns is not None and settings.history_turns < 0:
            raise UsageError("history_turns is 0 or more.")
        if settings.workdir is not None and not Path(settings.workdir).is_dir():
            raise UsageError(f"{settings.workdir}: this is not a folder.")
        if (name := settings.agent) == PLAIN:
            return
        if settings.workdir is not None:
            raise UsageError(f'The agent "{name}" has its own tools, and takes no workdir.')
        RunOptions.parse({"strategy": name})
        snapshot = Library(self.data_dir, BUNDLED_DIR).snapshot(self._session.sources, name, None)
        strategy = load_wiring(snapshot).strategy(name)
        if strategy.kind != PLAIN or strategy.workflow.config.get("mode", "loop") != "loop":
            raise UsageError(f'"{name}" is not an agent with a tool loop, so it cannot converse.')

    def _sealed(self, config: ModelConfig) -> bytes:
        codec = self._session.codec
        assert codec is not None
        key_file = codec.key_file if isinstance(codec, AesGcm) else None
        if key_file is not None and key_file.resolve().is_relative_to(self.data_dir):
            raise UsageError(
                f"{key_file} would lie in the data directory, beside what it encrypts. "
                "Move either, with --data-dir or XDG_CONFIG_HOME."
            )
        return credentials.seal(config, codec)


def _agent(settings: SessionSettings) -> Agent | str:
    from agent_engine.strategies.agent.definition import Agent

    if settings.agent != PLAIN:
        return settings.agent
    return Agent(basic=False, workdir=Path(settings.workdir) if settings.workdir else None)


def _runtime() -> str:
    return f"You run on {platform.system()}, and today is {date.today()}."


def _without(keys: list[str], text: str) -> str:
    """A session's own key is not added to the engine's redactor, which all owners share."""
    return Redactor.of_model_keys(keys).text(text)


def _run_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if fixed := {"owner", "strategy"} & options.keys():
        raise UsageError(f"A session's turns cannot be given another {min(fixed)}.")
    return RunOptions.parse(given(options)).given()
