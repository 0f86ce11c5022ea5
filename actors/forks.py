"""Starts a private Ray's Python processes as forks of one that has done their imports.

Importing is most of what a worker's start costs. So the raylet is told to run this file, which
hands its command, environment and streams to the server in `serve`, and lasts as long as the fork.
It is run for every process, and so imports little.
"""

import marshal
import os
import socket
import sys
from contextlib import suppress

_STREAMS = [0, 1, 2]


def serve(listener: socket.socket) -> list[str]:
    """Returns only in a fork, with the script and the arguments that it is to run."""
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        line, _ = listener.accept()
        if not os.fork():
            break
        line.close()
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Ray kills a worker's whole group when the worker ends.
    os.setpgid(0, 0)
    for stream, given in enumerate(socket.recv_fds(line, 1, len(_STREAMS))[1]):
        os.dup2(given, stream)
        os.close(given)
    with line.makefile("rb") as order:
        command, env = marshal.load(order)
    os.environ.clear()
    os.environ.update(env)
    # It closes when this process ends, which is how the stand-in knows.
    line.detach()
    return list(command)


def stand_in(address: str, command: list[str]) -> None:
    # A runtime environment may change what an import finds.
    if all(word.endswith("=0") for word in command if word.startswith("--runtime-env-hash=")):
        # The server is gone if an import failed. Whoever needs that module will say why.
        with socket.socket(socket.AF_UNIX) as line, suppress(OSError):
            line.connect(address)
            socket.send_fds(line, [b"."], _STREAMS)
            line.sendall(marshal.dumps((command, dict(os.environ))))
            line.recv(1)
            return
    os.execv(sys.executable, [sys.executable, *command])


if __name__ == "__main__":
    stand_in(sys.argv[1], sys.argv[2:])
