"""The options that name files and scorers, and what they add to a run.

They read the user's disk and run the user's commands, so they are no part of RunOptions, which
remote callers can set.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agent_engine.engine.errors import UsageError
from agent_engine.engine.material.content import UNNAMED, Material
from agent_engine.engine.material.folders import is_private
from agent_engine.engine.material.reading import read_material
from agent_engine.engine.scoring import commands
from agent_engine.engine.scoring.counting import RUNNERS
from agent_engine.engine.scoring.protection import held_out_tests, protected
from agent_engine.engine.scoring.recipe import FILE, PYTHON, RECIPE, Recipe, Stage
from agent_engine.engine.scoring.snapshot import take_snapshot
from agent_engine.engine.scoring.verdicts import SCORE
from agent_engine.engine.values import Json, encode

_OP = "op:"
_STAGES = ("check", "tests", "scorer", "holdout")
_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
type _Command = Annotated[str, Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
type _Scorer = _Command | Callable[..., Any] | None


class JobOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    files: Annotated[list[Path], _Listed] = []
    scorer: _Scorer = None
    tests: _Command | None = None
    check: _Scorer = None
    holdout: _Scorer = None
    minimize: bool = False
    judge_weight: float = Field(0.0, ge=0, lt=1)
    min_tests: int = Field(0, ge=0, le=10**9)
    scorer_timeout: float = Field(60.0, gt=0, le=86_400)
    scorer_memory: int = Field(4096, ge=16, le=10**9)
    protect: Annotated[list[str], _Listed] = []
    workspace: Path | None = None
    sandbox: bool = True

    @classmethod
    def parse(cls, options: dict[str, Any]) -> JobOptions:
        try:
            job = cls.model_validate(options)
        except ValidationError as error:
            problem = error.errors()[0]
            name = problem["loc"][0]
            cause = "give a command" if name in _STAGES else problem["msg"]
            raise UsageError(f"{name}: {cause}, not {problem['input']!r:.60}.") from None
        for name, is_met, need in (
            ("minimize", job.scorer, "a scorer"),
            ("min_tests", job.tests, "tests"),
            ("judge_weight", job.scorer or job.tests, "a scorer or tests"),
            ("protect", job.files, "files"),
        ):
            if getattr(job, name) and not is_met:
                raise UsageError(f"{name} means nothing without {need}.")
        return job

    @property
    def stages(self) -> dict[str, Any]:
        return {name: given for name in _STAGES if (given := getattr(self, name)) is not None}

    @property
    def commands(self) -> dict[str, str]:
        """Empty for a stage that is a function."""
        return {name: "" if callable(given) else given for name, given in self.stages.items()}

    @property
    def ops(self) -> dict[str, str]:
        """The op that carries out each stage."""
        return {
            name: given.removeprefix(_OP) if str(given).startswith(_OP) else SCORE
            for name, given in self.stages.items()
        }


@dataclass
class Job:
    input: dict[str, Json] = field(default_factory=dict)
    attachments: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_job(options: JobOptions, data_dir: Path, secrets: Sequence[str]) -> Job:
    try:
        return _read_job(options, data_dir, [secret for secret in secrets if len(secret) >= 16])
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}.") from None


def _read_job(options: JobOptions, data_dir: Path, secrets: list[str]) -> Job:
    job, material = Job(), None
    paths = [path.expanduser().resolve() for path in options.files]
    if keys := [path for path in (*options.files, *paths) if is_private(path.name)]:
        raise UsageError(f"{keys[0]}: a .env file holds keys, so it is never sent to a model.")
    root = _root(options, paths)
    if paths:
        material, skipped = read_material(paths, root, data_dir)
        material = protected(material, options.commands, options.protect, paths)
        job.input["material"] = {f.name: getattr(material, f.name) for f in fields(material)}
        locked = list(filter(material.is_protected, material.files))
        keyed = [path for path, text in material.files.items() if any(s in text for s in secrets)]
        for names, note in (
            (skipped, "Left out, as credentials, too large or not UTF-8 text"),
            (locked, "Read-only for candidates"),
            (keyed, "An API key is hidden from the model and the scorer in"),
        ):
            if names:
                more = f" and {len(names) - 5} more" if len(names) > 5 else ""
                job.notes.append(f"{note}: {', '.join(names[:5])}{more}.")
    if options.stages:
        job.input["scorers"] = {
            "stages": options.ops,
            "minimize": options.minimize,
            "judge_weight": options.judge_weight if options.scorer or options.tests else 1.0,
            "min_tests": options.min_tests,
            "timeout_s": options.scorer_timeout,
            "version": 2,
        }
    if SCORE in options.ops.values():
        job.attachments = _attachments(options, material, paths, root, data_dir, secrets)
        if any(secret in job.attachments[RECIPE] for secret in secrets):
            raise UsageError("A scorer holds one of your API keys, and it would be stored.")
    return job


def _root(options: JobOptions, paths: list[Path]) -> Path:
    root = (options.workspace or Path()).expanduser().resolve()
    if not root.is_dir():
        raise UsageError(f"{root}: the workspace is not a folder.")
    outside = [path for path in paths if not path.is_relative_to(root)]
    if outside and SCORE in options.ops.values():
        raise UsageError(
            f"{outside[0]} is outside {root}, the folder that a scorer gets a copy of. Run from a "
            "folder that holds it, or name one with --workspace."
        )
    folders = [path if path.is_dir() else path.parent for path in paths]
    return Path(os.path.commonpath(folders)) if outside else root


def _attachments(
    options: JobOptions,
    material: Material | None,
    paths: list[Path],
    root: Path,
    data_dir: Path,
    secrets: list[str],
) -> dict[str, str]:
    texts = material.files if material else {}
    stages = {}
    for name, given in options.stages.items():
        if callable(given):
            pickled = commands.pickled(name, given, {root / p for p in texts})
            stages[name] = Stage(function=pickled, python=PYTHON)
        elif options.ops[name] == SCORE:
            like_tests = RUNNERS.search(given) or (options.tests and not options.scorer)
            counted = name == "tests" or (name == "holdout" and bool(like_tests))
            stages[name] = Stage(given, counts_tests=counted)
    recipe = Recipe(
        stages,
        options.scorer_timeout,
        options.scorer_memory,
        options.sandbox,
        str(root),
        candidate=os.path.relpath(os.path.commonpath(paths), root) if paths else UNNAMED,
        material=None if material is None or material.is_text else list(texts),
        env=commands.environment(any(stage.function for stage in stages.values())),
        private=commands.private_paths(data_dir, root),
    )
    files = take_snapshot(recipe, texts, data_dir, secrets)
    if material is None:
        if UNNAMED in recipe.folders or UNNAMED in recipe.links:
            raise UsageError(f"{root / UNNAMED}: a scorer's copy needs this name. Rename it.")
        files[UNNAMED], recipe.binary = "", [path for path in recipe.binary if path != UNNAMED]
    recipe.held_out = held_out_tests(options.commands, root, files)
    linked = tuple(f"{path}/" for path in (*recipe.dependencies, *recipe.links))

    def exists(path: str) -> bool:
        return path in files or path in recipe.folders or f"{path}/".startswith(linked)

    for name, stage in stages.items():
        if stage.command:
            commands.check(name, stage.command, root, exists)
    return {RECIPE: encode(recipe).decode()} | {FILE + path: text for path, text in files.items()}
