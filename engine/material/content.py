"""The starting material, and a candidate as its difference from that. Nothing here touches disk."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property
from hashlib import blake2b
from pathlib import PurePosixPath
from typing import Literal

from agent_engine.engine.journal import REDACTED
from agent_engine.engine.material import replies
from agent_engine.engine.material.lines import Changes, plain, spliced, splices_to, unified_diff
from agent_engine.engine.material.replies import Edit, EditError, Whole
from agent_engine.engine.values import Json

# The file that holds a candidate when there is no material.
UNNAMED = "candidate"
_SHOWN_CHARS = 100_000
_NAMES_SHOWN = 1000
# Beyond this, writing a text out again costs more than edits risk.
_WHOLE_CHARS = 8000
_PROSE = ("", ".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org")
# A line such as "# ... rest unchanged". It starts once in each run of punctuation, to stay linear.
_ELISION = re.compile(
    r"(?:\A|(?<=\w)[^\w\n]*+\n)((?=\W*?(?:\.\.\.|…))\W*+"
    r"(?:the )?(?:rest|remain|existing|unchanged|same as|previous)\w*+.{0,60}$)",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True, eq=False)
class Material:
    # As they are on disk, with any BOM and CRLF.
    files: dict[str, str]
    is_text: bool = False
    # Where a candidate may create files. "." is the top.
    folders: list[str] = field(default_factory=list)
    # Patterns, in lower case, of the paths that a candidate may neither change nor create.
    protected: list[str] = field(default_factory=list)
    # Files that exist in `folders` and are not material, so cannot be created either.
    others: list[str] = field(default_factory=list)
    # For writing back: the folder that paths start from, and each file's SHA-256.
    root: str = ""
    digests: dict[str, str] = field(default_factory=dict)
    # 1 in stored runs that read replies less strictly. They must replay as they ran.
    version: int = 2

    @classmethod
    def of(cls, input: Mapping[str, Json]) -> Material | None:
        return cls(**{"version": 1, **input["material"]}) if input.get("material") else None

    @cached_property
    def start(self) -> Content:
        return Content(self, {})

    def content(self, stored: Json) -> Content:
        return Content(self, stored)

    def is_protected(self, path: str) -> bool:
        return bool(self.protected and self._protection.match("/" + path.lower()))

    def check_writable(self, path: str) -> None:
        if self.is_protected(path):
            raise EditError(f"{path} is read-only: it is part of how candidates are tested.")
        if path in self.files:
            return
        parts = path.split("/")
        if (
            not path.isprintable()
            or re.search(r'[\\:"]', path)
            or any(part in ("", ".", "..") or len(part.encode()) > 200 for part in parts)
            or len(path) > 500
        ):
            raise EditError(f"{path!r:.200} is not a plain relative path, such as src/new.py.")
        inside = [f for f in self.folders if PurePosixPath(path).is_relative_to(f)]
        if not inside:
            places = " or ".join(self.folders)
            where = f"New files go under {places}." if places else "No file can be created."
            raise EditError(f"{path} is not one of the files. {where}")
        if any(part.startswith(".") for part in PurePosixPath(path).relative_to(inside[0]).parts):
            raise EditError(f"{path} is a hidden file, and cannot be created.")
        if any(_clash(path, other) for other in (*self.files, *self.others)):
            raise EditError(f"{path} cannot be created: something else has that name.")

    @cached_property
    def _protection(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self.protected)))


_NONE = Material({UNNAMED: ""}, is_text=True)


@dataclass(frozen=True, eq=False)
class Content:
    """One text or a set of files."""

    material: Material
    changes: Changes

    @classmethod
    def of_text(cls, text: str) -> Content:
        return cls(_NONE, {UNNAMED: [(0, 0, text)]})

    @classmethod
    def of_reply(cls, reply: str) -> Content:
        return cls.of_text(replies.unfenced(reply, code=None))

    def to_json(self) -> Json:
        return self.changes

    @property
    def is_start(self) -> bool:
        return not self.changes

    @cached_property
    def identity(self) -> str:
        digest = blake2b(digest_size=16)
        for path in sorted(self.changes):
            essence = _essence(self.text_of(path))
            if essence != _essence(self.material.files.get(path)):
                digest.update(repr((path, essence)).encode())
        return digest.hexdigest()

    @property
    def reply_format(self) -> Literal["whole", "edits", "files"]:
        if not self.material.is_text:
            return "files"
        return "edits" if len(self.material.files[self._only]) > _WHOLE_CHARS else "whole"

    @property
    def answer(self) -> str:
        return (self.text_of(self._only) or "") if self.material.is_text else self.diff

    @property
    def output(self) -> Json:
        return None if self.material is _NONE else {"changes": self.changes}

    @property
    def diff(self) -> str:
        return unified_diff(self.material.files, self.changes)

    @property
    def preview(self) -> str:
        return self.answer if self.reply_format == "whole" else self.diff

    def text_of(self, path: str) -> str | None:
        """A file as a model sees it, or None if there is none."""
        original = self.material.files.get(path)
        if path not in self.changes:
            return None if original is None else plain(original)
        splices = self.changes[path]
        return None if splices is None else plain(spliced(original or "", splices))

    def shown(self, hint: str = "") -> str:
        """For a prompt. Of a large set, the changed files and those that `hint` names go first."""
        if self.material.is_text:
            return self.answer
        words = set(re.findall(r"[\w-]+", hint.lower()))

        def rank(path: str) -> tuple[bool, bool, bool, str]:
            named = PurePosixPath(path).stem.lower()
            wanted = named in words or f"test_{named}" in words
            return path not in self.changes, not wanted, self.material.is_protected(path), path

        sections: list[str] = []
        left_out, room = [], _SHOWN_CHARS
        for path in sorted(self._paths, key=rank):
            text = self.text_of(path) or ""
            if len(text) > room and (sections or all(rank(path)[:2])):
                left_out.append(path)
                continue
            room -= min(len(text) + len(path), room)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
            label = " (read-only)" if self.material.is_protected(path) else ""
            body = text.removesuffix("\n")
            sections.append(f"FILE: {path}{label}\n{fence}\n{body}\n{fence}")
        if left_out:
            names = ", ".join(left_out[:_NAMES_SHOWN])
            sections.append(f"{len(left_out)} more file(s), not shown: {names}")
        return "\n\n".join(sections)

    def revised(self, reply: str) -> Content:
        """The candidate that a reply makes of this one. All of it applies, or EditError."""
        reply = plain(reply)
        known = None if self.material.is_text else set(self._paths)
        steps = replies.instructions(reply, known)
        if not steps and (self.reply_format != "whole" or self._is_only_a_diff(reply)):
            steps = replies.hunks(reply)
        child = self.after(steps or [self._whole(reply)])
        if child.identity == self.identity:
            raise EditError("The reply changes nothing. Make a real change.")
        return child

    def edited(self, text: str) -> Content:
        """With a user's own text, or for a set of files their edits or diff."""
        if self.material.is_text:
            return self.after([Whole(self._only, plain(text))])
        return self.revised(text)

    @property
    def _only(self) -> str:
        return next(iter(self.material.files))

    @property
    def _paths(self) -> list[str]:
        paths = {**self.material.files, **self.changes}
        return [path for path in paths if self.changes.get(path, ()) is not None]

    def _is_only_a_diff(self, reply: str) -> bool:
        return self.material is not _NONE and not replies.hunks(self.answer) and "\n@@" in reply

    def _whole(self, reply: str) -> Whole:
        if not self.material.is_text:
            raise EditError("The reply has no changes in it. Start each with a line `FILE: path`.")
        current = self.answer
        code = None if self.material is _NONE else not _is_prose(self._only)
        text = replies.unfenced(reply, code=code)
        if code is not None and self.material.version > 1:
            text = replies.unwrapped(text, current)
        if not text.strip() or (self.reply_format == "edits" and len(text) < len(current) / 2):
            raise EditError("The reply holds neither SEARCH/REPLACE edits nor the whole text.")
        if self.material is not _NONE:
            text = text.rstrip("\n") + "\n" * (current.endswith("\n") or not current)
        return Whole(self._only, text)

    def after(self, steps: list[Edit | Whole]) -> Content:
        texts: dict[str, str | None] = {}
        for step in steps:
            path = self._target(step)
            current = texts[path] if path in texts else self.text_of(path)
            if isinstance(step, Edit):
                name = "the text" if self.material is _NONE else path
                texts[path] = step.applied(
                    current or "", name, whole_words=self.material.version > 1
                )
                continue
            if gaps := _elisions(step.text or "") - _elisions(current or ""):
                raise EditError(f"{min(gaps)!r} leaves text out. Write it all, or use edits.")
            fenced = _is_prose(path) or "\n```" in (current or "")
            if step.may_be_cut and fenced and self.material.version > 1:
                raise EditError(f"It is not clear where {path} ends. Put it in a longer fence.")
            if step.text is None and current is None:
                raise EditError(f"There is no file {path} to delete.")
            texts[path] = step.text
        changes = dict(self.changes)
        for path, text in texts.items():
            if text != self.text_of(path):
                self.material.check_writable(path)
                self._record(changes, path, text)
        return Content(self.material, changes)

    def _record(self, changes: Changes, path: str, text: str | None) -> None:
        original = self.material.files.get(path)
        changes.pop(path, None)
        if text == (original and plain(original)):
            return
        if original is None and any(_clash(path, other) for other in changes):
            raise EditError(f"{path} cannot be created: something else has that name.")
        changes[path] = splices = None if text is None else splices_to(original or "", text)
        if self.material is not _NONE and any(REDACTED in new for _, _, new in splices or ()):
            raise EditError(f"{path}: a line with {REDACTED} in it must stay exactly as it is.")

    def _target(self, step: Edit | Whole) -> str:
        if self.material.is_text:
            if isinstance(step, Whole) and step.text is None:
                raise EditError("The text cannot be deleted.")
            return self._only
        if step.path is not None:
            return step.path.removeprefix("./").removesuffix(" (read-only)")
        assert isinstance(step, Edit)
        holders = [p for p in self._paths if step.readings[0][0] in (self.text_of(p) or "")]
        if len(holders) != 1:
            raise EditError("An edit names no file. Put a line `FILE: path` before it.")
        return holders[0]


def _is_prose(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in _PROSE


def _elisions(text: str) -> set[str]:
    return set(_ELISION.findall(text)) if "..." in text or "…" in text else set()


def _essence(text: str | None) -> str | None:
    return text and "\n".join(map(str.rstrip, plain(text).split("\n"))).strip("\n")


def _clash(one: str, other: str) -> bool:
    # Some file systems ignore case, and on none can a file also be a folder.
    one, other = one.lower() + "/", other.lower() + "/"
    return one.startswith(other) or other.startswith(one)
