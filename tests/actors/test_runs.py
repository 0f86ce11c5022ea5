"""Stopping, resuming, replaying and forking, on the inline runtime."""

import asyncio
import random
import sqlite3
import threading
from pathlib import Path

import pytest

from agent_engine import AgentEngine
from agent_engine.engine.errors import (
    ConflictError,
    DivergenceError,
    NotFoundError,
    OpError,
    StoreError,
    UsageError,
)
from agent_engine.engine.gates import Ask, Deny, Gate, Rewrite
from agent_engine.engine.results import Outcome
from agent_engine.testing import Fault, ScriptedModel

BEAM = {"strategy": "beam-plain", "width": 2, "branch": 2, "generations": 3, "min_score": 1.0}


def rising(step=0.1, **script):
    """A model whose scores rise with each verdict, so that a search never reaches a plateau."""
    verdicts = iter(range(1, 10**6))
    judge = {"judge": lambda _: {"critique": "More.", "score": min(next(verdicts) * step, 9.9)}}
    return ScriptedModel(judge | script)


def texts(engine):
    with engine.reader.database.read() as db:
        return db.execute("SELECT count(*), total(length(body)) FROM texts").fetchone()


@pytest.mark.parametrize(
    ("goal", "options", "message"),
    [
        ("  ", {}, "goal is empty"),
        ("\udcff", {}, "not valid UTF-8"),
        ("g", {"widht": 2}, 'Did you mean "width"'),
        ("g", {"width": 0}, "width"),
        ("g", {"max_cost": float("nan")}, "max_cost"),
        ("g", {"input": [1]}, "mapping"),
        ("g", {"edits": {"\udcff": "x"}}, "edits"),
        ("g", {"min_score": 9}, "write 0.9"),
        ("g", {"strategy": "beam-defualt"}, 'Did you mean "beam-default"'),
        ("g", {"profile": "nope"}, "no profile"),
        ("g", {"model": "nope:x"}, "Unknown model"),
        ("g", {"run_id": "../x"}, "run id"),
        ("g", {"run_id": 5}, "run id"),
    ],
    ids=lambda value: str(value)[:20].encode(errors="replace").decode(),
)
def test_bad_input_is_refused_before_anything_is_stored(make_engine, goal, options, message):
    engine = make_engine()
    with pytest.raises(UsageError, match=message):
        engine.run(goal, **options)
    assert engine.runs() == []


def test_sync_and_async_forms_work_inside_a_running_loop():
    async def notebook():
        async with AgentEngine(runtime="inline", llm_provider=ScriptedModel()) as engine:
            both = await asyncio.gather(engine.arun("a", **BEAM), engine.arun("b", **BEAM))
            return [*both, engine.run("c", **BEAM)]

    assert [result.status for result in asyncio.run(notebook())] == ["completed"] * 3


def test_an_engine_leaves_no_thread_and_can_start_again(make_engine, eventually):
    engine, before = make_engine(), set(threading.enumerate())
    for _ in range(2):
        assert engine.run("g", **BEAM).answer
        engine.stop()
    eventually(lambda: set(threading.enumerate()) <= before)


def test_an_in_memory_engine_writes_nothing(make_engine):
    engine = make_engine(data_dir=":memory:")
    result = engine.run("g", **BEAM)
    assert engine.replay(result.run_id) == result
    assert list(Path().iterdir()) == []


def test_a_run_id_never_starts_a_second_run(make_engine):
    model = ScriptedModel(latency=0.01)
    one, other = make_engine(llm_provider=model), make_engine(llm_provider=model)
    one.submit("g", run_id="same", **BEAM)
    result = other.run("g", run_id="same", **BEAM)
    assert one.run("g", run_id="same", **BEAM) == result
    assert len(model.requests) == result.usage.calls
    for goal, options in [("another", BEAM), ("g", BEAM | {"width": 3})]:
        with pytest.raises(ConflictError, match="another goal or other options"):
            one.run(goal, run_id="same", **options)


def test_pause_saves_the_calls_in_flight_and_resume_repeats_none(make_engine, eventually):
    model = ScriptedModel(latency=0.4)
    engine, elsewhere = make_engine(llm_provider=model), make_engine(llm_provider=model)
    run_id = engine.submit("g", **BEAM | {"generations": 2})
    eventually(lambda: model.requests)
    with pytest.raises(ConflictError, match="still running"):
        elsewhere.resume(run_id)
    with pytest.raises(ConflictError, match="still running"):
        elsewhere.delete(run_id)
    assert elsewhere.pause(run_id).status == "paused"
    result = elsewhere.resume(run_id)
    assert (result.status, result.usage.calls) == ("completed", 16)
    assert len({request.text for request in model.requests}) == len(model.requests) == 16


def test_cancel_keeps_the_best_answer_and_is_final(make_engine, eventually):
    model = ScriptedModel({"revise": Fault.hang()})
    engine = make_engine(llm_provider=model)
    run_id = engine.submit("g", **BEAM)
    eventually(lambda: any(request.op == "revise" for request in model.requests))
    result = make_engine().cancel(run_id)
    assert result.status == "cancelled"
    assert result.score is not None
    assert engine.replay(run_id) == result
    with pytest.raises(ConflictError, match="fork it"):
        engine.resume(run_id)


def test_a_stopped_run_is_cancelled_without_a_scheduler(make_engine):
    stopped = make_engine({"revise": Fault.status(401)}).run("g", **BEAM)
    idle = AgentEngine()
    result = idle.cancel(stopped.run_id)
    assert (result.status, result.answer, idle.is_open) == ("cancelled", stopped.answer, False)
    assert idle.replay(stopped.run_id) == result


def test_cancelling_the_callers_task_interrupts_the_run(make_engine):
    engine = make_engine({"revise": Fault.hang()})

    async def impatient():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.arun("g", run_id="r", **BEAM), 1)

    engine.start()
    asyncio.run(impatient())
    assert engine.info("r").result.status == "interrupted"
    assert make_engine().resume("r").status == "completed"


def test_resume_with_more_generations_goes_on_from_where_it_ended(make_engine):
    model = rising()
    engine = make_engine(llm_provider=model)
    first = engine.run("g", **BEAM | {"generations": 1})
    assert engine.resume(first.run_id) == engine.resume(first.run_id, max_calls=99) == first
    second = engine.resume(first.run_id, generations=3)
    assert (first.usage.calls, second.usage.calls, len(model.requests)) == (8, 24, 24)
    assert second.score > first.score
    assert engine.replay(first.run_id) == second


def test_a_surviving_parent_is_expanded_afresh_in_each_generation(make_engine):
    scores = [{"critique": "Best.", "score": 9}, {"critique": "Worse.", "score": 1}]
    model = ScriptedModel({"judge": scores})
    engine = make_engine(llm_provider=model)
    first = engine.run("g", **BEAM | {"width": 1, "branch": 1, "generations": 2})
    engine.resume(first.run_id, generations=3)
    revisions = [request.text for request in model.requests if request.op == "revise"]
    assert len(set(revisions)) == 2
    assert all(first.answer in prompt for prompt in revisions)


def test_a_seed_gives_the_same_search_whatever_the_timing_or_the_global_generator(make_engine):
    def search(timing):
        def meddle(request):
            random.seed(timing.random())

        model = ScriptedModel(meddle, latency=lambda _: timing.random() / 100)
        engine = make_engine(llm_provider=model)
        return engine.trees(engine.run("g", seed=7, min_score=1.0).run_id)

    assert search(random.Random(1)) == search(random.Random(2))


def test_replay_needs_no_model_and_uses_the_runs_own_artifacts(make_engine):
    result = make_engine().run("g", strategy="beam-plain", min_score=1.0)
    for path in Path(".agent-engine/strategies").rglob("*.json"):
        path.write_text("broken")
    assert AgentEngine().replay(result.run_id) == result


def test_changed_code_diverges_and_leaves_the_run_as_it_was(make_engine):
    def engine_asking(word):
        async def strategy(scope, input):
            await scope.call("@model", request={"messages": [{"role": "user", "content": word}]})

        engine = make_engine(Fault.status(401), strategy_id="own")
        engine.register_strategy("own", strategy)
        return engine

    stopped = engine_asking("old").run("g")
    for operation in (engine_asking("new").replay, engine_asking("new").resume):
        with pytest.raises(DivergenceError, match=r"(?s)old.*new"):
            operation(stopped.run_id)
    assert engine_asking("old").resume(stopped.run_id).status == "suspended"


def test_a_fork_pays_only_for_what_comes_after_its_generation(make_engine):
    model = rising()
    engine = make_engine(llm_provider=model)
    original = engine.run("g", **BEAM)
    model.requests.clear()
    fork = engine.fork(original.run_id, generation=1, width=3, generations=2, profile="concise")
    assert fork.usage.calls == len(model.requests)
    assert [request.op for request in model.requests].count("revise") == 6
    assert "draft" not in [request.op for request in model.requests]
    assert engine.info(fork.run_id).forked_from == original.run_id
    assert engine.info(original.run_id).result == original


def test_a_run_forks_at_any_event(make_engine):
    engine = make_engine()
    original = engine.run("g", seed=1, **BEAM | {"width": 1, "generations": 2})
    for event in range(1, engine.info(original.run_id).last_seq + 1):
        fork = engine.fork(original.run_id, event=event)
        assert (fork.answer, fork.score) == (original.answer, original.score)
        assert engine.replay(fork.run_id) == fork


def test_a_fork_revises_the_users_edit_of_a_candidate(make_engine):
    model = rising()
    engine = make_engine(llm_provider=model)
    original = engine.run("g", **BEAM)
    engine.fork(original.run_id, generation=1, edits={"1.2": "My own words."})
    assert any(r.op == "revise" and "My own words." in r.text for r in model.requests)
    with pytest.raises(UsageError, match="has no candidate"):
        engine.fork(original.run_id, generation=1, edits={"2.1": "x"})
    with pytest.raises(UsageError, match="finished 3 generation"):
        engine.fork(original.run_id, generation=4)


def test_a_fork_can_change_the_model(make_engine, serve_model):
    server = serve_model()
    engine = make_engine(model="openai")
    original = engine.run("g", **BEAM)
    server.requests.clear()
    engine.fork(original.run_id, generation=1, model="anthropic")
    assert {request.protocol for request in server.requests} == {"anthropic"}


def test_each_text_is_stored_once_and_a_fork_outlives_its_original(make_engine):
    drafts = iter(range(10**6))
    model = rising(0.15, **dict.fromkeys(["draft", "revise"], lambda _: f"{next(drafts):<100000}."))
    engine = make_engine(llm_provider=model)
    options = BEAM | {"width": 1, "branch": 1, "generations": 50}
    original = engine.run("g" * 100_000, **options)
    assert original.usage.calls == 100
    assert Path(engine.reader.database.path).stat().st_size < 60 * 100_000
    assert texts(engine)[1] < 52 * 100_000
    fork = engine.fork(original.run_id, generation=20, generations=21)
    engine.delete(original.run_id)
    assert texts(engine)[1] < 23 * 100_000
    assert engine.replay(fork.run_id) == fork
    engine.delete(fork.run_id)
    assert texts(engine) == (0, 0)
    with pytest.raises(NotFoundError):
        engine.info(fork.run_id)


async def ten_items(scope, input):
    calls, outcomes = [scope.call("item", n) for n in range(1, 11)], []
    for call in calls:
        try:
            outcomes.append(await call)
        except OpError as error:
            outcomes.append(error.kind)
    return Outcome(output=outcomes)


@pytest.mark.parametrize(("idempotent", "seventh"), [(True, 7), (False, "outcome_unknown")])
def test_after_a_restart_each_item_goes_on_from_its_own_state(
    make_engine, eventually, idempotent, seventh
):
    ran = []

    def engine_where(hangs):
        async def item(n):
            ran.append(n)
            await asyncio.sleep(1000 if n == hangs else 0)
            return n / (n != 4)

        engine = make_engine(strategy_id="items")
        engine.register_strategy("items", ten_items)
        engine.register_implementation("item", item, idempotent=idempotent)
        return engine

    first = engine_where(hangs=7)
    run_id = first.submit("g")
    eventually(lambda: len(ran) == 10)
    first.stop()
    result = engine_where(hangs=None).resume(run_id)
    assert result.output == [1, 2, 3, "error", 5, 6, seventh, 8, 9, 10]
    assert ran[10:] == ([7] if idempotent else [])


class Guard(Gate):
    def before(self, call):
        return {1: Deny("No."), 2: Rewrite(20), 3: Ask("Three?"), 4: Ask("Four?")}.get(call.input)

    def after(self, call, value):
        return {5: Rewrite("five"), 6: Deny("Leak.")}.get(value) or (1 / (value - 7) and None)


def test_gates_allow_rewrite_deny_and_ask_across_a_restart(make_engine, eventually):
    ran = []

    def guarded():
        engine = make_engine(strategy_id="items")
        engine.register_strategy("items", ten_items)
        engine.register_implementation("item", lambda n: ran.append(n) or n)
        engine.register_gate(Guard())
        return engine

    first = guarded()
    run_id = first.submit("g")
    eventually(lambda: len(ran) == 7)
    first.stop()
    three, four = first.info(run_id).questions
    AgentEngine().approve(run_id, three.op_id)
    AgentEngine().approve(run_id, four.op_id, approved=False)
    result = guarded().resume(run_id)
    assert result.output == ["denied", 20, 3, "denied", "five", "denied", "denied", 8, 9, 10]
    assert sorted(ran) == [3, 5, 6, 7, 8, 9, 10, 20]


@pytest.mark.parametrize("denied", [False, True])
def test_without_step_a_held_op_goes_on_unless_it_was_denied(make_engine, eventually, denied):
    engine = make_engine(strategy_id="one-shot")
    run_id = engine.submit("g", step=True)
    (question,) = eventually(lambda: engine.info(run_id).questions)
    engine.pause(run_id)
    if denied:
        engine.approve(run_id, question.op_id, approved=False)
    else:
        assert engine.fork(run_id, step=False).answer
    result = engine.resume(run_id, step=False)
    sent = [event.id for event in engine.events(run_id, kinds=["op.sent"])]
    assert (question.op_id in sent, engine.info(run_id).questions) == (not denied, [])
    assert engine.replay(run_id) == result


def test_sleeps_and_signals_come_through_the_journal(make_engine):
    async def strategy(scope, input):
        began = scope.now
        await scope.sleep(0.05)
        return Outcome(await scope.receive("reply"), score=scope.now - began)

    engine = make_engine(strategy_id="own")
    engine.register_strategy("own", strategy)
    run_id = engine.submit("g")
    AgentEngine().signal(run_id, "reply", "hello")
    result = engine.result(run_id)
    assert (result.answer, result.score >= 0.05) == ("hello", True)
    assert engine.replay(run_id) == result


def test_every_write_to_the_store_may_be_repeated(make_engine):
    """As it is when the MetaStore dies between committing and replying."""
    engine = make_engine()
    engine.set_budget("all", max_calls=1000)
    engine.start()
    store = engine._opening.result().scheduler.target._store
    once = store.invoke

    async def twice(*call):
        await once(*call)
        return await once(*call)

    store.invoke = twice
    first = engine.run("g", group="all", **BEAM | {"generations": 1})
    result = engine.resume(first.run_id, generations=2)
    assert (result.status, result.usage.calls) == ("completed", 16)
    assert engine.reader.group("all")[1].calls == 16
    assert engine.replay(result.run_id) == result


def test_a_stale_writer_is_fenced(make_engine, eventually):
    gate = threading.Event()

    async def held(request):
        await asyncio.to_thread(gate.wait)

    model = ScriptedModel(held)
    stale = make_engine(llm_provider=model)
    run_id = stale.submit("g", **BEAM)
    eventually(lambda: len(model.requests) == 4)
    with stale.reader.database.write() as db:
        db.execute("UPDATE runs SET lease_until = 1")
    result = make_engine().resume(run_id)
    gate.set()
    with pytest.raises(ConflictError, match="taken over"):
        stale.result(run_id)
    assert len(model.requests) == 4
    assert stale.replay(run_id) == stale.info(run_id).result == result


def test_a_full_disk_stops_the_run_and_loses_nothing_committed(make_engine):
    drafts = iter(range(10**6))
    model = rising(revise=lambda _: f"{next(drafts):<200000}.")
    engine = make_engine(llm_provider=model)
    engine.run("warm", **BEAM | {"generations": 1})
    store = engine._opening.result()._store.database
    with store.read() as db:
        db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0] + 30}")
    with pytest.raises(StoreError, match=r"full.*Nothing committed is lost"):
        engine.run("g", run_id="r", **BEAM)
    engine.stop()
    assert engine.info("r").result.score is not None
    model.requests.clear()
    assert engine.resume("r").status == "completed"
    assert "draft" not in [request.op for request in model.requests]


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_a_damaged_or_newer_store_is_named_and_left_alone(make_engine, fault):
    store = Path(".agent-engine/metastore/store.db")
    store.parent.mkdir(parents=True)
    if fault == "damaged":
        store.write_bytes(b"not a database" * 100)
    else:
        with sqlite3.connect(store) as db:
            db.execute("PRAGMA user_version = 99")
    before = store.read_bytes()
    with pytest.raises(StoreError, match=fault):
        make_engine().run("g")
    assert store.read_bytes() == before
