"""The Game of 24 on a model fitted to GPT-4's recorded run (Yao et al., Tree of Thoughts).

Each legal move is proposed as often as GPT-4 proposed moves of its kind, wrong steps come at the
recorded rate, and the judge's three votes on a state are drawn once from the recorded triples.
"""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import permutations
from pathlib import Path
from random import Random

from agent_engine.engine.values import Json

Numbers = tuple[Fraction, ...]

# The recording asked about each state once. That a second ask is half habit is an assumption.
_HABIT = 0.5
_POINTS = {"sure": 10, "likely": 5, "impossible": 0}


@dataclass(frozen=True)
class Recording:
    profile: Json
    puzzles: list[Numbers]

    @classmethod
    @cache
    def read(cls, folder: Path) -> Recording:
        profile = json.loads((folder / "gpt4_game24_profile.json").read_bytes())
        with (folder / "24.csv").open(encoding="utf-8-sig") as file:
            rows = [row["Puzzles"].split() for row in csv.DictReader(file)]
        return cls(profile, [tuple(sorted(map(Fraction, row))) for row in rows])


@dataclass(frozen=True)
class Path24:
    """The steps so far, one a line, and the numbers that they leave."""

    text: str
    left: Numbers
    valid: bool = True

    @property
    def is_final(self) -> bool:
        return len(self.left) == 1

    @property
    def solves(self) -> bool:
        return self.valid and self.left == (Fraction(24),)


class Game:
    """One puzzle. `propose` and `vote` are one model call each; `solves` is code, and free."""

    def __init__(self, recording: Recording, puzzle: int, seed: int) -> None:
        self._profile, self._seed = recording.profile, seed
        self.random = Random(f"game/{seed}")
        self.start = Path24("", recording.puzzles[puzzle])
        self.calls = 0
        self._votes_given: dict[Numbers, int] = {}

    def propose(self, path: Path24) -> list[Path24]:
        self.calls += 1
        recorded = self._profile["proposer"][f"depth{4 - len(path.left)}"]
        wrong = recorded["invalid"]["p"]
        habit, children = Random(f"habit/{self._seed}/{path.left}"), []
        for step, kind, left in _moves(path.left):
            rates = recorded["p_move_proposed"][kind]
            rate = rates["child_solvable" if _solvable(left) else "child_dead"]["p"] or 0
            usual = habit.random()
            if (usual if self.random.random() < _HABIT else self.random.random()) >= rate:
                continue
            children.append(_after(path, step, left, path.valid))
            if self.random.random() < wrong / (1 - wrong):
                slip = tuple(sorted((*left[1:], left[0] + self.random.randint(1, 9))))
                children.append(_after(path, step, slip, valid=False))
        self.random.shuffle(children)
        return children

    def vote(self, path: Path24) -> int:
        """From 0 to 10. Asking again goes round the same three votes."""
        self.calls += 1
        truth = "solvable" if _solvable(path.left) else "unsolvable"
        recorded = self._profile["judge"][f"depth{4 - len(path.left)}"][truth]
        triples = recorded["triples_sure_likely_impossible"]
        opinion = Random(f"opinion/{self._seed}/{path.left}")
        [triple] = opinion.choices(list(triples), list(triples.values()))
        counts = zip(_POINTS.values(), map(int, triple.split(",")), strict=True)
        votes = [*(points for points, n in counts for _ in range(n)), 0, 0, 0][:3]
        opinion.shuffle(votes)
        turn = self._votes_given[path.left] = self._votes_given.get(path.left, -1) + 1
        return votes[turn % 3]


def _after(path: Path24, step: str, left: Numbers, valid: bool) -> Path24:
    return Path24(f"{path.text}\n{step} (left: {' '.join(map(str, left))})".strip(), left, valid)


@cache
def _moves(numbers: Numbers) -> list[tuple[str, str, Numbers]]:
    found: dict[tuple[str, Numbers], str] = {}
    for i, j in permutations(range(len(numbers)), 2):
        rest = [n for k, n in enumerate(numbers) if k not in (i, j)]
        for sign, kind, value in _results(numbers[i], numbers[j]):
            step = f"{numbers[i]} {sign} {numbers[j]} = {value}"
            found.setdefault((kind, tuple(sorted((*rest, value)))), step)
    return [(step, kind, left) for (kind, left), step in found.items()]


def _results(a: Fraction, b: Fraction) -> Iterator[tuple[str, str, Fraction]]:
    yield "+", "add", a + b
    yield "*", "mul", a * b
    yield "-", "sub_nonneg" if a >= b else "sub_neg", a - b
    if b:
        fraction = "div_frac_gt1" if a / b > 1 else "div_frac_lt1"
        yield "/", "div_int" if (a / b).denominator == 1 else fraction, a / b


@cache
def _solvable(numbers: Numbers) -> bool:
    if len(numbers) == 1:
        return numbers[0] == 24
    return any(_solvable(left) for _, _, left in _moves(numbers))
