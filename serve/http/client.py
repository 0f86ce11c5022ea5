"""AgentEngine's operations on runs, carried out by a server."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from ssl import SSLContext
from typing import Any, Self
from urllib.parse import quote

import httpx2
import msgspec

from agent_engine.actors.bridge import Bridge, awaitable, blocking
from agent_engine.engine.errors import EngineError, UsageError
from agent_engine.engine.journal import Event
from agent_engine.engine.results import RunInfo, RunResult
from agent_engine.engine.settings import TOKEN_VARIABLE, environment
from agent_engine.engine.store.erasing import Deletion
from agent_engine.engine.values import Json, decode, encode
from agent_engine.serve.http.errors import STATUS
from agent_engine.strategies.beam.tree import SearchTree

_ERRORS = {kind.__name__: kind for kind in STATUS}
# Short enough for the idle limit of a proxy on the way.
WAIT_S = 25
PAGE = 1000
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class RemoteEngine:
    """Each method blocks; the same name with a leading `a` is its async form.

    It raises the exceptions that AgentEngine does. A run goes on if its caller is interrupted.
    """

    def __init__(self, url: str = "http://127.0.0.1:8080", token: str | None = None) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"A server's URL starts with http:// or https://, not {url!r:.60}.")
        token = (token or environment().get(TOKEN_VARIABLE, "")).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise UsageError(f"Give the server's token, or set {TOKEN_VARIABLE}.")
        self.url, self._token, self._bridge = url.rstrip("/"), token, Bridge()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """It keeps no connection open. `with` works so that it can stand in for an AgentEngine."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def _run(self, /, goal: str, **options: Any) -> RunResult:
        # Ray Serve's work on a request is as much as ours on a small run, so most take only one.
        asked, wait = {"goal": goal, **options}, {"seconds": WAIT_S}
        got = await self._request("POST", "/runs", RunResult, asked, wait)
        return await self._result(got.run_id) if got.status == "running" else got

    async def _submit(self, /, goal: str, **options: Any) -> str:
        return (await self._request("POST", "/runs", RunResult, {"goal": goal, **options})).run_id

    async def _result(self, run_id: str) -> RunResult:
        path, wait = _at(run_id, "/result"), {"seconds": WAIT_S}
        while (got := await self._request("GET", path, RunResult, params=wait)).status == "running":
            pass
        return got

    async def _resume(self, /, run_id: str, *, wait: bool = True, **options: Any) -> RunResult:
        result = await self._request("POST", _at(run_id, "/resume"), RunResult, options)
        return await self._result(run_id) if wait else result

    async def _fork(self, /, source: str, *, wait: bool = True, **options: Any) -> RunResult:
        result = await self._request("POST", _at(source, "/fork"), RunResult, options)
        return await self._result(result.run_id) if wait else result

    async def _replay(self, run_id: str) -> RunResult:
        return await self._request("POST", _at(run_id, "/replay"), RunResult)

    async def _pause(self, run_id: str) -> RunResult:
        return await self._request("POST", _at(run_id, "/pause"), RunResult)

    async def _cancel(self, run_id: str) -> RunResult:
        return await self._request("POST", _at(run_id, "/cancel"), RunResult)

    async def _signal(self, run_id: str, channel: str, value: Json = None) -> None:
        await self._send("POST", _at(run_id, "/signal"), {"channel": channel, "value": value})

    async def _approve(
        self,
        run_id: str,
        op_id: str | None = None,
        approved: bool = True,
        reason: str | None = None,
    ) -> None:
        answer = {"op_id": op_id, "approved": approved, "reason": reason}
        await self._send("POST", _at(run_id, "/approve"), answer)

    async def _set_budget(self, /, group: str, **limits: float | None) -> None:
        await self._send("PUT", path_of("budgets", group), limits)

    async def _delete(self, run_id: str) -> Deletion:
        return await self._request("DELETE", _at(run_id), Deletion)

    async def _info(self, run_id: str) -> RunInfo:
        return _as_info(await self._send("GET", _at(run_id)))

    async def _runs(self, /, limit: int = 50, **filters: Any) -> list[RunInfo]:
        """The newest first. `filters` are those of GET /runs."""
        found: list[RunInfo] = []
        while len(found) < limit:
            size = {"limit": min(limit - len(found), PAGE)}
            page = await self._send("GET", "/runs", params=filters | size)
            found += map(_as_info, page["runs"])
            if page["cursor"] is None:
                break
            filters["cursor"] = page["cursor"]
        return found

    async def _events(self, run_id: str, after: int = 0, kinds: Sequence[str] = ()) -> list[Event]:
        found: list[Event] = []
        while True:
            wanted = {"after": found[-1].seq if found else after, "types": kinds, "limit": PAGE}
            page = await self._send("GET", _at(run_id, "/journal"), params=wanted)
            found += msgspec.convert(page["envelopes"], list[Event])
            if page["cursor"] is None:
                return found

    async def _trees(self, run_id: str) -> list[SearchTree]:
        costed = await self._send("GET", _at(run_id, "/trees"))
        return msgspec.convert([one["tree"] for one in costed], list[SearchTree])

    run, arun = blocking(_run), awaitable(_run)
    submit, asubmit = blocking(_submit), awaitable(_submit)
    result, aresult = blocking(_result), awaitable(_result)
    resume, aresume = blocking(_resume), awaitable(_resume)
    fork, afork = blocking(_fork), awaitable(_fork)
    replay, areplay = blocking(_replay), awaitable(_replay)
    pause, apause = blocking(_pause), awaitable(_pause)
    cancel, acancel = blocking(_cancel), awaitable(_cancel)
    signal, asignal = blocking(_signal), awaitable(_signal)
    approve, aapprove = blocking(_approve), awaitable(_approve)
    set_budget, aset_budget = blocking(_set_budget), awaitable(_set_budget)
    delete, adelete = blocking(_delete), awaitable(_delete)
    info, ainfo = blocking(_info), awaitable(_info)
    runs, aruns = blocking(_runs), awaitable(_runs)
    events, aevents = blocking(_events), awaitable(_events)
    trees, atrees = blocking(_trees), awaitable(_trees)

    async def _request[T](
        self,
        method: str,
        path: str,
        kind: type[T],
        body: Mapping[str, Json] | None = None,
        params: Mapping[str, Json] | None = None,
    ) -> T:
        return msgspec.convert(await self._send(method, path, body, params), kind)

    async def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, Json] | None = None,
        params: Mapping[str, Json] | None = None,
    ) -> Json:
        try:
            content = None if body is None else encode(body)
        except (TypeError, UnicodeEncodeError) as error:
            raise UsageError(f"Only JSON can be sent to a server. {error}.") from None
        params = {name: value for name, value in (params or {}).items() if value is not None}
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            # A proxy in the environment is not for this machine, and would see the token.
            remote = httpx2.URL(self.url).host not in _THIS_MACHINE
            async with httpx2.AsyncClient(
                verify=self._tls, trust_env=remote, timeout=httpx2.Timeout(900, connect=10)
            ) as http:
                reply = await http.request(
                    method, self.url + path, content=content, params=params, headers=headers
                )
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            raise EngineError(f"{self.url} did not answer ({cause}). Is it serving?") from error
        return self._read(reply)

    def _read(self, reply: httpx2.Response) -> Json:
        try:
            answer: Json = decode(reply.content) if reply.status_code != 204 else None
            if reply.is_success:
                return answer
            raise _ERRORS.get(answer.get("error"), EngineError)(answer["detail"])
        except msgspec.DecodeError, AttributeError, KeyError, TypeError:
            raise EngineError(
                f"{self.url} answered {reply.status_code}, and not as agent-engine does."
            ) from None

    @cached_property
    def _tls(self) -> SSLContext:
        """Loading the certificates takes longer than a request, so it is done once."""
        return httpx2.create_ssl_context()


def path_of(collection: str, id: str, below: str = "") -> str:
    # A dot too, or the ids "." and ".." would be read as steps along the path.
    return f"/{collection}/{quote(id, safe='').replace('.', '%2E')}{below}"


_at = partial(path_of, "runs")


def _as_info(run: dict[str, Json]) -> RunInfo:
    return msgspec.convert(run | {"result": run}, RunInfo)
