"""Turns the user's commands and functions into stages, and finds the files that they name."""

import io
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import dropwhile, groupby, pairwise
from pathlib import Path
from typing import Any

from agent_engine.engine.errors import UsageError
from agent_engine.engine.functions import QuotesAnnotations
from agent_engine.engine.scoring.counting import RUNNERS
from agent_engine.engine.scoring.op import kept_environment

_INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|(ba|z|da)?sh|node|deno|bun|tsx|ts-node|ruby|perl|php|Rscript|julia|lua"
)
# What may stand before a program, as in `SEED=7 timeout 9 uv run score.py`.
_PREFIX = re.compile(r"\w+=.*|-.*|[\d.]+[sm]?|env|exec|time|timeout|nice|npx|uv|poetry|go|run")
_SEPARATORS = ("&&", "||", ";", "|", "&", "(")
# Tools look for these under HOME, and a scorer's HOME is empty.
_TOOL_HOMES = {
    "PYTHONUSERBASE": ".local",
    "PYENV_ROOT": ".pyenv",
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "GOPATH": "go",
}
_CREDENTIALS = (
    *(".ssh", ".aws", ".azure", ".config", ".docker", ".gnupg", ".kube", ".ray", ".env"),
    *(".netrc", ".npmrc", ".pypirc", ".git-credentials", ".cache/huggingface/token"),
    *(".pgpass", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml"),
    *(".bashrc", ".bash_profile", ".bash_history", ".profile", ".zshrc", ".zshenv", ".zsh_history"),
)


def words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        # The shell knows more syntax than shlex does, and will speak for itself.
        return command.split()


def scripts(command: str) -> Iterator[str]:
    """The files that a command runs, from the folder that it starts in."""
    folder = ""
    for step in _steps(command):
        program, *rest = [*dropwhile(_PREFIX.fullmatch, step)] or [""]
        if program == "cd" and rest:
            folder = os.path.join(folder, rest[0])
        is_file = "/" in program or ("run" in step and re.search(r"\.[a-z]+$", program))
        for word in [program] * bool(is_file) + _interpreted(step):
            if not re.search(r"[$*?~=`\s]|\.\.\.", word):
                yield os.path.join(folder, word)


def _interpreted(step: list[str]) -> list[str]:
    call = [*dropwhile(lambda word: not _INTERPRETER.fullmatch(os.path.basename(word)), step)]
    for before, word in pairwise(call):
        if word.startswith("-") or before in ("-W", "-X") or word == "run":
            continue
        if before == "-m":
            return [word.replace(".", "/") + ".py"]
        if call[0].endswith("sh"):
            return [*scripts(word)] if before == "-c" else [word] * ("." in word)
        return [word] if "." in word and before not in ("-c", "-e") else []
    return []


def tested(command: str) -> Iterator[str]:
    """What a test runner is given, which is a test whatever its name."""
    for step in _steps(command):
        if RUNNERS.search(" ".join(step)) and "doctest" not in " ".join(step):
            yield from (word for before, word in pairwise(step) if not before.startswith("--"))


def check(stage: str, command: str, root: Path, exists: Callable[[str], bool]) -> None:
    """Catch bad syntax or a missing script before a run exists."""
    parsed = subprocess.run(["/bin/sh", "-nc", command], capture_output=True, text=True)
    if parsed.returncode:
        cause = parsed.stderr.strip().partition("\n")[0]
        raise UsageError(f"--{stage} is not a command that sh can read. {cause}")
    # A longer command may make its own script.
    if {"-m", "-c", *_SEPARATORS} & set(words(command)) or "\n" in command:
        return
    for script in scripts(command):
        if not os.path.isabs(script) and not exists(os.path.normpath(script)):
            cause = "is ignored or outside" if (root / script).exists() else "is not in"
            raise UsageError(
                f"--{stage} runs {script}, which {cause} {root}. A scorer gets a copy of that "
                "folder alone, without ignored files."
            )


def _steps(command: str) -> Iterator[list[str]]:
    groups = groupby(words(command.replace("\n", " ; ")), _SEPARATORS.__contains__)
    return (list(step) for is_separator, step in groups if not is_separator)


def pickled(stage: str, function: Callable[..., Any], material: set[Path]) -> str:
    """The function's own module goes by value. What it imports is found in the copy."""
    import cloudpickle  # type: ignore[import-untyped]

    class Pickler(QuotesAnnotations, cloudpickle.Pickler): ...  # type: ignore[misc]

    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", ""))
    file = getattr(module, "__file__", None)
    with ExitStack() as stack:
        if module and file and "-packages" not in file and Path(file).resolve() not in material:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(packed := io.BytesIO()).dump(function)
        except Exception as error:
            raise UsageError(
                f"The {stage} function cannot be sent to another process ({error}). Open what it "
                f'needs inside it, or register it as an op and pass {stage}="op:NAME".'
            ) from None
    return packed.getvalue().decode("latin-1")


def environment(for_function: bool) -> dict[str, str]:
    homes = {name: Path.home() / folder for name, folder in _TOOL_HOMES.items()}
    env = {name: str(path) for name, path in homes.items() if path.is_dir()} | kept_environment()
    # The node that runs the scorer decides these.
    for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"):
        env.pop(name, None)
    if for_function:
        own = [p for p in sys.path if p and not p.startswith((sys.prefix, sys.base_prefix))]
        env["PYTHONPATH"] = os.pathsep.join(own)
    return env


def private_paths(data_dir: Path, root: Path) -> list[str]:
    around = {Path.cwd(), *Path.cwd().parents, *root.parents}
    keys = [path for folder in around for path in folder.glob(".env*") if os.path.isfile(path)]
    paths = [data_dir, *sorted(keys), *(Path.home() / name for name in _CREDENTIALS)]
    return [str(path) for path in paths if path.is_absolute()]
