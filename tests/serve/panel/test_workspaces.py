import json
import re

from playwright.sync_api import expect

from tests.serve.panel.designer import GOAL, MACHINE
from tests.serve.panel.test_run_center import open_tab, press

DRAFT = "strategies/beam/bindings/draft/v1.json"


def test_signing_in_hides_the_token_and_shows_an_owner_only_what_is_theirs(page, site):
    page.goto(f"{site.url}/#token=operator")
    expect(page.get_by_label("Recent runs")).to_contain_text(GOAL)
    assert "operator" not in page.url
    press(page, "Sign out")
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("does not know this token")
    page.get_by_label("Token").fill("alice")
    press(page, "Sign in")
    expect(page.get_by_text("No run has finished yet")).to_be_visible()
    page.goto(f"{site.url}/#/runs/tree?run=first")
    expect(page.get_by_role("alert")).to_contain_text('There is no run "first"')
    page.goto(f"{site.url}/#/wiring/artifacts?path={DRAFT}")
    expect(page.get_by_text("Only the operator's token can edit")).to_be_visible()


def test_the_dashboard_shows_health_and_the_system_and_queries_the_store(page, visit, site):
    visit("")
    expect(page.get_by_role("img", name=re.compile(r"[1-9]\d+ of \d+ are valid"))).to_be_visible()
    expect(page.get_by_label("Alerts")).to_contain_text("Every strategy compiles")
    press(page, "Switch theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    open_tab(page, "System")
    expect(page.get_by_label("Configuration")).to_contain_text(str(site.engine.data_dir))
    open_tab(page, "MetaStore")
    for field, value in {"Types": "artifact.*", "Run": "first", "Candidate": "1.1"}.items():
        page.get_by_label(field, exact=True).fill(value)
    press(page, "Query")
    expect(page.get_by_label("Envelopes").get_by_role("button")).to_have_count(1)


def test_an_edited_prompt_is_checked_reaches_the_model_and_rolls_back(page, visit, site):
    original = site.engine.registry.get(DRAFT).text
    visit(f"wiring/artifacts?path={DRAFT}")
    editor = page.get_by_label("Document")

    def write(text):
        editor.press("Control+a")
        editor.press("Delete")
        page.keyboard.insert_text(text)

    write(json.dumps({"sections": [{"id": "a", "template": "x", "rolle": "user"}]}))
    expect(page.locator(".cm-lintRange-error")).to_have_text('"rolle"')
    press(page, "Validate")
    expect(page.locator(".outcome")).to_contain_text("rolle")
    write("{}")
    editor.press("ArrowLeft")
    editor.press_sequentially('"sec')
    expect(page.locator(".cm-tooltip-autocomplete")).to_contain_text("sections")

    write(original.replace("Now write the answer", "Now rhyme the answer"))
    page.reload()
    press(page, "Changes")
    expect(page.locator("ins")).to_have_text("rhyme")
    press(page, "Save and compile")
    expect(page.get_by_text("Compiled again")).to_contain_text("beam-default")
    site.engine.run("Name a cache", width=1, generations=1)
    drafts = [request for request in site.model.requests if request.op == "draft"]
    assert "Now rhyme the answer" in drafts[-1].text

    press(page, "History")
    press(page, "Roll back")
    expect(page.locator("del")).to_have_text("rhyme")
    assert "rhyme" not in site.engine.registry.get(DRAFT).text


def test_typing_goes_on_undisturbed_when_the_schema_arrives_late(page, visit):
    held = []
    page.route("**/artifacts/kinds", lambda route: held.append(route))
    visit(f"wiring/artifacts?path={DRAFT}")
    editor = page.get_by_label("Document")
    editor.press("Control+a")
    editor.press("Delete")
    page.keyboard.insert_text('{"sections": [], "rolle": 1}')
    editor.press("ArrowLeft")
    held[0].continue_()
    expect(page.locator(".cm-lintRange-error")).to_contain_text(['"rolle"'])
    page.keyboard.type("2")
    expect(editor).to_have_text('{"sections": [], "rolle": 12}')


def test_an_edit_does_not_overwrite_one_that_was_made_meanwhile(page, visit, site):
    path = "strategies/beam/profiles/concise/v1.json"
    visit(f"wiring/artifacts?path={path}")
    page.get_by_label("Document").press("Enter")
    file = site.engine.data_dir / path
    file.write_text(file.read_text().replace("Short answers", "Brief answers"))
    press(page, "Save and compile")
    expect(page.get_by_role("alert")).to_be_visible()
    assert "Brief answers" in file.read_text()
    press(page, "Keep mine")
    press(page, "Save and compile")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert "Short answers" in file.read_text()


def test_the_studio_draws_and_inspects_a_strategy(page, visit):
    visit("wiring/diagram")
    page.get_by_title("revise", exact=True).click()
    expect(page.get_by_role("row", name="critique critique judge")).to_be_visible()
    open_tab(page, "Dependencies")
    page.get_by_title("strategies/beam/schemas/verdict/v1.json").click()
    expect(page.get_by_label("Details")).to_contain_text("beam/ops/judge/v1.json")
    for tab, fact in {
        "Planning": "generations",
        "Compilation": "beam/bindings/judge/v1.json",
        "Verification": "Every strategy compiles",
        "Resolution": "rubric-or-default",
        "Scheduling": "best_score >= min_score",
        "Runtime": "requestsPerMinute",
    }.items():
        open_tab(page, tab)
        expect(page.get_by_role("main")).to_contain_text(fact)


def test_a_machines_live_state_is_marked_and_moves_on_a_signal(page, visit):
    visit("wiring/machines")
    press(page, "Run a machine")
    page.get_by_label("YAML").fill(MACHINE)
    press(page, "Start the machine")
    expect(page.locator(".box.live")).to_contain_text("review")
    page.get_by_label("It waits on verdict").fill('{"healthy": true}')
    press(page, "Send signal")
    expect(page.get_by_text("ended in released")).to_be_visible()


def test_a_new_profile_is_previewed_and_tried_in_an_experiment(page, visit):
    visit("lab/profiles")
    press(page, "New profile")
    page.get_by_label("Name").fill("wary")
    page.get_by_label("Told to the writer").fill("Begin with failure modes.")
    press(page, "Create the profile")
    page.get_by_label("wary").get_by_role("link", name="Preview a prompt").click()
    page.get_by_label("goal").fill("Cache {{ this }}")
    expect(page.get_by_label("Prompt")).to_contain_text("Cache {{ this }}")
    expect(page.get_by_label("Prompt")).to_contain_text("Begin with failure modes.")
    open_tab(page, "Section mapping")
    expect(page.get_by_label("Sections of draft")).to_contain_text("{{ goal }}")

    open_tab(page, "Create")
    page.get_by_label("Goals").fill("Cache prices\n\nCache images\n")
    for field in ("Width", "Generations", "Repeats"):
        page.get_by_label(field).fill("1")
    page.get_by_label("Arm 2").get_by_label("Profile").select_option("wary")
    page.get_by_label("draft").check()
    press(page, "Start the experiment")
    expect(page.get_by_text("4 of 4")).to_be_visible()
    expect(page.get_by_label("Against the baseline")).to_contain_text("wary")
    open_tab(page, "Active")
    expect(page.get_by_text("No experiment is under way")).to_be_visible()


def test_two_runs_are_compared_side_by_side(page, visit, site):
    site.engine.run(GOAL, run_id="narrow", width=1, generations=1)
    visit("lab/history")
    page.get_by_label("Search runs").fill("product catalogue")
    expect(page.get_by_role("checkbox")).to_have_count(2)
    page.get_by_label("Compare first").check()
    page.get_by_label("Compare narrow").check()
    press(page, "Compare")
    expect(page.get_by_role("row", name="width 2 1")).to_be_visible()
    press(page, "Diff")
    expect(page.locator("del").first).to_be_visible()


def test_analytics_are_filtered_by_op_and_plugins_add_panels(page, visit):
    visit("analytics/usage")
    expect(page.get_by_label("Tokens").locator(".recharts-bar-rectangle path")).not_to_have_count(0)
    press(page.get_by_label("By op"), "judge")
    expect(page.get_by_label("By op").get_by_role("row")).to_have_count(2)
    open_tab(page, "Cache keys")
    expect(page.get_by_role("row", name="product: 1204")).to_be_visible()
    open_tab(page, "Evictions")
    expect(page.get_by_role("cell", name="price:17")).to_be_visible()
