"""Each limit of the core, at its value and one past it."""

import json
from functools import reduce

import pytest

from agent_engine import OpError, UsageError
from agent_engine.types.strategy import Outcome


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels), 1)


RUNS = {
    "goal": (1_000_000, lambda n: {"goal": "x" * n}),
    "rubric": (1_000_000, lambda n: {"rubric": "x" * n}),
    "nesting": (200, lambda n: {"input": {"deep": nested(n - 1)}}),
    "branches": (50_000, lambda n: {"width": n, "branch": 2}),
    "generations": (100_000, lambda n: {"generations": n}),
    "run id": (128, lambda n: {"run_id": "x" * n}),
}


@pytest.mark.parametrize(("limit", "request_of"), RUNS.values(), ids=RUNS)
def test_a_run_at_a_limit_works_and_one_past_it_is_refused(make_engine, limit, request_of):
    engine, usual = make_engine(), {"goal": "g", "max_calls": 4, "max_seconds": 100}
    with pytest.raises(UsageError, match=r"limit|at most|less than|up to"):
        engine.run(**usual | request_of(limit + 1))
    assert engine.runs() == []
    result = engine.run(**usual | request_of(limit))
    assert result.answer and engine.replay(result.run_id) == result


def test_an_input_past_its_size_is_refused(make_engine, monkeypatch):
    monkeypatch.setattr("agent_engine.engine.options.MAX_INPUT_BYTES", len('{"a":"xx","goal":"g"}'))
    engine = make_engine(strategy_id="one-shot")
    assert engine.run("g", input={"a": "xx"}).answer
    with pytest.raises(UsageError, match="larger than the limit"):
        engine.run("g", input={"a": "xxx"})


@pytest.mark.parametrize(("levels", "answer"), [(200, "taken"), (201, "refused"), (700, "refused")])
def test_a_result_that_nests_too_deep_fails_its_op_alone(make_engine, levels, answer):
    async def take(scope, input):
        try:
            await scope.call("nest", {})
        except OpError:
            return Outcome("refused")
        return Outcome("taken")

    engine = make_engine()
    engine.register_implementation("nest", lambda input: nested(levels))
    engine.register_strategy("take", take)
    assert engine.run("g", strategy="take").answer == answer


def test_a_signal_nests_two_hundred_deep(make_engine):
    async def listen(scope, input):
        return Outcome(output=await scope.receive("c") == nested(200))

    engine = make_engine()
    engine.register_strategy("listen", listen)
    run_id = engine.submit("g", strategy="listen")
    with pytest.raises(UsageError, match="200 levels"):
        engine.signal(run_id, "c", nested(201))
    engine.signal(run_id, "c", nested(200))
    assert engine.result(run_id).output is True


def sized(characters):
    head = '{"strategyKind": "beam", "description": "'
    return head + "x" * (characters - len(head) - 2) + '"}'


def deep(levels):
    return json.dumps({"strategyKind": "beam", "config": {"deep": nested(levels - 2)}})


@pytest.mark.parametrize(("limit", "text_of"), [(1_000_000, sized), (64, deep)])
def test_an_artifact_at_a_limit_works_and_one_past_it_is_refused(make_engine, limit, text_of):
    engine = make_engine()
    with pytest.raises(UsageError, match=f"over {limit:,}"):
        engine.add_artifact("mine/workflow.json", text_of(limit + 1))
    engine.add_artifact("mine/workflow.json", text_of(limit))
    assert engine.run("g", strategy="mine", max_calls=2).answer


def test_stages_nest_sixteen_deep(make_engine):
    engine = make_engine()
    for level in range(1, 18):
        inner = f"level{level - 1}" if level > 1 else "one-shot"
        stages = [{"stageId": "only", "subStrategyId": inner}]
        workflow = {"strategyKind": "meta", "stages": stages}
        engine.add_artifact(f"level{level}/workflow.json", workflow)
    assert engine.run("g", strategy="level16").answer
    with pytest.raises(UsageError, match="over 16 deep"):
        engine.run("g", strategy="level17")
