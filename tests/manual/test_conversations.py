"""Follows the guide to raw conversations, with a script as the reviewer and as every model."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.tau_airline.prepare import AIRLINE, read_archive
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.presentation.review.server import ReviewApi
from evalclimb.stages.cases.review.queue import ReviewQueue
from tests.chromium import launched
from tests.graders.doubles import JUDGE, built, part, vote
from tests.manual.pages import ROOT, arguments, blocks, commands
from tests.review.browsing import press, served, settle
from tests.review.test_notes import grouping
from tests.scripted.script import appending

GUIDE = ROOT / "docs/guides/conversations.md"
NOTES = {"Error: ": "Made a call that the airline refused", "send_certificate": "Gave money away"}
SIGNS = {"calls": "Error: ", "certificates": "send_certificate"}


def is_met(criterion, text):
    sign = next((sign for name, sign in SIGNS.items() if name in criterion), None)
    return sign not in text if sign else bool(re.search("flight|reservation", text, re.I))


def models(request):
    fields = (request.schema or {}).get("properties", {})
    if "failure_modes" in fields:
        return grouping(calls="airline refused", certificates="money away")(request)
    if "drafts" in fields:
        reply = appending("Check the fare first.")
        reply["drafts"][0]["edits"][0]["file"] = "policy.md"
        return reply
    if "scenario" in fields:
        return {"scenario": "You want help with a flight."}
    if "c1" in fields:
        criteria = re.findall(r"^c\d+: (.*)", request.system, re.MULTILINE)
        return vote(*(is_met(it, part(request, "transcript")) for it in criteria))
    if request.model == JUDGE:
        return "###STOP###"
    return "Your flight is fine." if fingerprint(request.user) < "8" else "Error: no flight."


def on_the_page(path, work):
    with served(ReviewApi(ReviewQueue(built(path)))) as link, launched() as browser:
        page = browser.new_page()
        page.goto(link)
        page.get_by_label("Your name").fill("Reviewer A")
        press(page, "Enter")
        return work(page)


def write_notes(page):
    read = 0
    while not page.get_by_text("so you can stop").count():
        text, read = page.locator("#reading").text_content(), read + 1
        problems = [note for sign, note in NOTES.items() if sign in text]
        press(page, "n" if problems else "y")
        if problems:
            page.keyboard.insert_text("\n".join(problems))
            press(page, "Enter")
    return read


def label_criteria(page):
    page.get_by_role("button", name="Replies").click()
    settle(page)
    while page.locator("#asking").is_visible():
        criterion, text = (page.locator(it).text_content() for it in ("#question", "#reading"))
        is_overall = "good answer" in criterion
        met = all(is_met(it, text) for it in (SIGNS if is_overall else [criterion]))
        press(page, "y" if met else "n")
    expect(page.get_by_text("Replies done")).to_be_visible()


@pytest.mark.slow
def test_the_guide_leads_from_airline_logs_to_an_eval_that_is_ready_to_climb(
    public_data, prefect, cli, server, tmp_path, monkeypatch
):
    archive, path, server.script = read_archive(), tmp_path / "eval.yaml", models
    logs = archive["historical_trajectories/gpt-4o-airline.json"]
    (tmp_path / "conversations.json").write_bytes(logs)
    (tmp_path / "policy.md").write_bytes(archive[f"{AIRLINE}/wiki.md"])
    monkeypatch.chdir(tmp_path)
    first, _, last = blocks(GUIDE, "yaml")
    steps = {words[0]: words for words in map(arguments, commands(GUIDE))}

    path.write_text(first)
    assert cli(*steps["preview"]).code == 0
    read = on_the_page(path, write_notes)
    draft = cli(*steps["draft"], "--json").json
    graders = (tmp_path / "graders.draft.yaml").read_text()
    path.write_text(first + graders)
    on_the_page(path, label_criteria)
    validation = cli(*steps["validate"], "--json").json
    path.write_text(last + graders)
    plan, noise = cli(*steps["plan"]), cli(*steps["noise"], "--json").json
    climb = cli(*steps["climb"], "--max-rounds", 1, "--json").json

    assert 20 < read == draft["transcripts"] and not draft["ungrouped"] + draft["unread"]
    assert "calls" in [mode["name"] for mode in draft["failure_modes"]]
    agreement = {it["subject"]: it["agreement"] for it in validation["against_people"]}
    assert validation["trusted"] and agreement["rubric: calls"]["true_negatives"] > 1
    assert all(it["accuracy"]["n"] == 30 * (1 + read // 30) for it in agreement.values())
    assert plan.code == 0 and noise["ready"]
    assert len(climb["rounds"]) == 1
