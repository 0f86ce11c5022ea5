import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.priced import SMALL


@pytest.mark.ray
def test_ray_publishes_what_runs_spent(make_engine, serve_model, eventually, monkeypatch):
    import ray
    from ray._private.authentication.http_token_authentication import (
        get_auth_headers_if_auth_enabled,
    )

    serve_model()
    monkeypatch.setenv("RAY_metrics_report_interval_ms", "1000")
    engine = make_engine(model="openai", runtime="ray", dashboard=True)
    result = engine.run("g", **SMALL)
    engine.fork(result.run_id)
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
