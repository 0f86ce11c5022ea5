"""All that a node needs in order to score a candidate. It travels as a run's attachments."""

import sys
from typing import Final

from msgspec import Struct, json

from agent_engine.engine.errors import UsageError

# The attachment that holds the Recipe, and the prefix of those that hold a file each.
RECIPE: Final = "scoring"
FILE: Final = "file:"
# What a scorer's environment keeps, besides LC_*. A list of what to drop would miss some key.
KEPT_ENV: Final = (
    *("PATH", "LANG", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"),
    *("OMP_NUM_THREADS", "PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("PYENV_ROOT", "PYENV_VERSION", "NODE_PATH", "JAVA_HOME", "GEM_HOME", "GEM_PATH"),
    *("GOROOT", "GOPATH", "CARGO_HOME", "RUSTUP_HOME"),
)
PYTHON: Final = f"{sys.version_info.major}.{sys.version_info.minor}"
# For each file, its offset and size in the one file that holds a snapshot on a node.
type Index = dict[str, tuple[int, int]]


class Stage(Struct, omit_defaults=True):
    """A shell command, or a pickled function as Latin-1 text."""

    command: str | None = None
    function: str | None = None
    # The version of Python that pickled it.
    python: str | None = None
    # Whether to count the tests that it runs, rather than read a score.
    counts_tests: bool = False


class Recipe(Struct):
    stages: dict[str, Stage]
    timeout_s: float
    memory_mb: int
    sandbox: bool
    # The folder that the snapshot was taken of.
    root: str
    # What $CANDIDATE names, and the material's files if it is a set.
    candidate: str
    material: list[str] | None
    env: dict[str, str]
    # What a sandbox must not show.
    private: list[str]
    # The snapshot, but for the files' content. Binary files are held in Base64.
    folders: list[str] = []
    links: dict[str, str] = {}
    dependencies: list[str] = []
    executable: list[str] = []
    binary: list[str] = []
    # Tests that only the held-out check's copy has.
    held_out: list[str] = []


def check_runnable(stored: str | None) -> None:
    """Another Python's bytecode crashes this one, which would fail every candidate paid for."""
    for name, stage in json.decode(stored, type=Recipe).stages.items() if stored else ():
        if "CodeType" in (stage.function or "") and stage.python != PYTHON:
            raise UsageError(
                f"This run's {name} function was stored by another version of Python or of the "
                "engine. Go on with the version that started the run, or start a new run."
            )
