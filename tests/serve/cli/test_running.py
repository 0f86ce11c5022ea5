"""The command line on a real private Ray."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from agent_engine import __version__
from agent_engine.testing import Fault

KEY = "sk-planted-0123456789abcdefghij"
SMALL = ["--strategy", "beam-plain", "--width", "2", "--branch", "1", "--generations", "2"]
GOAL = (
    'Document GET /items/{id}, which returns {"ok": true}; keep {{parent}} and ${NAME} as written'
)


def gone(processes):
    return not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "goal"], "--model local"),
        (["--cli", " ", "--model", "local"], "goal is empty"),
        (["run", "goal", "--model", "gpt"], "Unknown model"),
        (["run", "goal", "--width", "many"], "--width"),
        (["run", "goal", "--rubric", "absent.md"], "absent.md: No such file"),
        (["resume", "nope"], 'No run "nope"'),
        (["show", "nope\udcff"], 'No run "nope?"'),
    ],
)
def test_bad_usage_is_one_line_and_exit_code_two(cli, arguments, message):
    done = cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_reading_commands_import_neither_ray_nor_an_sdk(command, make_engine):
    run_id = make_engine().run("g", strategy="beam-plain").run_id
    for arguments in (["show", run_id], ["replay", run_id]):
        done = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert "typer" in imported
        assert not imported & {"ray", "openai", "anthropic", "fastapi"}


@pytest.mark.ray
def test_a_run_is_interrupted_resumed_shown_replayed_and_forked(
    command, cli, serve_model, eventually, monkeypatch
):
    stall = True

    def script(request):
        return Fault.hang() if stall and len(server.requests) > 4 else None

    server = serve_model(script, api_key=KEY)
    for name in server.env:
        monkeypatch.delenv(name)
    saved = "".join(f"{name}={value}\r\n" for name, value in server.openai_env.items())
    Path(".env").write_text(saved, encoding="utf-8-sig", newline="")
    for name in ("engine", "serve", "actors"):
        Path(f"{name}.py").write_text("raise SystemExit('The wrong module was imported.')")

    running = command.start("--cli", GOAL, *SMALL, "--min-score", "1", "--run-id", "r")
    eventually(lambda: server.received == 6)
    family = psutil.Process(running.pid).children(recursive=True)
    names = {" ".join(process.cmdline()).split(".")[0].strip() for process in family}
    assert {"ray::Scheduler", "ray::MetaStore", "ray::Registry", "ray::Worker"} <= names
    assert GOAL in server.requests[0].text
    assert json.loads(cli("runs", "--json").stdout)[0]["result"]["status"] == "running"
    refused = cli("resume", "r")
    assert (refused.returncode, "still running" in refused.stderr) == (2, True)

    os.killpg(running.pid, signal.SIGINT)
    out, err = running.communicate(timeout=60)
    assert running.returncode == 130
    assert out.startswith("Scripted answer")
    assert "agent-engine resume r" in err
    assert "Traceback" not in err
    eventually(lambda: gone(family), 10)

    stall = False
    resumed = command("resume", "r", "--json")
    result = json.loads(resumed.stdout)
    assert (resumed.returncode, result["status"]) == (0, "completed")
    assert result["usage"]["calls"] == server.received == 10
    assert result["usage"]["cost_usd"] > 0

    Path("mine.md").write_text("My own words.")
    forked = cli("fork", "r", "--generation", "1", "--edit", "1.1=mine.md")
    assert forked.returncode == 0
    assert any("My own words." in request.text for request in server.requests)

    Path(".env").unlink()
    assert json.loads(cli("replay", "r", "--json").stdout) == result
    shown = cli("show", "r").stdout
    assert all(part in shown for part in ("winner", "Why: ", result["answer"]))
    assert cli("delete", "r").returncode == 0
    assert "\nr " not in cli("runs").stdout
    stored = [path.read_bytes() for path in Path(".agent-engine").rglob("*") if path.is_file()]
    assert not any(KEY.encode() in content for content in stored)


def test_a_wrong_key_is_named_and_not_shown(cli, serve_model, monkeypatch):
    serve_model(api_key="the-right-key")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    done = cli("run", "-", *SMALL, input="A goal from a pipe")
    (error,) = [line for line in done.stderr.splitlines() if not line.startswith("Run ")]
    assert (done.returncode, done.stdout) == (2, "")
    assert "OPENAI_API_KEY" in error
    assert KEY not in done.stderr


@pytest.mark.parametrize(("size", "code"), [(1_000_000, 0), (1_000_001, 2)])
def test_a_goal_from_a_pipe_may_be_a_million_characters(cli, serve_model, size, code):
    server = serve_model()
    done = cli("run", "-", *SMALL, "--model", "openai:m", input="é" * size)
    assert done.returncode == code
    assert "limit of 1,000,000" in done.stderr if code else "é" * size in server.requests[0].text


@pytest.mark.parametrize("verb", ["resume", "fork"])
def test_apply_on_a_run_without_files_is_refused_before_it_spends(cli, serve_model, verb):
    server = serve_model()
    cli("run", "x", *SMALL, "--run-id", "r")
    sent = server.received
    assert cli(verb, "r", "--generations", 3, "--min-score", 1, "--apply").returncode == 2
    assert server.received == sent


def test_help_names_the_short_spellings_and_the_version_is_printed(cli):
    assert all(flag in cli("--help").stdout for flag in ("--cli", "--ui", "--batch"))
    assert cli("--version").stdout == f"{__version__}\n"


@pytest.mark.ray
def test_two_commands_share_a_data_directory_and_a_budget(command, serve_model):
    server = serve_model(latency=0.2)
    assert command("budget", "night", "--max-calls", "11").returncode == 0
    options = [*SMALL, "--generations", "9", "--min-score", "1", "--group", "night", "--json"]
    both = [command.start("run", goal, *options) for goal in ("one", "two")]
    results = [json.loads(process.communicate(timeout=200)[0]) for process in both]
    assert sum(result["usage"]["calls"] for result in results) == server.received == 11
    assert json.loads(command("budget", "night", "--json").stdout)["used"]["calls"] == 11


@pytest.mark.ray
@pytest.mark.timeout(900)
def test_the_embedded_model_answers_with_no_key(command):
    from agent_engine.engine.models.local import ensure_downloaded

    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ensure_downloaded(repo)
    options = ["--strategy=beam-plain", "--width=1", "--branch=1", "--generations=1", "--json"]
    done = command("run", "What is the capital of France?", "--model", f"local:{repo}", *options)
    assert done.returncode == 0, done.stderr
    assert "Paris" in json.loads(done.stdout)["answer"]
    assert "small model" in done.stderr
