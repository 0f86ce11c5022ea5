import pytest

from agent_engine.actors import joining
from tests.chaos import VICTIMS, chaos


@pytest.mark.ray
@pytest.mark.timeout(600)
def test_no_kill_loses_a_run_repeats_a_saved_call_or_breaks_a_cap(tmp_path, monkeypatch):
    # Workers start much sooner on the installed code. The benchmark ships it, as a user would.
    options = joining.code_options
    monkeypatch.setattr(joining, "code_options", lambda modules, ship: options(modules, False))
    with chaos(tmp_path / "data", seed=1) as trial:
        results = [trial.strike(victim)[0] for victim in VICTIMS]
    assert [result.status for result in results] == ["completed"] * len(VICTIMS)
