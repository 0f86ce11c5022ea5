import json
from pathlib import Path

import pytest

from agent_engine.testing import Fault


@pytest.mark.ray
def test_doctor_calls_only_the_chosen_model_from_the_cluster(command, serve_model, monkeypatch):
    server = serve_model(api_key="a-private-key")
    monkeypatch.setenv("GROQ_API_KEY", "a-private-key")
    monkeypatch.setenv("GROQ_BASE_URL", server.url)
    done = command("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Nodes: 1" in done.stdout and "GROQ_API_KEY" in done.stdout
    assert "a-private-key" not in done.stdout + done.stderr
    assert [(one.protocol, one.max_output_tokens) for one in server.requests] == [("openai", 16)]


def test_doctor_names_each_models_fault(cli, serve_model):
    serve_model(lambda one: Fault.status(401, "No") if one.protocol == "anthropic" else "OK")
    models = ["--model", "openai", "--model", "anthropic", "--model", "groq:m"]
    done = cli("doctor", "--no-cluster", "--json", *models)
    *_, good, refused, keyless = json.loads(done.stdout)
    assert done.returncode == 1 and good["ok"]
    assert "ANTHROPIC_API_KEY" in refused["detail"] and "GROQ_API_KEY" in keyless["detail"]


def test_doctor_calls_nothing_while_the_configuration_is_broken(cli, serve_model):
    server = serve_model()
    Path(".agent-engine").mkdir()
    Path(".agent-engine/tools.json").write_text("{")
    done = cli("doctor")
    assert done.returncode == 1 and "tools.json" in done.stdout and not server.received
