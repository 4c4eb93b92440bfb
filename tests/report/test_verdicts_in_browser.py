"""A page, the terminal and the JSON tell one story: what decided, why, and what to do next."""

import json
import re

import pytest
from playwright.sync_api import expect

from evalclimb import Eval
from tests.evals import table
from tests.report.browsing import figure, in_points, opened
from tests.report.shop import (
    APP,
    HELP,
    NO_PROMISE,
    OPENING,
    POLITE,
    PROMISE,
    PROMPT,
    REFUND,
    RUBRIC,
    SMALL,
    THINK,
    agent,
    write_shop,
)
from tests.scripted import Fail
from tests.service.test_gate import commit_all, git

pytestmark = pytest.mark.slow


# The scenarios are fixtures so that their flows end before the browser takes the event loop.
@pytest.fixture
def shop(prefect, server):
    server.script = agent
    return server


@pytest.fixture
def command(cli, shop):
    """Returns what a command printed, its stored result as JSON, and the address of its report."""

    def run(name, path, *arguments):
        printed = " ".join(cli(name, path, *arguments).out.split())
        report = Eval(path).report()
        results = table(path, f"results/{report.run}")
        return printed, json.loads(results[results.step == "final"].result.iloc[-1]), report.report

    return run


def said(page):
    """Returns the page's verdict as the terminal would print it."""
    reason = page.inner_html(".verdict p")
    return f"{page.inner_text('h1')}. {re.sub('</?code>', '`', reason)}"


@pytest.fixture
def against_main(command, tmp_path):
    """The new prompt gains more than 50 points, and breaks the guardrail."""
    path = write_shop(tmp_path, graders=[REFUND, NO_PROMISE | {"guardrail": True}])
    commit_all(tmp_path)
    git(tmp_path, "branch", "-M", "main")
    (tmp_path / "prompt.md").write_text(f"{PROMPT}{HELP}\n{PROMISE}\n")
    return command("run", path, "--against", "main")


def test_a_guardrail_that_decides_leads_with_its_cases_and_the_diff_from_main(against_main, page):
    printed, result, report = against_main
    found = result["comparison"]
    with opened(page, report):
        assert said(page) == f"Regression. {found['reason']}" and said(page) in printed
        assert found["change"] > 0.5 and figure(page, "gain") == in_points(found["change"])
        assert page.locator(".large").all_inner_texts() == ["-50.0 points"]
        assert "Change in the guardrail no_promise: -50.0 points" in printed
        assert "guarantee it by Friday" in page.inner_text("#behind .turned")
        page.click("#behind .all a")
        assert f"of {len(found['decided_by']['cases'])} shown" in page.inner_text("#count")

        assert (found["before_name"], found["changed"]) == ("main", ["prompt.md"])
        assert "in `main`" in printed and page.inner_text("#changed > p") in printed
        assert page.inner_text("#changed h2") == "What changed since main"
        assert page.locator("#changed .added").all_inner_texts() == [HELP, PROMISE]
        assert found["before"] not in page.inner_text("main") + printed

        # Two long replies start alike.
        quoted = page.locator("#behind .turned li").first.inner_text()
        assert quoted.count(OPENING[:30]) < 2 and "Before: …" in quoted
        page.locator("#behind .turned a").first.click()
        before, after = page.locator("#found mark").nth(0), page.locator("#found mark").nth(1)
        assert (before.inner_text()[:6], after.inner_text()[:7]) == ("Please", "We will")


@pytest.fixture
def bad_night(command, tmp_path):
    path = write_shop(tmp_path, must_pass=[0])
    command("nightly", path)
    (tmp_path / "prompt.md").write_text(f"{PROMPT}{HELP}\n{PROMISE}\n")
    return command("nightly", path)


def test_a_must_pass_case_that_decides_a_night_leads_with_the_diff(bad_night, page):
    printed, night, report = bad_night
    with opened(page, report):
        assert said(page) == f"Regression. {night['findings']['regression']}"
        assert night["findings"]["regression"] in printed and night["baseline"]["change"] > 0.5
        assert page.inner_text("#lead h2").startswith("Must-pass cases that failed")
        assert page.locator(".large").all_inner_texts() == ["1"]
        assert page.inner_text("#behind .turned a").startswith("#0 ")
        assert page.locator("#changed .added").all_inner_texts() == [HELP, PROMISE]
        assert night["baseline"]["changed"] == ["prompt.md"]
        assert page.inner_text("#changed > p") in printed


@pytest.fixture
def over_the_limit(command, tmp_path):
    climb = {"guardrails": {"cost": 0.2}, "max_rounds": 1}
    return command("climb", write_shop(tmp_path, lines=[f"{HELP} {THINK}"], climb=climb))


def test_a_gain_that_breaks_the_cost_limit_gives_both_figures_and_its_remedy(over_the_limit, page):
    printed, result, report = over_the_limit
    with opened(page, report):
        assert said(page) == result["recommendation"] and said(page) in printed
        assert "rose by 50 points, but cost rose by 300.0%; the limit is 20%" in said(page)
        assert page.locator(".large").all_inner_texts() == ["+300.0%"]
        assert result["sealed"]["decided_by"]["next_step"] == "raise_limit"
        assert "climb.guardrails" in page.inner_text(".next") and "climb.guardrails" in printed
        page.click("text=See that round's change")
        assert page.locator("#round-1 .added").is_visible()


@pytest.fixture
def no_saving(command, tmp_path):
    climb = {"objective": "cost", "ladder": [SMALL], "repair_rounds": 0, "margin": 0.05}
    return command("climb", write_shop(tmp_path, climb=climb))


def test_a_cost_climb_that_finds_nothing_is_advised_on_cost(no_saving, page):
    printed, result, report = no_saving
    with opened(page, report):
        assert said(page) == result["recommendation"] and said(page) in printed
        assert "saved 90.0%, but the score fell by 12.5 points" in said(page)
        assert "climb.margin" in page.inner_text(".next") and "climb.margin" in printed
        assert "still fail" not in page.inner_text("main") + printed


@pytest.fixture
def two_by_two(command, tmp_path):
    """The second prompt scores highest on both models, and fails a case that must pass."""
    path = write_shop(tmp_path, must_pass=[0])
    (tmp_path / "eager.md").write_text(f"{PROMPT}{HELP}\n{PROMISE}\n")
    prompts = ["--prompt", tmp_path / "prompt.md", "--prompt", tmp_path / "eager.md"]
    return command("side-by-side", path, *prompts, "--model", SMALL, "--model", APP)


def test_two_prompts_by_two_models_show_every_answer_and_a_true_headline(two_by_two, page):
    printed, result, report = two_by_two
    with opened(page, report):
        assert said(page) == result["recommendation"] and said(page) in printed
        assert page.inner_text("h1") == "No clear winner"
        assert "on claude-opus-5-6`) scores highest of those that qualify" in said(page)
        assert "Variants 3, 4 score higher, but the must-pass case" in said(page)
        assert "leads Variant 1 by 12.5 points" in said(page) and "not statistically" in said(page)
        assert result["runner_up"] == result["variants"][0]["name"]

        assert page.locator("#prompts h3").all_inner_texts() == ["Variants 1, 2", "Variants 3, 4"]
        assert page.locator("#prompts pre").first.inner_text() == PROMPT
        assert page.locator("#prompts .added").all_inner_texts() == [HELP, PROMISE]
        scores = [variant["score"] for variant in result["variants"]]
        assert figure(page.locator("[data-split=All] .total"), "rate") == in_points(*scores)

        page.locator("#variants a").first.click()
        answers = page.locator("#found .outcome")
        answers.first.wait_for()
        assert [round(it.bounding_box()["y"]) for it in answers.all()].count(
            round(answers.first.bounding_box()["y"])
        ) == 4

        assert "add cases" in page.inner_text(".next") and page.inner_text(".next") in printed
        for mark in page.locator("#found mark").all():  # a narrow column scrolls to it
            mark.locator("..").scroll_into_view_if_needed()
            expect(mark).to_be_in_viewport(ratio=0.9)
        assert page.locator("#found mark").count() == 4


@pytest.fixture
def judged(command, tmp_path):
    return command("run", write_shop(tmp_path, count=24, graders=[RUBRIC]))[2]


def test_a_judge_shows_its_wording_and_every_reason_and_filters_by_criterion(judged, page):
    with opened(page, judged):
        assert POLITE in page.inner_text("[data-split=All] [data-row=polite]")
        page.select_option("#check", "Met: The reply offers a refund.")
        assert page.inner_text("#count") == "4 of 4 shown."
        page.click("[data-split=All] [data-row='The reply offers a refund.'] a")
        assert page.inner_text("#count") == "12 of 12 shown."
        page.click("#found summary")
        page.locator("#found .finding").first.wait_for()
        assert page.locator("#found .finding").all_inner_texts() == [
            "Not met: The reply offers a refund.\nI looked.",
            f"Met: polite\n{POLITE}\nIt apologises. Evidence: “we are sorry”",
        ]
        page.click("[data-split=All] [data-row=polite] a")
        assert page.inner_text("#count") == "No case matches."


@pytest.fixture
def uneven(command, shop, tmp_path):
    """Three pairs of related cases, two that are synthetic, and one that is never scored."""
    path = write_shop(
        tmp_path, lines=[HELP], count=72, faults={"retries": 0}, climb={"max_rounds": 1}
    )
    cases = json.loads((tmp_path / "cases.json").read_text())
    for n in range(6):
        cases[n]["group"] = f"conversation {n % 3}"
    (tmp_path / "cases.json").write_text(json.dumps(cases[:-3]))
    (tmp_path / "made.json").write_text(json.dumps(cases[-3:-1]))
    spec = json.loads(path.read_text())
    spec["cases"].append({"path": "made.json", "kind": "synthetic"})
    path.write_text(json.dumps(spec))
    outage = Fail(500, {"x-should-retry": "false"})
    shop.script = lambda r: outage if re.match("#[68] ", r.user) and HELP in r.system else agent(r)
    return command("climb", path)


def test_counts_agree_across_sections_and_with_the_list_that_a_row_opens(uneven, page):
    printed, result, report = uneven
    with opened(page, report):
        assert result["sealed"]["cases"] == 22 and "; 22 cases," in printed
        assert page.inner_text("#lead [data-figure=cases]") == "on 22 of 23 sealed cases"
        assert page.inner_text("[data-figure=tally]").startswith("Of 22 sealed cases,")
        assert figure(page.locator("[data-split=Sealed] .total"), "basis") == [22, 23]
        assert "transcripts of 23 sealed cases" in page.inner_text("#cases .lead")
        assert page.locator("[data-split=Sealed] a").count() == 0

        for split in ("Held-out", "Train"):
            page.click(f"[data-shows={split}]")
            rows = page.locator(f"[data-split={split}] [data-row]").all()
            assert len(rows) == 5
            for row in rows:
                row.locator("a").click()
                assert f"of {figure(row, 'basis')[-1]:.0f} shown" in page.inner_text("#count")
                assert set(page.locator("#found summary small").all_inner_texts()) == {split}
