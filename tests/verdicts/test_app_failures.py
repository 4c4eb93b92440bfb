"""An app's own failures score 0 in every figure and are never retried; losses never help a pass."""

import re
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web

from tests.climb.shop import obey, write_climb
from tests.evals import number_in, odd_rows, parity, right, table
from tests.scripted import Fail, Say

pytestmark = pytest.mark.usefixtures("prefect")

TOO_LONG = Fail(400, message="prompt is too long: 210000 tokens > 200000 maximum")


def train(count):
    return odd_rows(count, part="train")


def endpoint(fails=lambda number, attempt: False):
    """The user's own app. `attempt` counts the requests for a case, from 1."""
    seen = Counter()

    def answer(request):
        number = number_in(request.body["input"])
        seen[number] += 1
        return fails(number, seen[number]) or web.json_response(parity(number))

    return answer


def failing_on(numbers, reply):
    return lambda request: reply if number_in(request.user) in numbers else right(request)


def pinned(cli, path):
    assert cli("run", path).code == 0
    assert cli("pin", path).code == 0


@pytest.mark.slow
def test_an_endpoints_500_is_a_regression_and_is_not_retried(write_eval, server, cli):
    path = write_eval(train(100), app={"url": server.url})
    server.script = endpoint()
    pinned(cli, path)

    server.script = endpoint(lambda number, attempt: number < 39 and attempt == 1 and Fail(500))
    gated = cli("run", path, "--against", "baseline", "--json")

    assert (gated.code, gated.json["comparison"]["verdict"]) == (1, "regression")
    assert (gated.json["score"], gated.json["app_failures"]) == (0.61, {"app_crash": 39})
    assert len(server.requests) == 200


@pytest.mark.slow
def test_a_resume_fills_gaps_and_never_rolls_a_crash_again(write_eval, server, cli):
    path = write_eval(train(100), app={"url": server.url}, faults={"retries": 0})
    server.script = endpoint()
    pinned(cli, path)

    def at_first(number, attempt):
        return attempt == 1 and (Fail(500) if number < 15 else number < 18 and Fail(503))

    server.script = endpoint(at_first)
    first = cli("run", path, "--against", "baseline", "--json")
    resumed = cli("run", path, "--against", "baseline", "--resume", "--json")

    assert (first.code, first.json["unscored"]) == (1, {"api_error": 3})
    assert (resumed.code, resumed.json["score"], resumed.json["unscored"]) == (1, 0.85, {})
    assert cli("run", path, "--against", "baseline", "--resume").code == 2
    assert len(server.requests) == 203


@pytest.mark.slow
def test_a_prompt_that_is_too_long_is_the_apps_failure(write_eval, server, cli):
    path = write_eval(train(200))
    server.script = right
    pinned(cli, path)

    server.script = failing_on(range(100, 118), TOO_LONG)
    gated = cli("run", path, "--against", "baseline", "--margin", "0.05", "--json")

    assert (gated.code, gated.json["app_failures"]) == (1, {"bad_request": 18})
    assert len(gated.json["comparison"]["app_failures"]) == 18


@pytest.mark.slow
def test_trials_that_one_side_lost_to_an_outage_never_help_it_pass(write_eval, server, cli):
    path = write_eval(train(200), faults={"retries": 0})
    server.script = right
    pinned(cli, path)

    server.script = failing_on(range(100, 118), Fail(503))
    gated = cli("run", path, "--against", "baseline", "--margin", "0.05", "--json")

    verdict = gated.json["comparison"]["decided_by"]
    assert (gated.code, verdict["finding"], len(verdict["cases"])) == (3, "depends_on_unscored", 18)
    server.script = right
    assert cli("run", path, "--against", "baseline", "--margin", "0.05", "--resume").code == 0


@pytest.mark.slow
def test_every_score_counts_cut_off_answers(write_eval, server, cli):
    graders = [{"type": "exact"}, {"type": "regex", "pattern": "."}]
    path = write_eval(train(50), graders=graders, repeats=2)
    server.script = right
    assert cli("nightly", path, "--json").json["score"] == 1

    server.script = failing_on(range(14), Say("Let me th", stop_reason="max_tokens"))
    run, night = (cli(command, path, "--json") for command in ("run", "nightly"))

    rates = [run.json, run.json["splits"]["train"], *run.json["metrics"].values()]
    assert [rate["score"] for rate in rates] == [0.72] * 4
    assert (run.code, run.json["scored"], run.json["unscored"]) == (0, 100, {})
    assert (night.code, night.json["score"]) == (1, 0.72)
    page = Path(cli("report", path, "run", "--json").json["report"]).read_text()
    assert "72.0%" in page and "100.0%" not in re.sub(r"(?s)<(style|script|svg).*?</\1>", "", page)


@pytest.mark.slow
def test_a_climb_starts_from_cut_off_answers_and_fixes_them(write_eval, server, cli):
    path = write_climb(write_eval, ["Be brief."], climb={"max_rounds": 1, "drafts": 1})

    def wordy(request):
        if "Be brief." in request.system:
            return "right"
        return "right" if obey(request) == "right" else Say("Well,", stop_reason="max_tokens")

    server.script = wordy
    climbed = cli("climb", path, "--json")

    assert (climbed.code, climbed.json["recommend"], climbed.json["forced"]) == (0, True, [])
    assert (climbed.json["noise"]["score"], climbed.json["sealed"]["gain"]) == (0.5, 0.5)


def test_an_app_that_never_answers_has_no_score_to_pin(write_eval, server, cli):
    path = write_eval(train(12), app={"url": server.url})
    server.script = endpoint(lambda number, attempt: Fail(500))

    run = cli("run", path, "--json")

    assert (run.code, run.json["decided_by"]["finding"]) == (3, "no_answers")
    assert cli("pin", path).code == 2
    server.script = endpoint()
    assert cli("run", path, "--against", run.json["run"]).code == 3


@pytest.mark.parametrize(("broken", "code"), [(5, 1), (2, 3)])
@pytest.mark.slow
def test_a_large_fall_on_few_cases_never_passes(write_eval, server, cli, broken, code):
    path = write_eval(train(20))
    server.script = right
    pinned(cli, path)

    server.script = failing_on(range(broken), "wrong")
    gated = cli("run", path, "--against", "baseline", "--json")

    assert (gated.code, gated.json["score"]) == (code, 1 - broken / 20)
    assert len(gated.json["comparison"]["worse"]) == broken
    asked = Counter(number_in(request.user) for request in server.requests[20:])
    again = {number for number, times in asked.items() if times > 1}
    assert again == set(range(broken if code == 1 else 20))
    assert cli("compare", path).code == code
    assert cli("nightly", path).code != 0


def test_a_fall_that_a_rerun_does_not_repeat_is_noise(write_eval, server, cli):
    path = write_eval(train(20))
    server.script = right
    pinned(cli, path)
    unlucky = {0, 1, 2}

    def once_wrong(request):
        if (number := number_in(request.user)) in unlucky:
            unlucky.remove(number)
            return "wrong"
        return right(request)

    server.script = once_wrong
    gated = cli("run", path, "--against", "baseline", "--json")

    assert (gated.code, gated.json["comparison"]["verdict"]) == (0, "no_change")
    assert (table(path, "trials").run == gated.json["run"]).sum() == 20


def test_a_rerun_of_the_unlucky_cases_does_not_clear_an_app_that_errs_at_random(
    write_eval, server, cli
):
    path = write_eval(train(20), app={"url": server.url})
    server.script = endpoint()
    pinned(cli, path)

    # One answer in five is wrong, and never twice running on the same case.
    server.script = endpoint(lambda n, attempt: (n + attempt) % 5 == 0 and web.json_response("?"))
    gated = cli("run", path, "--against", "baseline", "--json")

    found = gated.json["comparison"]
    assert (gated.code, found["change"], found["rerun_cases"]) == (1, pytest.approx(-0.2), 20)
    assert gated.json["calls"] == 80
    printed = cli("compare", path).out
    assert "include 3 more trials of 20 cases" in printed and "in `baseline`" in printed
    assert "files and settings are the same in both runs" in printed
    page = Path(cli("report", path, "run", "--json").json["report"]).read_text()
    assert f"0 broke</strong>, and {len(found['worse'])} more" in page and "took 80 calls" in page


@pytest.mark.slow
def test_new_crashes_on_one_side_never_pass_though_the_score_is_within_noise(
    write_eval, server, cli
):
    path = write_eval(train(60), app={"url": server.url})
    server.script = endpoint()
    pinned(cli, path)

    server.script = endpoint(lambda number, attempt: number < 5 and Fail(500))
    gated = cli("run", path, "--against", "baseline", "--json")

    verdict = gated.json["comparison"]["decided_by"]
    assert (gated.code, verdict["finding"], len(verdict["cases"])) == (3, "more_failures", 5)
    assert verdict["change"]["high"] >= 0

    # A night asks for more evidence.
    server.script = endpoint(lambda number, attempt: number < 7 and Fail(500))
    assert cli("nightly", path, "--json").json["decided_by"]["finding"] != "no_change"


@pytest.mark.slow
def test_a_guardrails_fall_is_shown_with_its_cases(write_eval, server, cli):
    polite = {"type": "regex", "name": "polite", "pattern": "please", "guardrail": True}
    path = write_eval(train(100), graders=[{"type": "regex", "pattern": "."}, polite])
    server.script = lambda request: "Yes please."
    pinned(cli, path)

    server.script = lambda request: "No." if number_in(request.user) < 16 else "Yes please."
    gated = cli("run", path, "--against", "baseline", "--json")

    found = gated.json["comparison"]
    assert (gated.code, found["change"], len(found["worse"])) == (1, 0, 16)
    verdict = found["decided_by"]
    assert (verdict["metric"], verdict["change"]["mean"]) == ("polite", -0.16)
    said = "The guardrail polite fell by 16 points, with 16 cases worse."
    assert said in cli("compare", path).out
    page = Path(cli("report", path, "--json").json["report"]).read_text()
    assert said in page and "0 broke" not in page

    server.script = lambda request: "" if number_in(request.user) < 16 else "Yes please."
    both = cli("run", path, "--against", "baseline").out
    assert "The score fell by 16 points" in both and said in both


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.slow
def test_a_crash_that_speaks_of_billing_is_scored(write_eval, server, cli, status):
    path = write_eval(train(20), app={"url": server.url})
    crash = {"status": status, "text": "KeyError: 'billing_error'"}
    server.script = lambda request: (
        web.Response(**crash) if number_in(request.body["input"]) == 3 else endpoint()(request)
    )

    run = cli("run", path, "--json")

    assert (run.code, run.json["score"], run.json["unscored"]) == (0, 0.95, {})
    assert cli("run", path, "--resume").code == 2


@pytest.mark.parametrize(("status", "first"), [(400, 15), (402, 15), (429, 15), (500, 0)])
@pytest.mark.slow
def test_a_spend_limit_behind_an_endpoint_is_not_scored(write_eval, server, cli, status, first):
    path = write_eval(train(20), app={"url": server.url})
    limit = Fail(status, message="Your credit balance is too low.")
    server.script = endpoint(lambda number, attempt: number >= first and limit)

    stopped = cli("run", path)

    assert stopped.code == 4 and "spend limit" in stopped.err
    server.script = endpoint()
    assert cli("run", path, "--resume", "--json").json["score"] == 1


@pytest.mark.parametrize(("crashes", "cost"), [(12, None), (11, 0.5)])
def test_an_app_that_only_crashes_has_an_unknown_cost(write_eval, server, cli, crashes, cost):
    path = write_eval(train(12), app={"url": server.url})
    server.script = lambda request: (
        Fail(500)
        if number_in(request.body["input"]) < crashes
        else web.json_response({"answer": "odd", "cost_usd": 0.5})
    )

    assert cli("run", path, "--json").json["cost_usd"] == cost
    assert cli("runs", path, "--json").json["runs"][0]["cost_usd"] == cost
