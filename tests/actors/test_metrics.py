import os
import urllib.request
from pathlib import Path

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.actors.test_startup import alive, hosts
from tests.priced import SMALL


@pytest.mark.ray
def test_the_dashboard_is_private_and_ray_publishes_what_runs_spent(
    make_engine, serve_model, eventually, monkeypatch
):
    import ray
    from ray._private.authentication.http_token_authentication import (
        get_auth_headers_if_auth_enabled,
    )

    serve_model()
    monkeypatch.setenv("RAY_metrics_report_interval_ms", "1000")
    engine = make_engine(model="openai", runtime="ray", dashboard=True)
    before = set(psutil.Process().children(recursive=True))
    result = engine.run("g", **SMALL)
    engine.fork(result.run_id)

    token = Path(engine.connection.sign_in.split()[-1]).read_text()
    nodes = f"{engine.connection.dashboard_url}/api/v0/nodes"
    tries = [{}, {"Authorization": f"Bearer {token}"}]
    assert [
        httpx2.get(nodes, headers=h, trust_env=False, timeout=60).status_code for h in tries
    ] == [401, 200]
    processes = set(psutil.Process().children(recursive=True)) - before
    assert hosts(processes) == {"127.0.0.1"}
    # Only the dashboard has another home, which keeps it from probing for a cloud.
    assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == os.environ["HOME"]
    commands = psutil.process_iter(["cmdline"])
    server = next(
        p for p in commands if p in processes and "dashboard.py" in str(p.info["cmdline"])
    )
    assert Path(server.environ()["HOME"], "ray_bootstrap_config.yaml").exists()

    url = f"http://127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}/metrics"
    request = urllib.request.Request(url, headers=get_auth_headers_if_auth_enabled({}))

    def total(name):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == f"ray_agent_engine_{name}")

    eventually(lambda: total("runs_stopped_total") == 2, every=0.3)
    assert total("attempts_total") == total("op_seconds_count") == 2
    assert total("cost_usd_total") == pytest.approx(result.usage.cost_usd)
    engine.stop()
    assert not any(map(alive, processes))
