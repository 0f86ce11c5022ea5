"""The commands chat, sessions and recall."""

import getpass
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_engine.engine.errors import NotFoundError, UsageError
from agent_engine.serve.cli.options import (
    Address,
    Common,
    print_json,
    print_text,
    tell,
    with_common,
    with_limits,
)
from agent_engine.serve.cli.report import report_deletion, table

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine


def _option(metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


@with_common
@with_limits
def chat(
    common: Common,
    limits: dict[str, Any],
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="Send only this, or - for stdin.")
    ] = None,
    resume: Annotated[
        str | None, _option("ID", "Go on with this session.", "--resume", "--session")
    ] = None,
    last: Annotated[bool, _option(None, "Go on with the last one.", "--continue", "-c")] = False,
    model: Annotated[str | None, _option("P:NAME", "As for `run`.")] = None,
    agent: Annotated[str | None, _option("ID", "An agent of your own.")] = None,
    instructions: Annotated[str | None, _option("TEXT", "Added to the system prompt.")] = None,
    workdir: Annotated[Path | None, _option("DIR", "Turn on read, write, edit and bash.")] = None,
    toolset: Annotated[list[str] | None, _option("NAME", "Add a toolset of tools.json.")] = None,
    allow: Annotated[list[str] | None, _option("TOOL", "Use it without asking; * is all.")] = None,
    history: Annotated[int | None, _option("N", "Show the model only so many turns.")] = None,
    save_model: Annotated[
        bool, _option(None, "Ask for --model's key, and keep it encrypted.", "--save-model")
    ] = False,
    forget_model: Annotated[bool, _option(None, "Undo --save-model.", "--forget-model")] = False,
    address: Address = None,
) -> None:
    """Talk to an agent with tools. From a pipe, each line is a message. Caps are for each turn."""
    if save_model or forget_model:
        return _keep_model(model if save_model else None, save_model)
    if resume and last:
        raise UsageError("Give --resume ID or --continue, not both.")
    from agent_engine.serve.cli.dialogue import Dialogue

    # One conversation has no work to spread, and Ray would take seconds to start.
    engine = common.engine(address=address, runtime="ray" if address else "inline")
    settings = limits | {"model": model, "agent": agent, "instructions": instructions}
    settings |= {"workdir": workdir, "history_turns": history}
    settings = {name: value for name, value in settings.items() if value is not None}
    try:
        session_id = _session(engine, _last(engine) if last else resume, settings, toolset or [])
        code = Dialogue(engine, common, session_id, settings, allow or []).hold(message)
    finally:
        engine.stop()
    raise typer.Exit(code)


@with_common
def sessions(
    common: Common,
    session_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    delete: Annotated[bool, _option(None, "Remove it and its runs.", "--delete")] = False,
    limit: Annotated[int, _option("N", "List so many. [default: 50]")] = 50,
) -> None:
    """List the sessions of `chat`, or print or delete one."""
    from agent_engine.serve.cli.screen import transcript_text

    engine = common.engine()
    if session_id is not None and delete:
        report_deletion(session_id, engine.delete_session(session_id), common)
    elif session_id is not None:
        messages = engine.transcript(session_id)
        print_json(messages) if common.json else print_text(transcript_text(messages))
    elif delete:
        raise UsageError("Name the session to delete: agent-engine sessions ID --delete.")
    elif common.json:
        print_json(engine.sessions(limit))
    elif found := engine.sessions(limit):
        rows = [(one.session_id, _when(one.updated_at), one.turns, one.title) for one in found]
        print_text(table([("ID", "USED", "TURNS", "TITLE"), *rows]))
    else:
        tell("There are no sessions yet. Start one with `agent-engine chat`.")


@with_common
def recall(
    common: Common,
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORDS]...")] = None,
    file: Annotated[str | None, _option("PATH", "Only runs that used this file or folder.")] = None,
    limit: Annotated[int, _option("N", "Find so many. [default: 5]")] = 5,
) -> None:
    """Search what earlier runs were asked, and what they answered."""
    found = common.engine().recall(" ".join(words or ()), file=file, limit=limit)
    if common.json:
        return print_json(found)
    for one in found:
        said = [" ".join(text.split()) for text in (f"> {one.goal}", one.snippet) if text]
        lines = [f"{one.run_id}  {_when(one.created_at)}  {one.status}", *said, *one.files[:5]]
        print_text("\n  ".join(lines))
    if not found:
        tell("No run matches.")


def _last(engine: AgentEngine) -> str:
    from agent_engine.engine.memory.search import NOBODY

    for found in engine.sessions(1, owner=NOBODY):
        return found.session_id
    raise NotFoundError("There is no session to continue. Start one with `agent-engine chat`.")


def _session(
    engine: AgentEngine, session_id: str | None, settings: dict[str, Any], toolsets: list[str]
) -> str | None:
    """Complete the settings, and refuse wrong ones before anything has been typed."""
    from agent_engine.actors.chats import PLAIN, USUAL_TOOLSETS
    from agent_engine.engine.credentials import ModelConfigFile, vendor_of
    from agent_engine.engine.models.endpoints import LOCAL, resolve_model

    old = engine.session_info(session_id) if session_id else None
    for name in toolsets:
        engine._toolbox.find(name)
    if toolsets:
        usual = USUAL_TOOLSETS if settings.get("agent", PLAIN) == PLAIN else ()
        settings["toolsets"] = [*dict.fromkeys([*(old.toolsets if old else usual), *toolsets])]
    if old is None or not old.has_credentials:
        named = settings.get("model") or (old.options.get("model") if old else None)
        try:
            label = resolve_model(named, engine._session.env).label
        except UsageError:
            saved = ModelConfigFile().load()
            if saved is None or vendor_of(named or saved.model) != vendor_of(saved.model):
                raise
            settings["model"] = replace(saved, model=named or saved.model)
        else:
            # A conversation does not move to another provider because a variable was set.
            settings |= {} if named and "model" not in settings else {"model": label}
    if session_id is None:
        if str(settings["model"]).startswith(f"{LOCAL}:"):
            # Offered a tool, the embedded model calls it again and again, and never answers.
            settings["toolsets"] = toolsets
        engine._vetted(settings)
    elif settings:
        engine.update_session(session_id, **settings)
    return session_id


def _keep_model(model: str | None, save: bool) -> None:
    from agent_engine.engine.credentials import ModelConfig, ModelConfigFile

    file = ModelConfigFile()
    if not save:
        file.clear()
        return tell("No model is saved now. Sessions that used it keep their own copy of its key.")
    if model is None:
        raise UsageError("Name the model to save, as in --model openai:NAME --save-model.")
    if sys.stdin.isatty():
        address = typer.prompt(
            "Base URL, or nothing for the usual", "", show_default=False, err=True
        )
        key = getpass.getpass("API key: ")
    else:
        key, address = (sys.stdin.readline(10_000).lstrip("\ufeff") for _ in range(2))
    file.save(ModelConfig(model, key.strip(), address.strip()))
    tell(f"Saved in {file.path}. `chat` uses it where the environment has no key for the model.")


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
