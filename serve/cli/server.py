"""The `serve` command."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from agent_engine.engine.settings import TOKEN_VARIABLE, environment, token_variables
from agent_engine.serve.cli.handover import advertised, private_file
from agent_engine.serve.cli.options import Address, Common, print_json, tell, with_common

if TYPE_CHECKING:
    from agent_engine.actors.client import AgentEngine

Host = Annotated[
    str, typer.Option(metavar="IP", help="Where to listen. 0.0.0.0 lets other machines in.")
]


@with_common
def serve(
    common: Common,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    host: Host = "127.0.0.1",
    ui: Annotated[bool, typer.Option("--open", help="Open the control panel, signed in.")] = False,
    model: Annotated[str | None, typer.Option(metavar="P:NAME", help="The default.")] = None,
    strategy: Annotated[str | None, typer.Option(metavar="ID", help="The default.")] = None,
    dashboard: Annotated[bool, typer.Option(help="Start Ray's dashboard too.")] = True,
    address: Address = None,
) -> None:
    """Serve the HTTP API and the control panel on Ray Serve, behind a token."""
    from agent_engine.serve.http.server import start_server

    engine = common.engine(
        model=model, strategy_id=strategy, address=address, dashboard=dashboard, name="serve"
    )
    try:
        with start_server(engine, port, host) as server, ExitStack() as files:
            files.enter_context(advertised(engine, server))
            assert engine.connection is not None
            ray_url = engine.connection.dashboard_url
            # Where the operator chose a token, the output may be a log that others read.
            token = None if TOKEN_VARIABLE in environment() else server.token
            if ray_url:
                tell(f"Ray dashboard: {ray_url}\n{engine.connection.sign_in}")
            tell(f"Control panel: {server.panel_url if token else server.url}")
            tell(
                f"Serving on {server.url}. Try:\n"
                f'curl {server.url}/run -H "Authorization: Bearer {token or "$" + TOKEN_VARIABLE}" '
                """-H "Content-Type: application/json" -d '{"goal": "Design a caching layer"}'"""
            )
            if common.json:
                print_json({"url": server.url, "token": token, "dashboard": ray_url})
                print(end="", flush=True)
            if ui:
                files.enter_context(_browser(engine, server.panel_url))
            engine.keep_alive()
    finally:
        engine.stop()


@contextmanager
def _browser(engine: AgentEngine, url: str) -> Iterator[None]:
    """By way of a private file: any user of the machine can read a browser's arguments."""
    import webbrowser

    from agent_engine.engine.models.endpoints import KEY_NAMES

    # The engine has its own copy of these by now, and the browser must not inherit them.
    for name in (*KEY_NAMES, *token_variables()):
        os.environ.pop(name, None)
    page = f'<meta http-equiv="refresh" content="0;url={url}"><a href="{url}">Control panel</a>'
    with private_file(engine, "html", page.encode()) as file:
        # A browser in a terminal does not return until it is closed.
        threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
        yield
