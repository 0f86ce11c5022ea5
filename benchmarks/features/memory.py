"""The most memory that this process and its descendants hold while something runs."""

import threading
from contextlib import suppress
from typing import Self

import psutil

_EVERY_S = 0.25


class Peak:
    """It leaves out file pages. Proportional sizes take so long to read that they slow the job."""

    def __init__(self, leave_out: set[int]) -> None:
        self.megabytes = 0.0
        self._leave_out = leave_out
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(_EVERY_S):
            self._sample()
        self._sample()

    def _sample(self) -> None:
        total, me = 0, psutil.Process()
        for process in (me, *me.children(recursive=True)):
            with suppress(psutil.Error):
                if process.pid not in self._leave_out:
                    info = process.memory_info()
                    total += info.rss - getattr(info, "shared", 0)
        self.megabytes = max(self.megabytes, total / 1e6)
