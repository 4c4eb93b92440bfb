"""Reports of scripted climbs and nights, in headless Chromium."""

import re

import pytest

from evalclimb import Eval
from evalclimb.api.commands import nightly
from tests.report.browsing import check_climb, figure, in_points, opened
from tests.report.helpdesk import GAINS, MARKUP, NOTHING, PROMPT, QUEUES, Router, write_desk
from tests.report.recompute import trials_of, units, variants_of
from tests.scripted import Fail

pytestmark = pytest.mark.slow


# These are fixtures so that their flows end before the browser takes the event loop.
@pytest.fixture
def cost_climb(router, tmp_path):
    ladder = ["claude-haiku-5-5", "claude-sonnet-5-6"]
    settings = {"objective": "cost", "margin": 0.2, "repair_rounds": 0, "ladder": ladder}
    path = write_desk(tmp_path, count=48, climb=settings)
    return path, Eval(path).climb()


@pytest.fixture
def fruitless_climb(router, tmp_path):
    path = write_desk(tmp_path, NOTHING, count=48, climb={"stall_rounds": 2})
    return path, Eval(path).climb()


@pytest.fixture
def refused_climb(router, tmp_path):
    path = write_desk(tmp_path, ["Answer in {language}."], count=48, climb={"max_rounds": 1})
    return Eval(path).climb()


@pytest.fixture
def breaking_climb(router, tmp_path):
    """Its patch mends three queues, and breaks every account ticket."""
    line = f"{GAINS[0]} Send parcels to delivery. Send refunds to returns. {GAINS[2]}"
    path = write_desk(tmp_path, [line], climb={"max_rounds": 1})
    return path, Eval(path).climb()


@pytest.fixture
def nights(router, tmp_path):
    """The baseline, a gain, an outage, and then the loss of half the gain with cases added."""
    path, results = write_desk(tmp_path, repeats=1), []
    for rules in ([], [GAINS[0], GAINS[4]], None, [GAINS[0]]):
        router.script = Router() if rules is not None else lambda request: Fail(401)
        if rules == [GAINS[0]]:
            write_desk(tmp_path, count=120, repeats=1)
        (tmp_path / "prompt.md").write_text(" ".join([PROMPT, *(rules or [])]))
        results.append(nightly(path))
    return path, results


@pytest.fixture
def gated_run(router, tmp_path):
    path = write_desk(tmp_path, repeats=1)
    (tmp_path / "prompt.md").write_text(" ".join([PROMPT, GAINS[0], GAINS[4]]))
    before = Eval(path).run()
    (tmp_path / "prompt.md").write_text(PROMPT)
    return Eval(path).run(against=before.run), Eval(path).report().report


@pytest.fixture
def judged_run(router, tmp_path):
    """Tickets whose number ends in 4 are tagged as MARKUP is, and are answered rudely."""
    criteria = ["It names a queue.", "It is polite."]
    rubric = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": criteria}
    path = write_desk(tmp_path, count=30, repeats=1, graders=[rubric])

    def script(request):
        if request.model != rubric["model"]:
            return "billing"
        polite = "no" if re.search(r"#\d*4 ", request.user) else "yes"
        return {f"c{n}": {"evidence": "", "verdict": v} for n, v in ((1, "yes"), (2, polite))}

    router.script = script
    Eval(path).run()
    return Eval(path).report().report


@pytest.fixture
def side_by_side(cli, router, tmp_path):
    path, prompt = write_desk(tmp_path, count=48), tmp_path / "longer, with rules.md"
    prompt.write_text(" ".join([PROMPT, GAINS[0], GAINS[2]]))
    return cli("side-by-side", path, "--prompt", prompt, "--json").json


def verdicts(page):
    """Returns the verdicts in the one open case, side by side."""
    outcomes = page.locator("#found .outcome > .decision")
    outcomes.first.wait_for()
    return [text.split(",")[0] for text in outcomes.all_inner_texts()]


def test_a_gain_shows_the_figures_of_the_tables(first_climb, page):
    path, result = first_climb
    with opened(page, result.report):
        assert page.inner_text("h1") == "Ship this change"
        check_climb(page, path, result.run)
        assert page.locator("#by-round-floor path").count() == 1

        trials, (_, winner) = trials_of(path, result.run), variants_of(path, result.run)
        after = trials[(trials.split == "sealed") & (trials.variant == winner)]
        shown = page.locator("[data-split=Sealed]")
        cells = shown.locator(".matrix").last.locator("tbody td").all_inner_texts()
        counts = after.value_counts(["expected", "answer"])
        assert cells == [str(counts.get((row, col), "")) for row in QUEUES for col in QUEUES]
        always = after.groupby("case_id").passed.min().mean()
        assert shown.locator(".pass-k td").last.inner_text() == f"{always:.1%}"


def test_a_cost_climb_shows_the_saving_and_the_margin(cost_climb, page):
    path, result = cost_climb
    with opened(page, result.report):
        assert page.inner_text("h1") == "Ship this change" and figure(page, "deciding")
        check_climb(page, path, result.run)
        assert "margin, -20" in page.text_content("#interval")
        assert page.inner_text("#change .added") == "model: claude-sonnet-5-6"


def test_a_climb_that_found_nothing_says_so_and_why(fruitless_climb, page):
    path, result = fruitless_climb
    with opened(page, result.report):
        assert page.inner_text("h1") == "Nothing to ship"
        check_climb(page, path, result.run)
        assert "apply" not in page.inner_text("#decision")
        assert "Never used" in page.inner_text("[data-check='Sealed cases']")
        page.click("#causes a")
        assert f"of {result.stall.causes[0].count} shown" in page.inner_text("#count")


def test_a_climb_whose_proposer_failed_says_why_and_what_to_try(refused_climb, page):
    with opened(page, refused_climb.report):
        assert "The proposer gave no usable patch" in page.inner_text(".verdict")
        assert "adds the placeholder {language}" in page.inner_text("#last-refusal")
        assert "climb.proposer" in page.inner_text("#decision .next")


def test_what_a_winner_broke_stands_beside_its_gain_with_the_cases(breaking_climb, page):
    path, result = breaking_climb
    trials, (baseline, winner) = trials_of(path, result.run), variants_of(path, result.run)
    passed = trials.assign(passed=trials.passed.astype(float))
    means = passed.pivot_table("passed", ["split", "case_id"], "variant")
    worse = means[means[winner] < means[baseline]]
    sealed = len(worse.loc["sealed"])
    with opened(page, result.report):
        assert page.inner_text("h1") == "Ship this change"
        lines = page.locator("#decision [data-figure=tally]").all_inner_texts()
        counts = [[int(n) for n in re.findall(r"\d+", line)] for line in lines]
        assert [sum(line[2:]) for line in counts] == [sealed, len(worse) - sealed] and sealed
        assert counts[0][:3] == [32, len(result.sealed.fixed), len(result.sealed.broken)]
        page.click("#damage .all a")
        assert f"of {len(worse) - sealed} shown" in page.inner_text("#count")


def test_a_reverted_rounds_cases_show_that_rounds_own_answers(first_climb, page):
    with opened(page, first_climb[1].report):
        for number, verb, shown in (
            (3, "broken", ["pass", "fail"]),
            (2, "fixed", ["fail", "pass"]),
        ):
            page.click(f"#round-{number} summary")
            page.locator(f"#round-{number} [data-turned={verb}] a").first.click()
            first, *_, last = verdicts(page)
            assert [first, last] == shown
            assert page.locator("#found h4").last.inner_text() == f"With round {number}'s change"


def test_a_night_leads_with_the_comparison_that_raised_the_alarm_and_its_history_adds_up(
    nights, page
):
    path, (_, good, outage, fell) = nights
    before, after = (units(trials_of(path, night.run)).squeeze() for night in (good, fell))
    assert fell.baseline.change > 0 and fell.fell_from == "last_good"
    with opened(page, fell.report):
        assert page.inner_text("h1") == "Regression"
        assert "with the last good night" in page.inner_text("#decision h2")
        assert figure(page, "gain") == in_points((after - before).mean())
        assert figure(page, "other") == in_points(fell.baseline.change)
        assert "evalclimb pin" in page.inner_text("#decision .next")
        page.click("#damage a")
        assert verdicts(page) == ["pass", "fail"]

        latest, failed, gained, _ = page.locator(".nights tbody tr").all()
        assert figure(latest, "night") == in_points(after.mean())
        for row in (latest, gained):
            start, end, change = figure(row, "moved")
            assert end - start == pytest.approx(change, abs=0.11)
        assert outage.verdict == "inconclusive" and "Inconclusive" in failed.inner_text()


def test_a_run_against_another_leads_with_the_comparison(gated_run, page):
    found = gated_run[0].comparison
    with opened(page, gated_run[1]):
        assert page.inner_text("h1") == "Regression" and found.reason in page.inner_text(".verdict")
        assert figure(page, "gain") == in_points(found.change)
        assert figure(page, "gain-note")[1:] == in_points(*found.interval)
        assert figure(page, "tally") == [found.cases, 0, len(found.worse)]


def test_one_tags_failures_are_found_with_a_finding_for_each_criterion(judged_run, page):
    with opened(page, judged_run):
        polite = page.locator("[data-split=All] [data-by=criterion] [data-row='It is polite.']")
        assert figure(polite, "rate") == in_points(18 / 20)
        page.select_option("#tag", "email")
        assert page.inner_text("[data-status=failing] small") == "0"
        page.locator("[data-split=All] [data-by=tag] a", has_text="onerror").click()
        page.click("[data-status=failing]")
        assert page.inner_text("#count") == "2 of 2 shown."
        assert page.inner_text("#unmet").endswith("“It is polite.” in 2.")
        page.click("#found summary")
        reason = page.inner_text("#found .outcome")
        assert "Not met: It is polite." in reason and "Met: It names a queue." in reason


def test_variants_side_by_side_are_named_and_fit_a_phone(side_by_side, page):
    page.set_viewport_size({"width": 360, "height": 740})
    variants = side_by_side["variants"]
    with opened(page, side_by_side["report"]):
        assert figure(page.locator("#variants"), "score") == in_points(
            *(v["score"] for v in variants)
        )
        page.click("#found summary")
        verdicts(page)
        assert page.locator("#found h4").all_inner_texts() == ["Variant 1", "Variant 2"]
        assert variants[1]["name"] in page.locator("#variants tbody th").last.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_each_term_is_explained_by_the_end_of_the_section_that_first_uses_it(first_climb, page):
    jargon = "sealed held-out train trial interval points variant overfit grader gate flaky"
    with opened(page, first_climb[1].report):
        explained = ""
        for section in page.locator("section").all():
            terms = section.locator("xpath=(. | following-sibling::*[1][self::p])//dfn")
            explained += " ".join(terms.all_inner_texts()).lower()
            used = [word for word in jargon.split() if word in section.inner_text().lower()]
            assert [word for word in used if word not in explained] == []
        assert all(word in explained for word in jargon.split())
        assert "This list holds 64 train or held-out cases" in page.inner_text("#cases .lead")


def test_transcripts_are_searchable_and_markup_in_them_stays_text(first_climb, page):
    with opened(page, first_climb[1].report):
        page.fill("#search", "#0 ONERROR")
        assert MARKUP in page.locator("#found .turn .text").first.inner_text()
        assert page.inner_text("#count") == "1 of 1 shown."
        page.fill("#search", "no such words")
        assert page.inner_text("#count") == "No case matches."

        page.click("#round-1 summary")
        page.click("#round-1 .all a")
        fixed = sum(len(getattr(first_climb[1].rounds[0], s).fixed) for s in ("train", "heldout"))
        assert page.inner_text("#count") == f"Fixed in round 1: {fixed} of {fixed} shown."
        page.click("[data-status='']")
        page.click("#more")
        assert page.locator("#found > details").count() == 64

        page.click("[data-shows=Train]")
        assert page.locator("[data-split]:visible").get_attribute("data-split") == "Train"
        assert page.locator("img").count() == 0


def test_it_fits_a_phone_and_its_charts_follow_the_dark_scheme(climbed, page):
    page.set_viewport_size({"width": 360, "height": 740})
    with opened(page, Eval(climbed).report().report):
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        colours = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            line = page.eval_on_selector(
                "#by-round-heldout path", "p => getComputedStyle(p).stroke"
            )
            assert line == page.eval_on_selector("nav a", "a => getComputedStyle(a).color")
            colours.add(line)
        assert len(colours) == 2
