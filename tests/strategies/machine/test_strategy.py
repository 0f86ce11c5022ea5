import asyncio
from pathlib import Path

import pytest

from agent_engine import UsageError
from agent_engine.testing import Fault, ModelServer, ScriptedModel

EXAMPLES = Path(__file__).parents[3] / "examples"
SAYS = """
    states:
      say:
        agent: echo.yml
        input: {say: input.say}
        output: {said: output.content}
"""


def picky(request):
    """Echoes, but fails on "bad" and never answers "slow"."""
    say = request.messages[-1].content
    return {"bad": Fault.status(400, "No."), "slow": Fault.hang()}.get(say, say)


@pytest.fixture
def echo():
    return ScriptedModel(picky)


def test_the_example_loops_until_the_critic_is_content(make_engine):
    model = ScriptedModel(
        {
            "writer": [{"tagline": "Hot."}, {"tagline": "Hush, it boils."}],
            "critic": [{"score": 4, "advice": "Say it is quiet."}, {"score": 10, "advice": ""}],
        }
    )
    engine = make_engine(llm_provider=model)
    result = engine.run_machine(EXAMPLES / "machine_tagline/machine.yml", {"product": "a kettle"})
    assert result.output == {"answer": "Hush, it boils.", "score": 10, "rounds": 2}
    assert 'Improve on "Hot.". The editor said: Say it is quiet.' in model.requests[2].text


def test_an_agent_is_sent_its_schema_and_asked_again_if_it_breaks_it(make_engine, write):
    model = ScriptedModel(["Hello!", {"count": "three"}, {"count": 3}])
    agent = "{user: '{{ input.q }}', instruction_suffix: Be exact., output: {count: {type: int}}}"
    engine = make_engine(llm_provider=model)
    assert engine.run_machine(write(agent, spec="flatagent"), {"q": "{{ 1 }}"}).output == {
        "count": 3
    }
    assert model.requests[0].schema["properties"] == {"count": {"type": "integer"}}
    assert model.requests[0].messages[-1].content == "{{ 1 }}\n\nBe exact."


def test_later_keys_of_output_to_context_see_earlier_ones_and_json_replies_have_fields(run):
    machine = """
        states:
          ask:
            agent: echo.yml
            output_to_context: {n: output.n, twice: "{{ context.n * 2 }}"}
            output: context.twice
    """
    assert run(machine, {"say": '{"n": 4}'}).output == 8


@pytest.mark.parametrize(
    ("transition", "reason", "cause"),
    [
        ("{to: a}", "step_limit", "limit of 5 steps"),
        ("{to: a, condition: context.x == 1}", "no_transition", "context.x == 1"),
    ],
)
def test_a_machine_that_cannot_finish_fails_and_says_why(run, transition, reason, cause):
    result = run(f"{{settings: {{max_steps: 5}}, states: {{a: {{transitions: [{transition}]}}}}}}")
    assert (result.status, result.stop_reason) == ("failed", reason)
    assert 'state "a"' in result.error
    assert cause in result.error


def test_a_loop_that_calls_nothing_still_obeys_the_time_limit(run):
    endless = "{settings: {max_steps: 1000000}, states: {a: {transitions: [{to: a}]}}}"
    assert run(endless, max_seconds=0.05).stop_reason == "max_seconds"


def test_a_machine_that_starts_itself_without_end_is_stopped(run):
    assert "starts itself" in run("states: {a: {type: final, machine: machine.yml}}").error


def test_foreach_keeps_its_order_and_records_failures(run, write):
    write(SAYS, "says.yml")
    machine = """
        context: {mark: ""}
        states:
          each:
            foreach: "{{ input.words }}"
            as: word
            machine: says
            input: {say: "{{ word }}{{ context.mark }}"}
            output: output
    """
    a, bad, c = run(machine, {"words": ["a", "bad", "c"]}).output
    assert (a, c, bad["_error_type"]) == ({"said": "a"}, {"said": "c"}, "RuntimeError")
    assert run(machine, {"words": []}).output == []
    assert "needs a list" in run(machine, {"words": "abc"}).error


def test_foreach_keys_its_results_and_refuses_a_key_twice(run):
    machine = """
        states:
          each: {foreach: input.words, as: say, key: "k{{ say }}", agent: echo.yml, output: output}
    """
    assert run(machine, {"words": [1, 2]}).output == {
        "k1": {"content": "1"},
        "k2": {"content": "2"},
    }
    assert "occurs twice" in run(machine, {"words": [1, 1]}).error


def test_machines_side_by_side_share_an_input_and_mode_any_takes_the_first_success(run, write):
    write(SAYS, "says.yml")
    machine = """
        machines: {a: says.yml, b: says.yml, c: says.yml}
        states:
          all:
            machine: [{name: a, input: {say: %s}}, {name: b, input: {say: %s}}, c]
            input: {say: shared}
            mode: %s
            output: output
    """
    said = run(machine % ("x", "y", "settled")).output
    assert said == {"a": {"said": "x"}, "b": {"said": "y"}, "c": {"said": "shared"}}
    assert run(machine % ("bad", "slow", "any")).output == {"c": {"said": "shared"}}


def test_a_launched_machine_runs_beside_its_parent_and_is_waited_for(run, write, engine, echo):
    write(SAYS, "says.yml")
    result = run("states: {a: {launch: [says], launch_input: {say: bad}, output: fine}}")
    assert (result.output, len(echo.requests)) == ("fine", 1)
    (notice,) = engine.events(result.run_id, kinds=["note.notice"])
    assert "launched machine failed" in notice.data["message"]


@pytest.mark.parametrize(
    ("say", "ending"), [("slow", "late"), ("bad", "RuntimeError"), ("ok", "ok")]
)
def test_on_error_routes_by_the_kind_of_error(run, write, say, ending):
    write(SAYS, "says.yml")
    machine = """
        states:
          a:
            machine: says
            input: {say: input.say}
            timeout: %s
            on_error: {TimeoutError: late, default: other}
            output: output.said
          late: {output: late}
          other: {output: context.last_error_type}
    """
    assert run(machine % (0.05 if say == "slow" else 60), {"say": say}).output == ending


def test_retry_makes_one_more_attempt_for_each_backoff(run, make_engine):
    machine = SAYS + "        execution: {type: retry, backoffs: [0.01, 0.01]}"
    down = Fault.status(503)
    assert run(machine, {"say": "x"}, make_engine([down, down, "up"])).output == {"said": "up"}
    failed = run(machine, {"say": "x"}, make_engine([down, down, down, "up"]))
    assert (failed.status, failed.usage.calls) == ("failed", 3)


def test_parallel_execution_gives_every_sample(run, make_engine):
    machine = "states: {a: {agent: echo.yml, execution: {type: parallel}, output: output}}"
    output = run(machine, {"say": "x"}, make_engine(["a", Fault.status(400), "c"])).output
    assert output == {"results": [{"content": "a"}, {"content": "c"}], "count": 2}


def test_voting_discards_bad_samples_and_stops_at_a_lead(run, make_engine, tmp_path):
    (tmp_path / "voter.yml").write_text(
        "spec: flatagent\ndata: {user: Vote.}\nmetadata:\n  mdap: {k_margin: 2}\n"
        "  parsing: {n: {pattern: 'n = (\\d+)|(\\d+) it is', type: int}}\n"
        "  validation: {properties: {n: {maximum: 9}}}\n"
    )
    machine = "states: {a: {agent: voter.yml, execution: {type: mdap_voting}, output: output}}"
    votes = ["n = 1", "n = 2", "n = 50", "no idea", "2 it is", "n = 2.", "n = 1"]
    result = run(machine, engine=make_engine(votes))
    assert (result.output, result.usage.calls) == ({"n": 2}, 6)
    assert "None of 10 samples" in run(machine, engine=make_engine("no idea")).error


APPROVAL = """
    states:
      draft: {agent: echo.yml, transitions: [{to: wait}]}
      wait:
        wait_for: "approval/{{ input.say }}"
        output_to_context: {ok: output.value}
        transitions: [{condition: "context.ok == 'True'", to: done}, {to: draft}]
      done: {agent: echo.yml, output: context.machine.total_api_calls}
"""


def test_a_waiting_run_resumes_in_another_engine_without_its_files(
    engine, make_engine, write, eventually, tmp_path
):
    run_id = engine.submit_machine(write(APPROVAL), {"say": "7"})
    (wait,) = eventually(lambda: engine.machine_view(run_id).waiting)
    view = engine.machine_view(run_id)
    assert (wait.channel, view.current_state) == ("approval/7", "wait")
    assert [(s.visits, s.active) for s in view.machines[0].states] == [(1, 0), (1, 1), (0, 0)]
    engine.stop()
    for file in tmp_path.glob("*.yml"):
        file.unlink()

    model = ScriptedModel()
    later = make_engine(llm_provider=model)
    later.signal(run_id, "approval/7", True)
    result = later.resume(run_id)
    assert (result.output, len(model.requests)) == (2, 1)
    assert later.replay(run_id) == result
    view = later.machine_view(run_id)
    assert (view.waiting, [edge.taken for edge in view.machines[0].edges]) == ([], [1, 1, 0])


def test_a_machine_with_memory_persistence_writes_nothing(engine, write, tmp_path):
    file = write("    persistence: {backend: memory}" + SAYS)
    before = set(tmp_path.rglob("*"))
    assert engine.run_machine(file, {"say": "x"}).output == {"said": "x"}
    assert set(tmp_path.rglob("*")) == before


def test_a_state_runs_a_beam_under_the_machines_budget(run, make_engine):
    machine = """
        states:
          search:
            strategy: beam-default
            input: {goal: "Name {{ input.what }}"}
            options: {width: 1, branch: "{{ input.drafts }}", generations: 1}
            output: {name: output.answer, score: output.score}
    """
    script = {"draft": ["Tide", "Ebb"], "judge": lambda r: judged(8 if "Ebb" in r.text else 3)}
    result = run(machine, {"what": "a boat", "drafts": 2}, make_engine(script))
    assert result.output == {"name": "Ebb", "score": 0.8}
    short = run(machine, {"what": "a boat", "drafts": 2}, make_engine(script), max_calls=2)
    assert 0 < short.usage.calls <= 2 < result.usage.calls


def test_an_agent_says_that_its_goal_is_not_text(run):
    result = run("states: {a: {strategy: agent, input: {goal: 7}}}")
    assert 'needs a "goal" that is text, not 7' in result.error


def judged(score):
    return {"score": score, "critique": "So-so."}


def test_a_machine_is_a_stage_of_meta(make_engine, write):
    model = ScriptedModel({"execute": "first", "echo": picky})
    engine = make_engine(llm_provider=model)
    shout = SAYS.replace("input.say", "'{{ input.previous | upper }}'")
    engine.register_machine("shout", write(shout))
    stages = [{"stageId": one, "subStrategyId": one} for one in ("fifo-default", "shout")]
    engine.add_artifact("strategies/both/workflow.json", {"strategyKind": "meta", "stages": stages})
    result = engine.run("Say something", strategy="both")
    assert result.answer == "FIRST"
    assert engine.machine_view(result.run_id).current_state == "say"


def test_each_agent_reaches_its_own_model_and_a_base_url_gets_no_key(
    make_engine, serve_model, write
):
    vendor = serve_model()
    with ModelServer() as other:
        models = [
            "{provider: anthropic, name: big, max_tokens: 77}",
            f"{{provider: openai, name: mine, base_url: '{other.url}/v1', temperature: 0.2}}",
            f"{{provider: cerebras, name: theirs, base_url: '{other.url}/v1'}}",
        ]
        for n, model in enumerate(models):
            write(f"{{user: Hi, model: {model}}}", f"{n}.yml", "flatagent")
        file = write("""
            states:
              a: {agent: 0.yml, transitions: [{to: b}]}
              b: {agent: 1.yml, transitions: [{to: c}]}
              c: {agent: 2.yml, type: final}
        """)
        engine = make_engine(model=None)
        assert engine.run_machine(file).status == "completed"
        assert [(r.body["model"], r.body["max_tokens"]) for r in vendor.requests] == [("big", 77)]
        assert [r.body["model"] for r in other.requests] == ["mine", "theirs"]
        assert other.requests[0].body["temperature"] == 0.2
        assert not any("test-key" in str(r.headers) for r in other.requests)

        engine.run_machine(file, model="openai:one")
        assert [r.body["model"] for r in vendor.requests[1:]] == ["one"] * 3
        stopped = engine.run_machine(file, max_calls=1)
        engine.resume(stopped.run_id, max_calls=3, model="openai:two")
        assert [r.body["model"] for r in vendor.requests[4:]] == ["big", "two", "two"]
        with pytest.raises(UsageError, match="cannot hold an address"):
            engine.run_machine(file, model=f"openai:x@{other.url}/v1")


def test_a_machine_without_agents_needs_no_key(run, make_engine):
    assert run("states: {a: {output: 1}}", engine=make_engine(model=None)).output == 1


class Counting:
    def __init__(self, step=1):
        self.step = step

    def on_action(self, state, action, context):
        return {**context, "n": context["n"] + self.step}

    def on_transition(self, source, target, context):
        return "done" if context["n"] >= 10 else target


def test_named_hooks_act_and_redirect(run, engine):
    machine = """
        context: {n: 0}
        states:
          add:
            action: add
            hooks: {name: counting, args: {step: 5}}
            output_to_context: {n: output.n}
            transitions: [{to: add}]
          done: {output: context.n}
    """
    with pytest.raises(UsageError, match='"counting" are not registered'):
        run(machine)
    engine.register_hooks("counting", Counting)
    assert run(machine).output == 10


def test_hooks_given_with_a_run_hear_of_everything_on_the_callers_loop(engine, write):
    heard = []

    class Hooks:
        def on_machine_start(self, context):
            context["marked"] = True

        async def on_state_enter(self, state, context):
            heard.append((state, asyncio.get_running_loop()))
            return context

        def on_action(self, action, context):
            raise KeyError(action)

        def on_error(self, state, error, context):
            return "recover" if type(error).__name__ == "KeyError" else None

        def on_state_exit(self, state, context, output):
            return [output]

        def on_machine_end(self, context, output):
            return {"end": output}

    async def main():
        file = write("states: {a: {action: boom, output: 1}, recover: {output: context.marked}}")
        return await engine.arun_machine(file, hooks=Hooks()), asyncio.get_running_loop()

    result, loop = asyncio.run(main())
    assert result.output == {"end": [True]}
    assert heard == [("a", loop), ("recover", loop)]


def test_a_run_whose_hooks_are_absent_suspends_until_they_are_registered(
    engine, make_engine, write, eventually, tmp_path
):
    (tmp_path / "hooks.py").write_text(
        "class Hooks:\n    def on_action(self, action, context):\n        context['n'] += 1\n"
    )
    file = write("""
        hooks: {file: hooks.py, class: Hooks}
        context: {n: 0}
        states:
          a: {action: add, transitions: [{to: b}]}
          b: {wait_for: go, transitions: [{to: c}]}
          c: {action: add, output: context.n}
    """)
    run_id = engine.submit_machine(file)
    eventually(lambda: engine.machine_view(run_id).waiting)
    engine.stop()
    later = make_engine()
    later.signal(run_id, "go")
    assert (later.resume(run_id).status, later.info(run_id).result.stop_reason) == (
        "suspended",
        "no_caller",
    )
    assert later.run_machine(file, run_id=run_id).output == 2


def test_a_machines_run_is_recalled_by_its_input_and_its_output(run, engine):
    result = run("states: {a: {output: {found: [walrus]}}}", {"topic": "tides"})
    assert [engine.recall(word)[0].run_id for word in ("tides", "walrus")] == [result.run_id] * 2


def test_a_machine_that_stores_nothing_keeps_the_data_directorys_cap_beside_an_overlay(
    make_engine, write, tmp_path
):
    (tmp_path / "overlay").mkdir()
    (policies := tmp_path / ".agent-engine/policies").mkdir(parents=True)
    (policies / "resilience.json").write_text('{"budget": {"maxCalls": 2}}')
    file = write("""
        persistence: {backend: memory}
        states: {a: {foreach: [1, 2, 3], agent: echo.yml, type: final}}
    """)
    result = make_engine(config_overlay_dir="overlay").run_machine(file)
    assert (result.stop_reason, result.usage.calls) == ("max_calls", 2)
