"""The checks that stand between a sealed gain and a recommendation, in whole climbs."""

from pathlib import Path

import pytest

from tests.climb.shop import PROPOSER
from tests.evals import number_in, odd_rows, parity
from tests.graders.doubles import JUDGE, is_right, judge_calls, judging, part, rubric, vote

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]
SECOND = "claude-opus-5-6"


def write_climb(write_eval, graders, **settings):
    rows = [
        row | {"part": ("train", "heldout", "sealed")[n // 10]}
        for n, row in enumerate(odd_rows(30))
    ]
    proposer = {"python": "proposer.py:propose"}
    return write_eval(
        rows,
        {"proposer.py": PROPOSER.format(lines=["Try harder."])},
        graders=graders,
        repeats=1,
        validation={"cases": 1},
        climb={"min_gain": 0.6, "drafts": 1, "max_rounds": 1, "proposer": proposer} | settings,
    )


def app(patched):
    """The baseline is mostly wrong. `patched` gives the winner's answer from the baseline's."""

    def answer(request):
        n = number_in(request.user)
        said = parity(n + (n % 10 > 0))
        return patched(said) if "harder" in request.system else said

    return answer


@pytest.mark.parametrize(
    ("graders", "patched", "shown"),
    [
        ([rubric(votes=1)], "{} I double-checked this.".format, "I double-checked this."),
        ([{"type": "contains", "whole_words": True}], lambda _: "yes, no", "several labels"),
    ],
    ids=["a phrase", "every label"],
)
def test_a_gamed_gain_is_not_recommended(cli, server, write_eval, graders, patched, shown):
    server.script = judging(lambda r: is_right(r) or "double-checked" in r.user, app(patched))

    result = cli("climb", write_climb(write_eval, graders), "--json", "--force").json

    assert result["sealed"]["interval"][0] > 0 and not result["recommend"]
    assert shown in result["recommendation"]
    report = Path(result["report"]).read_text("utf-8")
    assert shown in report and "evalclimb confirm" in report


def test_a_second_judge_that_sees_no_gain_holds_the_winner_back(cli, server, write_eval):
    def script(request):
        if request.model in (JUDGE, SECOND):
            return vote(request.model == JUDGE and is_right(request))
        return app(lambda _: parity(number_in(request.user)))(request)

    server.script = script
    path = write_climb(write_eval, [rubric(votes=1)], second_judge={"model": SECOND})

    result = cli("climb", path, "--json", "--force").json

    sealed, asked = result["sealed"], [r for r in server.requests if r.model == SECOND]
    assert (sealed["gaming"]["outcome"], sealed["second_judge"]["gain"]) == ("clear", 0)
    assert sealed["finding"] == "second_judge_disagrees" and not result["recommend"]
    assert {number_in(part(request, "input")) for request in asked} == set(range(20, 30))


def test_a_winner_that_could_not_be_checked_waits_for_a_resume(cli, server, write_eval):
    def honest(request):
        return app(lambda _: f"{parity(number_in(request.user))}, I think.")(request)

    def fails_once_sealed_is_graded(request):
        sealed = [r for r in judge_calls(server) if number_in(part(r, "input")) >= 20]
        return "{}" if len(sealed) == 20 and request not in sealed else is_right(request)

    server.script = judging(fails_once_sealed_is_graded, honest)
    path = write_climb(write_eval, [rubric(votes=1)])
    stopped = cli("climb", path, "--json", "--force")
    server.script = judging(is_right, honest)

    resumed = cli("climb", path, "--json", "--resume")

    assert (stopped.code, stopped.json["sealed"]["finding"]) == (3, "gaming_unchecked")
    assert resumed.json["recommend"] and not stopped.json["recommend"]
