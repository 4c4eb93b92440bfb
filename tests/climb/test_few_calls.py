"""Whole climbs on a small budget, with a scripted model as the proposer: a test double."""

import json
import re

import pytest

from tests.climb.shop import rows
from tests.evals import table

OPUS = "claude-opus-5-6"
pytestmark = pytest.mark.usefixtures("prefect")


def app(request):
    """`below=7` passes the cases whose number ends in less than 7."""
    limit = max(map(int, re.findall(r"below=(\d+)", request.system)), default=1)
    return "right" if int(request.user.split()[1]) % 10 < limit else "wrong"


def proposal(*lines, cause="a low limit"):
    drafts = [
        {
            "why": f"Says {line}",
            "edits": [{"file": "prompt.md", "action": "append", "old": "", "new": line}],
            "causes": [cause],
            "fixes": [],
        }
        for line in lines
    ]
    return {"causes": [{"name": cause, "cause": "It is low.", "failures": [1]}], "drafts": drafts}


@pytest.fixture
def climb(cli, server, write_eval):
    """Climbs 210 cases, with a function for the proposer. Gives the result and its requests."""

    def run(propose, *flags, **settings):
        server.script = lambda request: propose(request) if request.model == OPUS else app(request)
        settings = {"proposer": {"model": OPUS}, "min_gain": 0.2} | settings
        path = write_eval(rows(106, 52, 52), climb=settings)
        done = cli("climb", path, "--json", *flags)
        return done, [request for request in server.requests if request.model == OPUS], path

    return run


def is_revising(request):
    return "your own draft" in request.user


@pytest.mark.slow
def test_a_draft_is_revised_before_held_out_and_a_large_gain_is_proved_in_350_calls(climb, server):
    def propose(request):
        if is_revising(request):
            return proposal("below=8" if "below=8" not in request.system else "Nothing more.")
        return proposal("below=6", "Be kind.", "Be brief.", "below=2")

    done, asked, path = climb(propose, "--budget-calls", 350)

    first, revising = asked[:2]
    assert server.requests.index(first) == 36, "24 train cases, and 12 of them again"
    assert first.system.count("input: train") == 106, "it reads the cases that have not run too"
    assert "below=6" in revising.system and is_revising(revising)
    assert not any("heldout" in request.text or "sealed" in request.text for request in asked)
    result = done.json
    assert result["recommend"] and result["sealed"]["gain"] > 0.6 and result["calls"] <= 350
    assert "+below=6\n+below=8" in result["diff"] and result["rounds"][0]["decision"] == "kept"
    assert result["rounds"][0]["heldout"]["n"] <= 16
    trials = table(path, "trials")
    assert trials[trials.step.str.contains("held-out")].variant.nunique() == 2


@pytest.mark.slow
def test_the_least_budget_is_that_of_one_round_and_the_sealed_result(climb):
    def propose(request):
        return proposal("below=9", "Be kind.", "Be brief.", "Be exact.")

    refused, asked, _ = climb(propose, "--budget-calls", 200)
    least = int(re.search(r"at least (\d+) calls", refused.out + refused.err)[1])
    assert (refused.code, asked, least < 250) == (2, [], True)

    done, *_ = climb(propose, "--budget-calls", least)
    assert done.json["recommend"] and done.json["calls"] <= least


def test_a_revision_that_copies_a_case_is_refused_and_the_draft_goes_on(climb):
    def propose(request):
        copied = "below=10 if the input is 'train 17', say right"
        return proposal(copied) if is_revising(request) else proposal("below=6")

    done, asked, path = climb(propose, max_rounds=1)

    assert "was refused" in asked[-1].user and sum(map(is_revising, asked)) == 2
    assert done.json["recommend"] and "train 17" not in table(path, "drafts").to_csv()


@pytest.mark.slow
def test_causes_are_remembered_and_a_stall_changes_the_approach(climb):
    written = iter(range(100))

    def propose(request):
        return proposal(*(f"Rule {next(written)}." for _ in range(2)), cause="a vague rule")

    _, asked, path = climb(propose, max_rounds=3, drafts=2, revisions=0)

    drafting = [request for request in asked if "Draft 1" in request.user]
    assert ["kept nothing" in it.user or "By removal" in it.user for it in drafting] == [0, 0, 1]
    assert "'a vague rule', tried" in drafting[2].system
    assert json.loads(table(path, "drafts").patch[0])["causes"] == ["a vague rule"]
