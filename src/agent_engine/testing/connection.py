"""Just enough HTTP/1.1 for a model's clients.

The server shares its cores with whatever it is measuring, and a web framework would cost it
several times as much for each request.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import cast

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, on_request: Callable[[Connection, bytes, bytes], None], live: set[Connection]
    ) -> None:
        self._on_request = on_request
        self._live = live
        self._buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._live.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._live.discard(self)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while (head_end := buffer.find(b"\r\n\r\n")) >= 0:
            length = _LENGTH.search(buffer, 0, head_end)
            end = head_end + 4 + (int(length[1]) if length else 0)
            if len(buffer) < end:
                return
            head, body = bytes(buffer[:head_end]), bytes(buffer[head_end + 4 : end])
            del buffer[:end]
            self._on_request(self, head, body)

    def stream(self, events: list[bytes]) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(
            b"HTTP/1.1 200 Scripted\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n"
        )
        for event in [*events, b""]:
            self.transport.write(b"%x\r\n%b\r\n" % (len(event), event))

    def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        if self.transport.is_closing():
            return
        extra = "".join(f"{k}: {v}\r\n" for k, v in headers.items()).encode() if headers else b""
        self.transport.write(
            b"HTTP/1.1 %d Scripted\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n%b\r\n%b" % (status, len(body), extra, body)
        )
