import json
import os
import subprocess
import sys
from pathlib import Path

# A deeper search: EXAMPLES=200 pytest tests/serve/http/test_openapi.py --timeout 0
EXAMPLES = os.environ.get("EXAMPLES", "3")
# The coverage phase would spend many minutes making up goals of a million characters.
PHASES = "examples,fuzzing"
# Under CI, Hypothesis loads a profile that overrules --suppress-health-check.
SCHEMATHESIS = """import hypothesis, runpy
hypothesis.settings.load_profile("default")
runpy.run_module("schemathesis.cli", run_name="__main__")"""


def test_every_operation_is_named_once_and_every_answer_has_a_type(make_api):
    document = make_api().get("/openapi.json").json()
    operations = [one for path in document["paths"].values() for one in path.values()]
    assert len({one["operationId"] for one in operations}) == len(operations)
    for one in operations:
        for answer in one["responses"].values():
            as_json = answer.get("content", {}).get("application/json")
            assert as_json is None or as_json["schema"].keys() - {"title"}, one["operationId"]
    assert "x-struct" not in json.dumps(document)


def test_no_request_that_schemathesis_makes_up_gets_a_5xx(make_api):
    limits = {"ceilings": {"maxCalls": 20, "maxSeconds": 1}, "maxBranches": 16}
    api = make_api(policy=limits)
    api.post("/run", json={"goal": "x", "run_id": "a", "width": 1, "generations": 1})
    # Made-up ids name nothing, so some requests get real ones and reach the code behind the 404.
    real = {
        "run_id": "a",
        "op_id": "1",
        "candidate_id": "1.1",
        "strategy_id": "beam-default",
        "path": "strategies/fifo/ops/plan/v1.json",
    }
    lines = [f'dictionaries.{name}.values = ["{value}"]' for name, value in real.items()]
    lines += [
        f'parameters."path.{name}" = {{ dictionary = "{name}", probability = 0.7 }}'
        for name in real
    ]
    Path("schemathesis.toml").write_text("\n".join(lines))
    found = subprocess.run(
        [
            *(sys.executable, "-c", SCHEMATHESIS, "run", f"{api.url}/openapi.json"),
            *("--header", "Authorization: Bearer operator", "--checks", "not_a_server_error"),
            *("--phases", PHASES, "--max-examples", EXAMPLES, "--generation-deterministic"),
            # The first never ends, and the second would take the real run away.
            *("--exclude-path", "/events", "--exclude-operation-id", "delete_run"),
            *("--suppress-health-check", "all", "--request-timeout", "30"),
        ],
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
    )
    assert found.returncode == 0
