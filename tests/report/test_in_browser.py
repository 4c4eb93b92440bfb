"""Reports of scripted climbs and nights, in headless Chromium."""

import pytest

from evalclimb.api.climb import climb
from evalclimb.api.nightly import nightly
from evalclimb.api.report import report
from tests.report.browsing import check_climb, figure, in_points, opened
from tests.report.helpdesk import GAINS, MARKUP, NOTHING, PROMPT, QUEUES, write_desk
from tests.report.recompute import trials_of, units, variants_of

pytestmark = pytest.mark.slow


# These are fixtures so that their flows end before the browser takes the event loop.
@pytest.fixture
def cost_climb(router, tmp_path):
    ladder = ["claude-haiku-5-5", "claude-sonnet-5-6"]
    settings = {"objective": "cost", "margin": 0.2, "repair_rounds": 0, "ladder": ladder}
    path = write_desk(tmp_path, count=48, climb=settings)
    return path, climb(path)


@pytest.fixture
def fruitless_climb(router, tmp_path):
    path = write_desk(tmp_path, NOTHING, count=48, climb={"stall_rounds": 2})
    return path, climb(path)


@pytest.fixture
def nights(router, tmp_path):
    path, results = write_desk(tmp_path, repeats=1), []
    for prompt in (" ".join([PROMPT, GAINS[0], GAINS[4]]), PROMPT):
        (tmp_path / "prompt.md").write_text(prompt)
        results.append(nightly(path))
    return path, results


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
        assert page.inner_text("h1") == "Ship this change" and figure(page, "saving")
        check_climb(page, path, result.run)
        assert "margin, -20" in page.text_content("#interval")
        assert page.inner_text("#change .added") == "model: claude-sonnet-5-6"


def test_a_climb_that_found_nothing_says_so_and_why(fruitless_climb, page):
    path, result = fruitless_climb
    with opened(page, result.report):
        assert page.inner_text("h1") == "Nothing to ship"
        check_climb(page, path, result.run)
        assert "apply" not in page.inner_text("#decision")
        assert "Never opened" in page.inner_text("[data-check='Sealed set']")
        page.click("#causes a")
        assert f"of {result.stall.causes[0].count} shown" in page.inner_text("#count")


def test_the_nightly_history_shows_a_regression_and_the_cases_behind_it(nights, page):
    path, results = nights
    with opened(page, results[-1].report):
        before, after = (units(trials_of(path, night.run)).mean().item() for night in results)
        assert page.inner_text("h1") == "Regression"
        assert figure(page, "night") == in_points(after, before)
        assert figure(page, "change") == in_points(after - before)
        page.click("#found summary")
        outcomes = page.locator("#found .outcome .decision")
        outcomes.first.wait_for()
        assert outcomes.all_inner_texts() == ["pass, 2 of 2 trials", "fail, 2 of 2 trials"]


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
    with opened(page, report(climbed).report):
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
