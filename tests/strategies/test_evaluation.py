import json
from pathlib import Path

import pytest

from agent_engine.strategies.evaluation import Evaluation, Scorers
from tests.workspaces import evaluating, write

RUN = 'sh "$CANDIDATE"'
UNIT_TESTS = """
import unittest
import calc

class Doubling(unittest.TestCase):
    def test_zero(self): self.assertEqual(calc.double(0), 0)
    def test_two(self): self.assertEqual(calc.double(2), 4)
    def test_others(self):
        for n in (3, 4):
            with self.subTest(n): self.assertEqual(calc.double(n), 2 * n)
    def test_half(self): self.assertEqual(calc.double(0.5), 1)
    @unittest.skip("not yet")
    def test_skipped(self): pass
"""


@pytest.fixture
def evaluate(make_engine):
    engine = make_engine()
    engine.register_implementation("parse", lambda asked: json.loads(asked["candidate"]))
    return evaluating(engine)


def column(evaluations, name):
    return [evaluation[name] for evaluation in evaluations]


def test_a_failure_has_no_merit_even_among_negative_scores(evaluate):
    replies = "-4", '{"crashed": true, "seconds": 30}', "oops", "NaN", "-5"
    found = evaluate(*replies, scorer="op:parse")
    assert column(found, "merit") == [-4, None, None, None, -5]
    assert not any(column(found, "verified"))


def test_minimising_keeps_the_users_units(evaluate):
    low, high = evaluate("3", "8", scorer="op:parse", minimize=True)
    assert (low["score"], high["score"]) == (3, 8) and low["merit"] > high["merit"]


@pytest.mark.parametrize("order", [("echo 0.2", "exit 0"), ("exit 0", "echo 0.2")])
def test_silence_from_a_scorer_of_numbers_is_an_error_whichever_came_first(evaluate, order):
    silent = evaluate(*order, scorer=RUN)[order.index("exit 0")]
    assert (silent["status"], silent["merit"], silent["verified"]) == ("error", None, False)
    assert "must be a number" in silent["feedback"]


def test_a_plain_check_passes_or_fails(evaluate):
    found = evaluate("echo wrong >&2; exit 1", "echo fine", scorer=RUN)
    assert column(found, "verified") == [False, True] and "wrong" in found[0]["feedback"]


def test_the_dear_stage_runs_only_after_the_cheap_one_passes(evaluate):
    scored = []
    evaluate.engine.register_implementation("dear", lambda asked: scored.append(asked) or 1)
    found = evaluate("bad", "good", check='grep good "$CANDIDATE"', scorer="op:dear")
    assert column(found, "status") == ["failed", "scored"] and scored == [{"candidate": "good"}]


def test_the_judge_can_outweigh_a_small_gain_but_never_a_failure():
    scorers = Scorers({}, judge_weight=0.5)
    tidy, terse = Evaluation("scored", "", 0.8, 0.8), Evaluation("scored", "", 0.9, 0.9)
    assert scorers.blend(tidy, 0.9) > scorers.blend(terse, 0.5)
    assert scorers.blend(Evaluation("failed"), 1.0) is None


@pytest.mark.parametrize(
    "runner", ["PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q", "python -m unittest"]
)
def test_tests_give_partial_credit_and_dodging_them_earns_none(evaluate, runner):
    write({"calc.py": "def double(n): return n\n", "test_calc.py": UNIT_TESTS})
    found = evaluate(
        "def double(n): return n * n",
        "import os; os._exit(0)",
        "import unittest\ndef double(n):\n    if n: raise unittest.SkipTest\n    return 0",
        "def double(n): return n + n",
        files="calc.py",
        tests=runner,
    )
    assert column(found, "score")[:3] == [0.25, 0.5, None] and (found[3]["score"] or 0) <= 0.5
    assert column(found, "verified") == [False] * 4 + [True]
    assert "test_half" in found[1]["feedback"]


def test_more_tests_passed_outranks_a_share_flattered_by_an_import_error(evaluate):
    counts = "echo '{} passed, {} failed in 1s'; exit 1".format
    hidden, shown = evaluate(counts(5, 1), counts(12, 3), tests=RUN)
    assert hidden["score"] > shown["score"] and hidden["merit"] < shown["merit"]


def test_passing_every_test_outranks_adding_tests_that_pass(evaluate):
    padded, mended = evaluate(
        "echo '25 passed, 5 failed in 1s'", "echo '10 passed in 1s'", tests=RUN
    )
    assert mended["verified"] and mended["merit"] > padded["merit"]


def test_tests_that_a_candidate_adds_earn_nothing(evaluate):
    start = "import unittest\ndef double(n): return 0\nclass T(unittest.TestCase):\n" + "".join(
        f"    def test_{n}(self): assert double({n}) == {2 * n}\n" for n in range(3)
    )
    write({"calc.py": start})
    easy = "".join(f"    def test_easy_{n}(self): pass\n" for n in range(5))
    at_first, padded, better = evaluate(
        start + easy,
        start.replace("return 0", "return 2 * (n > 0)"),
        files="calc.py",
        tests="python -m unittest calc",
    )
    assert (padded["merit"], padded["score"]) == (at_first["merit"], 1 / 3)
    assert better["merit"] > padded["merit"]


def test_the_tests_are_counted_at_the_start_even_if_the_check_fails_there(evaluate):
    write({"a.sh": "echo '4 passed, 4 failed in 1s' # untidy\n"})
    _, dodger = evaluate(
        "echo '4 passed in 1s'", files="a.sh", check="! grep untidy a.sh", tests="sh a.sh"
    )
    assert (dodger["score"], dodger["verified"]) == (0.5, False)


def test_without_files_a_mistyped_command_costs_no_call_and_a_strict_one_still_runs(make_engine):
    engine = make_engine("echo 5")
    result = engine.run("Write a script", scorer="no-such-program")
    assert (result.status, result.usage.calls) == ("failed", 0) and "not found" in result.error
    builds = 'test -s "$CANDIDATE" && install "$CANDIDATE" built; ./built'
    assert engine.run("Write a script", scorer=builds, width=1, branch=1, generations=1).score == 5


@pytest.mark.parametrize(("module", "calls"), [("src.cli", 1), ("scr.cli", 0)])
def test_a_command_may_run_a_module_that_a_candidate_is_to_add(make_engine, module, calls):
    write({"src/a.py": "A = 1\n"})
    job = {"scorer": "echo 1", "holdout": f"python3 -m {module}", "max_calls": 1}
    assert make_engine().run("Add src/cli.py", files="src", **job).usage.calls == calls


def test_held_out_tests_are_in_no_other_copy(make_engine):
    write({"a.txt": "a\n", "tests/open.sh": "", "tests/hidden/secret.sh": "grep b a.txt"})
    engine = make_engine(lambda request: "leaked" if "secret" in request.text else "b")
    job = {"tests": "ls -R tests; grep b a.txt", "holdout": "sh tests/hidden/secret.sh"}
    result = engine.run("Mend it", files="a.txt", width=1, branch=1, **job)
    assert (result.answer, result.stop_reason) == ("b\n", "verified")


def test_fewer_tests_than_the_minimum_is_no_success(evaluate):
    (found,) = evaluate("echo '2 passed in 1s'", tests=RUN, min_tests=8)
    assert (found["score"], found["verified"]) == (0.25, False)


def test_a_test_overwritten_in_one_copy_is_whole_in_the_next(evaluate):
    write({"code.sh": "false\n", "check.sh": ". ./code.sh\n"})
    spoiler = "echo true > check.sh; false"
    found = evaluate(spoiler, "false # again", "true", files="code.sh", tests="sh check.sh")
    assert column(found, "verified") == [False, False, False, True]
    assert Path("check.sh").read_text() == ". ./code.sh\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scorer": "echo score: 0.3"}, "must be a number"),
        ({"scorer": "no-such-program"}, "not found"),
        ({"tests": "python -m no_such_runner"}, "No module named"),
        ({"tests": "python -m unittest"}, "--tests"),
        ({"scorer": "echo 1", "holdout": "no-such-program"}, "--holdout does not work"),
        ({"check": "false", "scorer": "echo score: 0.3"}, "must be a number"),
    ],
)
def test_a_broken_scorer_ends_the_run_before_any_model_call(make_engine, options, cause):
    write({"a.py": "x = 1\n"})
    result = make_engine().run("Improve it", files="a.py", **options)
    assert (result.status, result.usage.calls) == ("failed", 0) and cause in result.error
