"""Follows a page of the manual from top to bottom, as a reader would, but without Ray.

A block is saved as a file if the line before it ends in a `name.ext` and a colon. Otherwise Python
and shell are run, and JSON, TOML and YAML are parsed. `ID` and `RUN_ID` are runs that exist.
"""

import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import yaml

from agent_engine import AgentEngine

_BLOCK = re.compile(r"(?ms)(?:`([\w./-]*\.\w+)`:\n\s*?)?^```(\w*)\n(.*?)^```")
_PARSERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load}
# These install something, never end or need a cluster.
_RUN_ELSEWHERE = {
    "python3.14 -m venv": ".ci/run",
    "pip install": ".ci/run",
    "serve/panel/check": ".ci/run",
    ".venv/bin/pytest": ".ci/run",
    "python -m benchmarks": "docs/benchmarks.md",
    "pytest tests/frameworks": "docs/integrations.md",
    "python -m agent_engine.testing": "tests/testing/test_server.py",
    "agent-engine --ui": "tests/serve/http/test_server.py",
    "agent-engine serve": "tests/serve/http/test_server.py",
    "agent-engine mcp": "tests/serve/http/test_mcp.py",
    "--address": "tests/chaos.py",
    # Ray's own commands listen on every interface, so the tests start their nodes another way.
    "ray ": "tests/cluster.py",
}


class Reader:
    def __init__(self, monkeypatch, cli, start_server):
        self._patch, self._cli, self._start_server = monkeypatch, cli, start_server
        self._names = {"__name__": "__main__"}
        self._url = None

    def follow(self, page):
        for name, language, code in _BLOCK.findall(page.read_text()):
            if name:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(code)
            elif language == "python":
                exec(compile(self._served(code), str(page), "exec"), self._names)
            elif language in ("sh", "console"):
                for line in code.replace("\\\n", "").splitlines():
                    self._type(line)
            elif language in _PARSERS:
                _PARSERS[language](code)

    def _served(self, code):
        if ":8080" in code and self._url is None:
            self._url = self._start_server()
        return re.sub(r"http://(127\.0\.0\.1|localhost):8080", self._url or "", code)

    def _type(self, line):
        words = shlex.split(os.path.expandvars(line), comments=True)
        typed = " ".join(words)
        if not words or any(
            part in words if part.startswith("-") else typed.startswith(part)
            for part in _RUN_ELSEWHERE
        ):
            return
        for run_id in {"ID", "RUN_ID"}.intersection(words):
            with AgentEngine() as engine:
                engine.run("Name a bakery", run_id=run_id)
        if words[0] == "export":
            self._patch.setenv(*words[1].split("=", 1))
        elif words[0] == "cd":
            self._patch.chdir(words[1])
        elif words[0] == "agent-engine" and not {"|", ">", "<", "&&"}.intersection(words):
            done = self._cli(*(word for word in words[1:] if word != "&"), input="Hello\n")
            assert done.returncode == 0, (line, done.stderr)
        else:
            line = self._served(line).replace("curl ", "curl --noproxy '*' --fail-with-body ")
            subprocess.run(["bash", "-eo", "pipefail", "-c", line], check=True, timeout=100)
