import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from agent_engine import RunOptions, UsageError
from agent_engine.actors import client
from agent_engine.actors.jobs import JOB_OPTIONS, named_scorer
from agent_engine.engine.material.applying import ApplyError
from agent_engine.engine.scoring.job import JobOptions
from agent_engine.serve.cli import app
from agent_engine.testing import Fault
from tests.workspaces import Sleepers, contents, either_isolation, evaluating, write

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"width": 1, "branch": 1, "generations": 1}
RUN = 'sh "$CANDIDATE"'

MORE_UNITS = """FILE: src/durations/__init__.py
<<<<<<< SEARCH
UNITS = {"s": 1, "m": 60}
=======
UNITS = {"s": 1, "m": 60, "h": 3600}
>>>>>>> REPLACE
"""
PARSER = """FILE: src/durations/__init__.py
<<<<<<< SEARCH
    return int(text[:-1]) * UNITS[text[-1]]
=======
    import re

    if not re.fullmatch(r"(\\d+[smh])+", text):
        raise ValueError(text)
    return sum(int(n) * UNITS[unit] for n, unit in re.findall(r"(\\d+)(.)", text))
>>>>>>> REPLACE
"""
FIRST_FIT = """def pack(sizes, capacity):
    bins = []
    for size in sorted(sizes, reverse=True):
        home = next((b for b in bins if sum(b) + size <= capacity), None)
        home.append(size) if home else bins.append([size])
    return bins
"""


def prompt(request):
    return "\n".join(message.content for message in request.messages)


def example(name):
    """Copies an example here, and gives the arguments of the command in its README."""
    shutil.copytree(EXAMPLES / name, ".", dirs_exist_ok=True)
    lines = Path("README.md").read_text().splitlines()
    return shlex.split(next(line for line in lines if line.startswith("agent-engine ")))[1:]


def stored_bytes():
    with closing(sqlite3.connect(".agent-engine/metastore/store.db")) as db:
        texts = db.execute("SELECT total(length(body)) FROM texts").fetchone()[0]
        return texts + db.execute("SELECT total(length(data)) FROM events").fetchone()[0]


@pytest.fixture
def inline_command(monkeypatch):
    """The command line in this process, which saves starting Ray."""
    monkeypatch.setattr(client, "AgentEngine", partial(client.AgentEngine, runtime="inline"))
    return lambda *arguments: CliRunner().invoke(app, arguments)


def test_the_document_example_is_improved_and_only_printed(inline_command, serve_model):
    arguments = example("improve_document")
    before, better = contents(), "# Caching product pages\n\nGoal: 200 ms.\n"

    def judge(request):
        assert "how stale a price can be" in prompt(request)
        return {"critique": "No number.", "score": 9 if "200 ms" in prompt(request) else 4}

    def compare(request):
        first = prompt(request).find("200 ms") < prompt(request).find("Redis")
        return {"reason": "It has a number.", "better": "A" if first else "B"}

    def reply(request):
        wanted = (request.schema or {}).get("properties", {})
        return compare(request) if "better" in wanted else judge(request) if wanted else better

    serve_model(reply)
    done = inline_command(*arguments)
    assert (done.exit_code, done.stdout) == (0, better), done.stderr
    assert contents() == before


@pytest.mark.ray
def test_the_tests_example_climbs_on_partial_credit_and_prints_a_patch(command, serve_model):
    arguments = example("pass_tests")
    # This environment's plugins take seconds to load.
    Path("pytest.ini").write_text(
        Path("pytest.ini").read_text() + "addopts = --disable-plugin-autoload"
    )
    serve_model(lambda request: PARSER if "4 of 5 tests" in prompt(request) else MORE_UNITS)
    done = command(*arguments)
    assert done.returncode == 0 and "score 1," in done.stderr, done.stderr
    assert "Scorers run " in done.stderr
    subprocess.run(["git", "apply"], input=done.stdout, text=True, check=True)
    mended = {}
    exec(Path("src/durations/__init__.py").read_text(), mended)
    assert mended["seconds"]("1h30m") == 5400


def test_the_program_example_keeps_the_best_valid_packing(inline_command, serve_model):
    arguments = example("optimise_program")
    cheat = "def pack(sizes, capacity):\n    return [sizes]\n"
    serve_model([cheat, f"Sort first.\n```python\n{FIRST_FIT}```", cheat])
    done = inline_command(*arguments, "--apply", "--json", "--holdout", "python score.py unseen")
    assert done.exit_code == 0 and json.loads(done.stdout)["score"] > 0.95, done.stderr
    assert "Held-out check: score 0.9" in done.stderr
    assert Path("pack.py").read_text() == FIRST_FIT


@pytest.mark.ray
def test_on_ray_no_scorer_outlives_its_worker_its_run_or_the_engine(make_engine, eventually):
    engine, sleepers = evaluating(make_engine(runtime="ray")).engine, Sleepers()
    options = {"strategy": "evaluate", "scorer": RUN, "sandbox": False}

    def start(script):
        run_id = engine.submit("Score", input={"replies": [script]}, **options)
        eventually(lambda: len(sleepers.alive()) == 2)
        return run_id

    hang, flag = f"setsid {sleepers.command} & {sleepers.command}", Path("flag").resolve()
    run_id = start(f"test -e {flag} && echo 5 && exit; {hang}")
    flag.touch()
    (worker,) = [
        process
        for process in psutil.Process().children(recursive=True)
        if process.status() != psutil.STATUS_ZOMBIE and "ray::@score" in "".join(process.cmdline())
    ]
    os.kill(worker.pid, signal.SIGKILL)
    eventually(lambda: not sleepers.alive(), 10)
    assert engine.result(run_id).output[0]["score"] == 5

    engine.cancel(start(hang))
    eventually(lambda: not sleepers.alive(), 10)
    start(hang)
    engine.stop()
    eventually(lambda: not sleepers.alive(), 10)


def test_a_mismatched_edit_goes_back_to_the_model_and_no_change_is_no_gain(make_engine):
    write({"a.py": "def f():\n    return 1\n"})
    tabs = "<<<<<<< SEARCH\n\treturn 1\n=======\n\treturn 2\n>>>>>>> REPLACE"
    asked = []
    engine = make_engine(
        lambda request: (
            asked.append(prompt(request)) or [tabs, "def f():\n    return 1"][len(asked) > 1]
        )
    )
    scores = iter(range(100))
    engine.register_implementation("rising", lambda asked: next(scores))
    result = engine.run("Return two", files="a.py", scorer="op:rising", **SMALL)
    assert "The closest is '    return 1'" in asked[1]
    assert (result.score, result.output["changes"]) == (0, {})


def test_resume_and_fork_score_in_the_snapshot_after_the_files_have_changed(make_engine):
    write({"n.txt": "1\n", "factor": "10\n"})
    engine = make_engine(["2", "3", "4"])
    scorer = "echo $(( $(cat n.txt) * $(cat factor) ))"
    first = engine.run("Raise it", files="n.txt", scorer=scorer, min_score=1000, **SMALL)
    write({"factor": "0\n", "n.txt": "mine\n"})
    assert engine.resume(first.run_id, generations=2).score == 30
    fork = engine.fork(first.run_id, generations=2, generation=1, wait=False)
    assert engine.result(fork.run_id).score == 40
    engine.delete(first.run_id)
    assert engine.replay(fork.run_id).score == 40
    assert engine.resume(fork.run_id, generations=3).status == "completed"
    with pytest.raises(ApplyError, match=r"n.txt changed"):
        engine.apply(fork.run_id)
    assert "+4" in Path(f".agent-engine/patches/{fork.run_id}.patch").read_text()


@either_isolation
def test_a_scorer_needs_nothing_from_the_users_disk(make_engine, sandbox):
    write({"project/n.txt": "1\n", "project/score.sh": "cat n.txt"})
    engine = make_engine(["2", "3"])
    job = {"files": "project/n.txt", "workspace": "project", "scorer": "sh score.sh"}
    first = engine.run("Raise it", sandbox=sandbox, **job, **SMALL)
    shutil.rmtree("project")
    assert engine.resume(first.run_id, generations=2).score == 3


def test_the_workspace_is_stored_once_and_no_event_shows_it(make_engine):
    write({"data.txt": "word " * 200_000})
    evaluate = evaluating(make_engine())
    evaluate("echo 1", "echo 2", scorer=RUN)
    write({"other.txt": "new"})
    evaluate("echo 3", scorer=RUN)
    assert 1_000_000 < stored_bytes() < 1_200_000
    for run in evaluate.engine.runs():
        assert "word word" not in repr(evaluate.engine.events(run.run_id))
        evaluate.engine.delete(run.run_id)
    assert stored_bytes() == 0


def test_a_key_in_a_file_is_neither_shown_nor_lost(make_engine, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdefghij")
    write({"a.py": f"KEY = '{key}'\nN = 1\n"})

    def revise(request):
        assert key not in prompt(request)
        return "<<<<<<< SEARCH\nN = 1\n=======\nN = 2\n>>>>>>> REPLACE"

    make_engine(revise).run("More", files="a.py", scorer="tail -c2 a.py", apply=True, **SMALL)
    assert contents() == {"a.py": f"KEY = '{key}'\nN = 2\n"}


def test_a_winner_that_is_worse_on_held_out_data_than_the_start_is_not_applied(make_engine):
    write({"n.txt": "1\n"})
    job = {"files": "n.txt", "scorer": "cat n.txt", "holdout": "echo -$(cat n.txt)"}
    with pytest.raises(ApplyError, match="failed the held-out"):
        make_engine("2").run("More", apply=True, **job, **SMALL)
    assert contents() == {"n.txt": "1\n"}


def test_a_result_that_the_held_out_check_never_saw_is_not_applied(make_engine, eventually):
    write({"n.txt": "1\n"})
    engine = make_engine(["2", "3", Fault.hang()])
    engine.register_implementation("number", lambda asked: int(asked["candidate"]))
    job = {"files": "n.txt", "scorer": "op:number", "holdout": "op:number"}
    run_id = engine.run("More", min_score=9, **job, **SMALL).run_id
    engine.resume(run_id, generations=3, wait=False)
    eventually(lambda: engine.info(run_id).result.score == 3)
    engine.cancel(run_id)
    with pytest.raises(ApplyError, match="before the held-out check"):
        engine.apply(run_id)
    assert engine.apply(run_id, despite_holdout=True) == ["n.txt"]


def test_the_scanner_gets_each_file_as_an_item(make_engine):
    write({"logs/a.log": "\ufeffalpha\r\n", "logs/b.log": "beta"})
    engine = make_engine()
    result = engine.run("Find errors", files="logs", strategy="scanner-default")
    assert result.status == "completed"
    assert engine.reader.input(result.run_id)["items"] == [
        {"name": "logs/a.log", "text": "alpha\n"},
        {"name": "logs/b.log", "text": "beta"},
    ]
    with pytest.raises(UsageError, match="none to apply"):
        engine.fork(result.run_id, for_apply=True)
    assert len(engine.runs()) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scorer": " "}, "give a command"),
        ({"scorer": "python scor.py"}, "scor.py, which is not in"),
        ({"scorer": "op:nothing"}, "no op"),
        ({"scorer": "true", "scorer_timeout": 0}, "scorer_timeout"),
        ({"scorer": "true", "files": "a.py", "workspace": "tests"}, "outside"),
        ({"scorer": "echo 'one"}, "not a command that sh can read"),
        ({"files": ".env"}, "holds keys"),
        ({"files": "a.py", "strategy": "scanner-default", "apply": True}, "nothing to apply"),
        ({"minimize": True}, "without a scorer"),
        ({"apply": True}, "nothing to apply"),
        ({"files": "tests", "tests": "pytest"}, "could change nothing"),
        ({"files": "a.py", "strategy": "fifo-default"}, "cannot use files"),
        ({"input": {"scorers": {"stages": {"scorer": "@score"}}}}, "cannot be a field"),
    ],
)
def test_a_mistake_is_refused_before_a_run_exists(make_engine, options, cause):
    write({"a.py": "x", "tests/test_a.py": "x"})
    engine = make_engine()
    with pytest.raises(UsageError, match=cause):
        engine.run("Improve it", **options)
    assert not engine.runs()


def test_remote_callers_can_only_pick_a_scorer_that_the_operator_named(make_engine):
    assert set(JOB_OPTIONS) == set(JobOptions.model_fields)
    assert not {*JOB_OPTIONS, "apply"} & set(RunOptions.model_fields)
    listed = {"short": {"scorer": 'wc -c < "$CANDIDATE"', "minimize": True}}
    write({".agent-engine/scorers.json": "\ufeff" + json.dumps(listed)})
    engine = make_engine("four")
    assert engine.run("Be brief", **named_scorer(engine.data_dir, "short"), **SMALL).score == 4
    with pytest.raises(UsageError, match="No scorer is called"):
        named_scorer(engine.data_dir, "echo 1")


def test_a_function_that_another_python_stored_is_refused_before_any_call(make_engine, monkeypatch):
    engine = make_engine()
    job = {"run_id": "old", "scorer": lambda text: len(text), **SMALL}
    with monkeypatch.context() as patch:
        patch.setattr("agent_engine.engine.scoring.job.PYTHON", "3.11")
        first = engine.run("Make it long", **job)
    for go_on in (engine.resume, engine.fork):
        with pytest.raises(UsageError, match="scorer function was stored by another"):
            go_on("old", generations=2)
    assert [run.result for run in engine.runs()] == [first] == [engine.replay("old")]
    engine.run("Make it long", **job | {"run_id": "new"})
    assert engine.resume("new", generations=2).usage.calls > first.usage.calls
