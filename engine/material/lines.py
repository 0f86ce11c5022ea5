"""Changes as splices of lines. A line that no splice touches keeps its exact bytes."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from io import StringIO
from itertools import count

BOM = "\ufeff"
# The original's lines from `start` up to `end` give way to the text.
type Splice = tuple[int, int, str]
# By path. None deletes the file.
type Changes = dict[str, list[Splice] | None]

_STRIDES = (64, 8, 1)
_CONTEXT = 3
_AGREEING_LINES = 6
_MATCHED_CLOSELY = 1_000_000


def split(text: str) -> list[str]:
    """Unlike `splitlines`, only at line feeds, as `patch` and `git` do."""
    return StringIO(text, newline="\n").readlines()


def plain(text: str) -> str:
    """A text as a model sees and writes it."""
    return text.removeprefix(BOM).replace("\r\n", "\n")


def spliced(original: str, splices: Sequence[Splice]) -> str:
    lines, pieces, done = split(original), [], 0
    for start, end, text in splices:
        pieces += [*lines[done:start], text]
        done = end
    return "".join(pieces + lines[done:])


def splices_to(original: str, wanted: str) -> list[Splice]:
    """What turns `original` into the plain text `wanted`, keeping its BOM and line endings."""
    mark = BOM if original.startswith(BOM) else ""
    ending = "\r\n" if 2 * original.count("\r\n") > original.count("\n") else "\n"
    old, new = split(original.replace("\r\n", "\n")), split(mark + wanted)
    splices = []
    for start, end, first, last in _differences(old, new):
        before, after = old[start:end], new[first:last]
        steps: Sequence[tuple[str, int, int, int, int]] = [("", 0, len(before), 0, len(after))]
        if len(before) * len(after) <= _MATCHED_CLOSELY:
            steps = SequenceMatcher(None, before, after).get_opcodes()
        splices += [
            (start + a, start + b, "".join(after[c:d]).replace("\n", ending))
            for tag, a, b, c, d in steps
            if tag != "equal"
        ]
    return splices


def unified_diff(originals: dict[str, str], changes: Changes) -> str:
    """A patch that `git apply` and `patch -p1` accept."""
    out = []
    for path, splices in sorted(changes.items()):
        lines = split(originals.get(path, ""))
        # The tab ends a name that holds spaces.
        name = path + "\t" * (" " in path)
        out.append(f"diff --git a/{path} b/{path}\n")
        if splices is None or path not in originals:
            out.append(f"{'deleted' if splices is None else 'new'} file mode 100644\n")
        if lines or splices:
            out.append(f"--- a/{name}\n" if path in originals else "--- /dev/null\n")
            out.append("+++ /dev/null\n" if splices is None else f"+++ b/{name}\n")
            out += _hunks(lines, [(0, len(lines), "")] if splices is None else splices)
    return "".join(out)


def _hunks(lines: list[str], splices: Sequence[Splice]) -> Iterator[str]:
    groups: list[list[Splice]] = []
    for splice in splices:
        if not groups or splice[0] - groups[-1][-1][1] > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(splice)
    shift = 0
    for group in groups:
        first = done = max(group[0][0] - _CONTEXT, 0)
        body = []
        for start, end, text in group:
            body += [" " + line for line in lines[done:start]]
            body += ["-" + line for line in lines[start:end]]
            body += ["+" + line for line in split(text)]
            done = end
        body += [" " + line for line in lines[done : done + _CONTEXT]]
        old, new = (sum(line[0] != other for line in body) for other in "+-")
        yield f"@@ -{first + bool(old)},{old} +{first + shift + bool(new)},{new} @@\n"
        shift += new - old
        for line in body:
            yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """The stretches that differ, in linear time. difflib alone is quadratic on repeated lines."""
    start = first = 0
    while start < len(old) or first < len(new):
        same = next((n for n in _STRIDES if old[start : start + n] == new[first : first + n]), 0)
        if same:
            start, first = start + same, first + same
            continue
        # The nearest place where they agree again. Both end in an empty run, so there is one.
        in_old: dict[tuple[str, ...], int] = {}
        in_new: dict[tuple[str, ...], int] = {}
        for ahead in count():
            one = tuple(old[start + ahead : start + ahead + _AGREEING_LINES])
            other = tuple(new[first + ahead : first + ahead + _AGREEING_LINES])
            in_old.setdefault(one, start + ahead)
            in_new.setdefault(other, first + ahead)
            if one in in_new or other in in_old:
                break
        run = one if one in in_new else other
        yield start, in_old[run], first, in_new[run]
        start, first = in_old[run], in_new[run]
