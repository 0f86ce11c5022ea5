"""Tells a scorer that is at fault itself from one that has failed a candidate."""

import os
import re
from collections.abc import Container
from glob import escape, glob

from agent_engine.engine.scoring.processes import Finished
from agent_engine.engine.scoring.recipe import Recipe
from agent_engine.engine.scoring.verdicts import Verdict, clipped

_CANNOT_RUN = (126, 127)
_NO_TESTS_FOUND = 5
_NO_PROGRAM = re.compile(r": [^/\s]+: (?:command )?not found$", re.M)
_NOT_THERE = re.compile(
    r"^(?:\S+: No module named |\S+: Error while finding module specification for '"
    r"|ERROR: file or directory not found: )(\S+)",
    re.M,
)
# The last frame of a Python traceback, and its error.
_RAISED = re.compile(r'^  File "([^"\n]+)".*\n(?:    .*\n){0,9}(\w+)Error: .*\Z', re.M)
_NO_FILE = re.compile(
    r"(?:FileNotFoundError|ENOENT)[^'\n]{1,80}'([^'\n]{1,300})'|^\w+: (\S+): No such file", re.M
)
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]{1,200})'")


def of_failure(
    ran: Finished, command: str, output: str, recipe: Recipe, copied: Container[str]
) -> Verdict:
    """Of a command that exited with a status other than 0."""
    said = f"It exited with status {ran.code}.\n{output}"
    if path := _left_out(output[-100_000:], recipe.root, copied):
        said += (
            f"\n{path} is ignored by git, so a scorer's copy lacks it. Stop ignoring it, or delete "
            "it if the command makes it."
        )
    complaint = ran.stderr.text[:999]
    hopeless = bool(
        path
        or "error: unrecognized arguments" in complaint
        or _names_nothing(complaint, recipe)
        or (ran.code in _CANNOT_RUN and _NO_PROGRAM.search(complaint))
        or _cannot_load(output[-5000:], recipe, copied)
    )
    found_nothing = ran.code == _NO_TESTS_FOUND and ("pytest" in command or "unittest" in command)
    broken = hopeless or found_nothing or ran.code in _CANNOT_RUN
    return Verdict("broken" if broken else "failed", clipped(said), hopeless=hopeless)


def _names_nothing(complaint: str, recipe: Recipe) -> bool:
    """Whether the command names a module or path that is missing, and no candidate could add."""
    if (missing := _NOT_THERE.search(complaint)) is None:
        return False
    folders = {folder for path in recipe.material or () for folder in path.split("/")[:-1]}
    return re.split(r"[./]", missing[1].lstrip("./"))[0] not in folders


def _left_out(output: str, root: str, copied: Container[str]) -> str | None:
    """A file that the command missed, and that the user's own folder has."""
    wanted = [escape(os.path.normpath("".join(match))) for match in _NO_FILE.findall(output)[:20]]
    for module in _NO_MODULE.findall(output)[:20]:
        stem = module.replace(".", "/")
        wanted += [f"{top}{stem}{end}" for top in ("", "src/") for end in (".py", ".*so")]
    for path in (path for pattern in wanted for path in glob(pattern, root_dir=root)):
        ours = not path.startswith(("/", "..", ".git/")) and "/.env" not in f"/{path}"
        if ours and path not in copied and os.path.isfile(real := os.path.join(root, path)):
            return None if os.path.realpath(real) != real else path
    return None


def _cannot_load(output: str, recipe: Recipe, copied: Container[str]) -> bool:
    """Whether Python gave up in a file that no candidate can mend."""
    if (raised := _RAISED.search(output)) is None:
        return False
    path, error = os.path.normpath(raised[1]), raised[2]
    if os.path.isabs(path):
        # An installed program that lacks its own package.
        return error == "ModuleNotFound" and output.count("\n  File ") == 1
    if path not in copied or path in (recipe.material or [recipe.candidate]):
        return False
    # One of a set of files may yet provide a missing module.
    lacks_module = error == "ModuleNotFound" and recipe.material is None
    return lacks_module or (error in ("Syntax", "Indentation") and ", in " not in raised[0])
