"""A run's ordered, append-only events, and the form in which they are stored.

A long text is stored once under its hash and events hold a reference, so a journal grows with
the distinct text in it rather than with the number of prompts that quote it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Final

import msgspec

from agent_engine.engine.budget import Spend
from agent_engine.engine.values import Json, decode, encode

# What the world tells a run.
STARTED: Final = "run.started"
CHANGED: Final = "run.changed"
RESUMED: Final = "run.resumed"
FORKED: Final = "run.forked"
STOPPED: Final = "run.stopped"
SIGNAL: Final = "run.signal"
WARNING: Final = "run.warning"
WRITTEN: Final = "envelope."  # and then the topic that a user gave it
SENT: Final = "op.sent"
ATTEMPT: Final = "op.attempt"  # an attempt that ended without settling its op
ASKED: Final = "op.asked"
APPROVED: Final = "op.approved"
DONE: Final = "op.done"
FAILED: Final = "op.failed"
# The time before one of these is not running time.
AFTER_A_GAP: Final = (RESUMED, FORKED)

# What a strategy does in reply. Replay checks these.
REQUESTED: Final = "op.requested"
DROPPED: Final = "op.dropped"
CONCLUDED: Final = "run.concluded"
NOTE: Final = "note."
BEST: Final = NOTE + "best"
MESSAGE: Final = NOTE + "message"
NOTICE: Final = NOTE + "notice"
FROM_STRATEGY: Final = (REQUESTED, DROPPED, CONCLUDED, NOTE)

# The thread that goes on from the run that a run follows.
CONVERSATION: Final = "conversation"

# seq, at, kind, id and the data as JSON with references.
type Row = tuple[int, float, str, str, str]

REFERENCE: Final = "§"
REDACTED: Final = "[redacted key]"
references: Final = re.compile(REFERENCE + "[0-9a-f]{32}").findall
_LONG_TEXT = 200
# A shorter key is a placeholder for a local server, and may well be an ordinary word.
_SHORTEST_SECRET = 16
_SCALARS = frozenset({int, float, bool, type(None)})


@dataclass(slots=True)
class Event:
    """One entry of a journal. `id` is an op's id, or the path of the scope that made a note."""

    seq: int
    at: float
    kind: str
    id: str
    data: Json


class Texts:
    """Converts event data to and from its stored form, and holds the texts referred to."""

    def __init__(self, stored: Mapping[str, str] = {}, secrets: Iterable[str] = ()) -> None:
        self._by_reference = dict(stored)
        self._by_text = {text: reference for reference, text in stored.items()}
        secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        # As each stands in a text, and in JSON.
        self._secrets = {*secrets, *(encode(secret).decode()[1:-1] for secret in secrets)}
        self.unsaved: dict[str, str] = {}

    def dump(self, data: Json) -> str:
        return self._redacted(encode(self._pack(data)).decode())

    def load(self, stored: str) -> Json:
        data = decode(stored)
        return expand(data, self._by_reference) if REFERENCE in stored else data

    def attach(self, attachments: Mapping[str, str]) -> dict[str, list[str]]:
        """Store texts. Their names come back under references, which as keys are not expanded."""
        names: dict[str, list[str]] = {}
        for name, text in attachments.items():
            names.setdefault(self._reference(text), []).append(name)
        return names

    def attached(self, names: Mapping[str, list[str]]) -> dict[str, str]:
        return {name: self._by_reference[key] for key in names for name in names[key]}

    def _pack(self, value: Json) -> Json:
        kind = type(value)
        if kind is str:
            # A short text that looks like a reference is stored too, so references are unambiguous.
            is_short = len(value) < _LONG_TEXT and value[:1] != REFERENCE
            return value if is_short else self._reference(value)
        if kind is dict:
            packed = value.copy()
            for key, item in value.items():
                if type(item) not in _SCALARS:
                    packed[key] = self._pack(item)
            return packed
        if kind is list or kind is tuple:
            return [self._pack(item) for item in value]
        if kind in _SCALARS or kind is Spend:
            return value
        if isinstance(value, set | frozenset):
            raise TypeError("A set has no stable order, so it cannot be journalled. Sort it.")
        return self._pack(msgspec.to_builtins(value))

    def _reference(self, text: str) -> str:
        if (reference := self._by_text.get(text)) is None:
            text = self._redacted(text)
            reference = REFERENCE + sha256(text.encode()).hexdigest()[:32]
            self._by_text[text] = reference
            self._by_reference[reference] = self.unsaved[reference] = text
        return reference

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text


def expand(data: Json, texts: Mapping[str, str]) -> Json:
    """Put the texts back in place of their references, in data that has just been decoded."""
    kind = type(data)
    if kind is str:
        return texts[data] if data.startswith(REFERENCE) else data
    if kind is dict:
        for key, item in data.items():
            if type(item) not in _SCALARS:
                data[key] = expand(item, texts)
        return data
    if kind is list:
        return [expand(item, texts) for item in data]
    return data
