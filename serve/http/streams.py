"""Sends a live stream to a client, over SSE or a WebSocket.

Each write costs a trip through Serve's proxy. So all that is waiting goes in one write, and the
more streams are open the less often each writes: streams fall behind before requests do.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from math import inf
from typing import Literal

from fastapi import WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse

from agent_engine.engine.errors import EngineError
from agent_engine.engine.values import Json, encode

log = logging.getLogger(__name__)

_PROTOCOL = "agent-engine"
_MOST_WAITING = 250
_PAUSE_PER_STREAM_S = 0.004
# Proxies close a connection that stays silent.
_PING_S = 15


@dataclass(slots=True)
class Message:
    event: Literal["ready", "envelope", "value", "end", "error"]
    # Where to go on from after this message.
    id: str | None
    data: Json


type Messages = AsyncGenerator[Message]

_readers: set[asyncio.Task[None]] = set()


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    @classmethod
    def of(cls, messages: Messages, most_bytes: float = inf) -> EventStream:
        """It ends after `most_bytes`, at a message from which the client can go on."""
        return cls(_as_events(messages, most_bytes), headers={"X-Accel-Buffering": "no"})


async def send_to_socket(websocket: WebSocket, messages: Messages) -> None:
    async def tell() -> None:
        async with aclosing(_batches(messages)) as batches:
            async for batch in batches:
                for message in batch:
                    await websocket.send_text(encode(message).decode())
        await websocket.close()

    async def listen() -> None:
        while (await websocket.receive())["type"] != "websocket.disconnect":
            pass

    offered = websocket.scope.get("subprotocols", ())
    await websocket.accept(_PROTOCOL if _PROTOCOL in offered else None)
    tasks = asyncio.create_task(tell()), asyncio.create_task(listen())
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        with suppress(WebSocketDisconnect):
            done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


async def _as_events(messages: Messages, most_bytes: float) -> AsyncGenerator[bytes]:
    async with aclosing(_batches(messages)) as batches:
        async for batch in batches:
            chunk = b"".join(map(_as_event, batch)) or b": ping\n\n"
            yield chunk
            most_bytes -= len(chunk)
            if most_bytes < 0 and any(one.id or one.event == "value" for one in batch):
                return


def _as_event(message: Message) -> bytes:
    # EventSource's `onmessage` gets only the events that have no name.
    name = "" if message.event in ("envelope", "value") else f"event: {message.event}\n"
    id = "" if message.id is None else f"id: {message.id}\n"
    return f"{name}{id}data: ".encode() + encode(message.data) + b"\n\n"


async def _batches(messages: Messages) -> AsyncGenerator[list[Message]]:
    """An empty batch says that nothing has happened for a while."""
    waiting: asyncio.Queue[Message | None] = asyncio.Queue(_MOST_WAITING)
    reader = asyncio.create_task(_read(messages, waiting))
    _readers.add(reader)
    try:
        while True:
            taken = []
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_S):
                    taken.append(await waiting.get())
            taken += [waiting.get_nowait() for _ in range(waiting.qsize())]
            yield [message for message in taken if message is not None]
            if taken and taken[-1] is None:
                return
            if len(taken) < _MOST_WAITING:
                await asyncio.sleep(len(_readers) * _PAUSE_PER_STREAM_S)
    finally:
        _readers.discard(reader)
        reader.cancel()


async def _read(messages: Messages, waiting: asyncio.Queue[Message | None]) -> None:
    try:
        async with aclosing(messages):
            async for message in messages:
                await waiting.put(message)
    except EngineError as error:
        await waiting.put(Message("error", None, str(error)))
    except Exception:
        log.exception("A stream failed.")
        await waiting.put(Message("error", None, "The stream failed. See metastore/server.log."))
    await waiting.put(None)
