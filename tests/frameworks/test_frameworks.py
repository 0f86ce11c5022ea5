"""Runs each framework for real, in an environment of its own: `pytest tests/frameworks`.

It needs uv and a package index. FRAMEWORK_ENVS names a folder that keeps the environments.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.serve.http.conftest import make_api  # noqa: F401

HERE = Path(__file__).parent
PACKAGES = {
    "agno": ["agno[openai,mcp]"],
    # These two declare mcp 2 as compatible, but cannot import it.
    "autogen": ["autogen-agentchat", "autogen-ext[openai,mcp]", "mcp<2"],
    "smolagents": ["smolagents[openai,mcp]", "mcp[ws]<2"],
    "crewai": ["crewai"],
    "haystack": ["haystack-ai", "mcp-haystack"],
    "langchain": ["langchain", "langchain-openai", "langchain-mcp-adapters"],
    "langgraph": ["langgraph", "langchain-openai", "langchain-mcp-adapters"],
    "llamaindex": ["llama-index-core", "llama-index-llms-openai-like", "llama-index-tools-mcp"],
    "openai-agents": ["openai-agents"],
    "semantic-kernel": ["semantic-kernel[mcp]"],
    "a2a": ["a2a-sdk"],
}
# What the engine needs to run inline. Some frameworks hold openai or mcp below its versions.
ENGINE = [
    *("msgspec", "pydantic", "jinja2", "jsonschema-rs", "rapidfuzz", "python-dotenv", "psutil"),
    *("docstring-parser", "genai-prices", "watchfiles", "pyyaml", "pathspec", "uvloop"),
]
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def environment(folder, name):
    python, done = folder / name / "bin/python", folder / name / "built"
    if not done.exists():
        uv = [shutil.which("uv") or pytest.fail("Install uv."), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, folder / name], check=True)
        subprocess.run([*uv, "pip", "install", "-p", python, *PACKAGES[name], *ENGINE], check=True)
        done.touch()
    return python


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", PACKAGES)
def test_a_framework_works_with_the_engine_both_ways(name, make_api, tmp_path):  # noqa: F811
    python = environment(Path(os.environ.get("FRAMEWORK_ENVS", tmp_path)), name)
    api = make_api("Crumbs", strategy_id="one-shot")
    env = {"HOME": str(tmp_path), "ENGINE_URL": api.url, "ENGINE_TOKEN": "alice", **NO_TELEMETRY}
    env["PYTHONPATH"] = str(HERE.parent.parent / "src")
    recipe = HERE / "recipes" / f"with_{name.replace('-', '_')}.py"
    subprocess.run([python, recipe], env=env, check=True, stdin=subprocess.DEVNULL, timeout=300)
    assert {run.result.status for run in api.engine.runs()} == {"completed"}
