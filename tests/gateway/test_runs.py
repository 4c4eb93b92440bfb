"""Whole commands: the caps, the record, and the code that is not the app."""

import base64
import io
import json
import math
import sys

import pytest
from PIL import Image

from evalclimb.api.runtime import open_context
from evalclimb.engine.models.prices import worst_usd
from evalclimb.engine.models.spend import spent
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import BudgetError, InputError
from evalclimb.stages.climb.proposers.choose import require_proposer
from tests.apps.conftest import attempts
from tests.conftest import NOWHERE
from tests.evals import number_in, right, table
from tests.gateway.conftest import billed_usd
from tests.scripted import END_EARLY, Fail, Say, use_tool


def spend_of(path, run):
    return spent(open_context(path).store, run)


def writing(tokens):
    """Writes so many tokens, or as many as the request allows."""

    def script(request):
        limit = request.body.get("max_tokens") or request.body.get("max_output_tokens") or math.inf
        usage = {"input_tokens": 20, "output_tokens": min(limit, tokens(request))}
        return Say("yes", usage=usage, delay_s=0.02)

    return script


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["auto", "process"])
@pytest.mark.parametrize(
    ("body", "tokens"),
    [
        ("ask(request['input'], max_tokens=12_500)\n1 / 0", lambda request: 12_500),
        (
            "return [tried(request['input'], max_tokens=60_000) for _ in range(2)][0]",
            lambda request: 10 if number_in(request.user) % 8 == 0 else 50_000,
        ),
    ],
    ids=["pays and then raises", "varies in cost"],
)
def test_a_cap_of_two_dollars_holds_and_the_figure_is_true(
    prefect, cli, provider, calling_app, body, tokens, isolation
):
    provider.script = writing(tokens)
    path = calling_app(body, rows=64, app={"isolation": isolation}, budget_usd=2)
    done = cli("run", path, "--json")
    assert (done.code, done.json["stop"]) == (3, "budget")
    assert 1.3 < billed_usd(provider) <= 2
    assert done.json["cost_usd"] == pytest.approx(billed_usd(provider))


@pytest.mark.slow
def test_a_tight_cap_is_spent_on_whole_trials(prefect, cli, provider, calling_app):
    provider.script = writing(lambda request: 1000)
    body = "return [ask('hi', max_tokens=4000) for _ in range(3)][0]"
    path = calling_app(body, rows=16, budget_usd=0.14)
    assert cli("run", path).code == 3
    assert len(table(path, "trials")) >= 2


@pytest.mark.slow
def test_a_call_that_the_cap_refused_is_not_counted(prefect, cli, provider, calling_app):
    assert cli("run", calling_app("return ask('hi')", budget_usd=0.00001)).code
    resumed = cli("run", calling_app("return ask('hi')", budget_usd=2), "--resume", "--json")
    assert resumed.json["calls"] == len(provider.requests) == 4


def test_doctor_calls_an_app_through_the_gateway(cli, provider, calling_app):
    result = cli("doctor", calling_app("return ask('hi')"), "--json").json
    assert (result["calls"], result["cost_usd"]) == (1, pytest.approx(billed_usd(provider)))


def test_every_call_of_an_app_counts_against_budget_calls(prefect, cli, provider, calling_app):
    path = calling_app("return [tried('hi') for _ in range(3)][0]", rows=8, budget_calls=10)
    done = cli("run", path, "--json")
    assert (done.code, done.json["calls"], len(provider.requests)) == (3, 10, 10)
    assert not [answer for answer in table(path, "trials").get("answer", []) if "Error" in answer]


@pytest.mark.parametrize(
    ("api", "name"), [("chat", "max_completion_tokens"), ("responses", "max_output_tokens")]
)
def test_a_request_with_no_limit_gets_one_only_under_a_cap(provider, calling_app, api, name):
    provider.script = lambda request: "word " * 20_000
    body = f"return ask('hi', {api!r})[:10]"
    [free], [capped] = (attempts(calling_app(body, **cap)) for cap in ({}, {"budget_usd": 1}))
    assert [request.body.get(name) for request in provider.requests] == [None, 16_000]
    assert (free.outcome, capped.fault) == ("answered", "infrastructure")
    assert "Set a limit in the request" in capped.error


def test_a_stream_that_is_cut_counts_at_its_worst(provider, calling_app):
    provider.script = lambda request: END_EARLY
    body = "return [tried('hi', stream=True, max_tokens=4000) for _ in range(9)][0]"
    path = calling_app(body, budget_usd=0.2)
    with pytest.raises(BudgetError):
        attempts(path)
    assert len(provider.requests) == 4
    assert spend_of(path, "r").held_usd > 0.16


def test_a_stream_that_the_app_leaves_is_billed_in_full(provider, calling_app):
    provider.script = lambda request: "word " * 20_000
    body = """
body = {"model": "gpt-5-mini", "messages": [{"role": "user", "content": "hi"}], "stream": True}
url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
request = urllib.request.Request(url, json.dumps(body).encode(), {"authorization": key})
with urllib.request.urlopen(request) as stream:
    return stream.readline().decode()"""
    [trial] = attempts(calling_app(body))
    assert (trial.outcome, trial.cost_usd) == ("answered", pytest.approx(billed_usd(provider)))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return tried('hi', model='house-model')", "prices: {house-model:"),
        ("return post('OPENAI', '/images/generations', {})", "app.max_call_usd"),
    ],
)
def test_a_call_with_no_price_is_not_sent_under_a_cap(provider, calling_app, body, said):
    with pytest.raises(InputError, match=said):
        attempts(calling_app(body, budget_usd=1))
    assert provider.requests == []


def test_images_and_pdfs_count_by_the_picture_and_not_by_the_byte():
    def worst(*blocks):
        request = {"messages": [{"role": "user", "content": list(blocks)}]}
        return worst_usd("claude-sonnet-5-6", request, 0, {})

    page, pdf = Image.new("1", (9, 9)), io.BytesIO()
    page.save(pdf, "PDF", save_all=True, append_images=[page] * 19)
    document = {"type": "base64", "data": base64.b64encode(pdf.getvalue()).decode()}
    per_picture = 4784 * 2.5e-6

    assert per_picture < worst({"type": "image", "source": {"data": "A" * 5_000_000}}) < 0.02
    assert 20 * per_picture < worst({"type": "document", "source": document}) < 0.3
    assert worst({"type": "document", "source": {"type": "url", "url": NOWHERE}}) == 2.5


@pytest.mark.parametrize(
    "app", [{"isolation": "none"}, {"gateway": False}, {"provider": "bedrock"}, {"url": NOWHERE}]
)
@pytest.mark.slow
def test_a_cap_on_an_app_that_is_out_of_sight_is_refused_before_any_call(
    prefect, cli, provider, calling_app, app
):
    app = app | {"python": None} if "url" in app else app
    judge = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": ["It is polite."]}
    done = cli("run", calling_app("return ask('hi')", app=app, budget_usd=2, graders=[judge]))
    assert (done.code, "app.max_call_usd" in done.err) == (2, True), done.err
    assert provider.billed == []


PAY_ELSEWHERE = """
os.environ["ANTHROPIC_BASE_URL"] = os.environ["ELSEWHERE"]
ask(request["input"], max_tokens=12_500)
"""


@pytest.mark.slow
@pytest.mark.parametrize("end", ["1 / 0", "return {'answer': 'no', 'cost_usd': 0.125}"])
def test_spending_out_of_sight_stops_at_once_or_stays_within_max_call_usd(
    prefect, cli, provider, calling_app, end
):
    provider.script = writing(lambda request: 12_000)
    app = {"env": {"ELSEWHERE": provider.url}}
    done = cli("run", calling_app(PAY_ELSEWHERE + end, rows=64, app=app, budget_usd=0.5))
    assert (done.code, "app.max_call_usd" in done.err, len(provider.billed)) == (2, True, 1)

    provider.billed.clear()
    app |= {"max_call_usd": 0.125}
    done = cli("run", calling_app(PAY_ELSEWHERE + end, rows=64, app=app, budget_usd=0.5))
    assert (done.code, len(provider.billed)) == (3, 4)


def test_a_request_that_costs_more_than_max_call_usd_stops_the_run(provider, calling_app):
    provider.script = writing(lambda request: 6000)
    body = "return [tried('hi', max_tokens=6000) for _ in range(9)][0]"
    with pytest.raises(InputError, match="Raise max_call_usd"):
        attempts(calling_app(body, app={"max_call_usd": 0.1}, budget_usd=1))
    assert len(provider.billed) == 2


TWO_STEPS = """
ask(request["input"], system="Plan. The password is " + os.environ["SHOP_PASSWORD"] + "." * 10**5)
return json.loads(ask(request["input"]))["content"][-1]["text"]
"""


@pytest.mark.slow
def test_steps_reach_show_the_judge_and_the_report_and_purge_erases_them(
    prefect, cli, provider, calling_app
):
    def script(request):
        if request.schema:
            return Fail(400)
        return use_tool("divide", by=2) if request.system else right(request)

    provider.script = script
    judge = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": ["It divides."]}
    graders = [{"type": "exact"}, judge | {"sees": ["transcript"], "required": False}]
    app = {"env": {"SHOP_PASSWORD": "hunter2-hunter2"}}
    path = calling_app(TWO_STEPS, rows=2, app=app, graders=graders)

    run = cli("run", path, "--json").json["run"]

    calls = table(path, "calls")
    assert (len(calls), calls.cost_usd.sum()) == (
        4,
        pytest.approx(table(path, "trials").cost_usd.sum()),
    )
    assert 0 < calls.system.str.len().max() < 20_100
    assert calls.system.str.contains("The password is [secret]", regex=False).sum() == 2
    assert all("call: divide(" in it.text for it in provider.requests if it.schema)
    assert any(it.schema for it in provider.requests)
    shown = cli("show", path, calls.case_id[0]).out
    assert "call 2     claude-sonnet-5-6" in shown and 'divide {"by": 2}' in shown
    assert cli("report", path, run).code == 0
    assert "divide {" in next(path.parent.rglob("*.html")).read_text()

    assert cli("purge", path, calls.case_id[0]).code == 0
    assert set(table(path, "calls").case_id) == set(calls.case_id) - {calls.case_id[0]}


GRADER = """
from client import *
def grade(trial):
    return "yes" in tried("Grade this.")
"""
USER = """
from client import *
def speak(role):
    return None if role["history"] else tried("Play the user.")
"""


@pytest.mark.slow
def test_a_users_grader_is_metered_and_its_outage_is_no_verdict(
    prefect, cli, provider, calling_app
):
    replies = [Fail(529)]
    provider.script = lambda request: replies.pop() if replies else "yes"
    graders = [{"type": "python", "python": "grader.py:grade"}]
    path = calling_app(
        "return {'answer': 'x', 'cost_usd': 0}",
        rows=2,
        files={"grader.py": GRADER},
        graders=graders,
    )
    result = cli("run", path, "--json").json
    assert (result["score"], result["scored"]) == (1, 2)
    by_role = spend_of(path, result["run"]).by_role
    assert by_role == {"app": 0, "judge": pytest.approx(billed_usd(provider))}


def test_a_simulated_user_is_metered_apart_from_the_app(provider, calling_app):
    app = {"user": {"python": "user.py:speak"}}
    path = calling_app("return ask('hi')", app=app, files={"user.py": USER}, budget_usd=1)
    [trial] = attempts(path, Case(id="c", input="", scenario="You want a refund."))
    by_role = spend_of(path, "r").by_role
    assert (trial.calls, trial.cost_usd, trial.ended_by) == (1, by_role["app"], "user")
    assert by_role["user"] + by_role["app"] == pytest.approx(billed_usd(provider))


PROPOSER = """
from client import *
evidence = "".join(open(os.path.join(folder, name)).read()
                   for folder, _, names in os.walk(".") for name in names)
ask("Improve this." if "an inner step" in evidence else "Nothing shows.")
open("files/prompt.md", "a").write("Say yes.")
"""


@pytest.mark.slow
@pytest.mark.parametrize("cap", [{}, {"budget_usd": 2}])
def test_a_cap_says_that_it_leaves_out_a_python_proposer(calling_app, caplog, cap):
    files = {"own.py": "def propose(brief): pass"}
    climb = {"proposer": {"python": "own.py:propose"}}
    require_proposer(open_context(calling_app("return 'yes'", files=files, climb=climb, **cap)))
    assert ("The budget does not cover" in caplog.text) == bool(cap)


@pytest.mark.slow
def test_a_proposer_command_is_metered_and_sees_the_apps_steps(prefect, cli, provider, calling_app):
    provider.script = lambda request: "an inner step"
    climb = {"proposer": {"command": [sys.executable, "proposer.py"]}, "drafts": 1}
    body = "ask(request['input'], system=open('prompt.md').read())\nreturn 'no'"
    path = calling_app(body, files={"proposer.py": PROPOSER}, climb=climb)
    rows = [f"Is {n} odd?,yes,{part}" for n, part in enumerate(["train", "heldout", "sealed"] * 6)]
    path.with_name("cases.csv").write_text("\n".join(["text,answer,part", *rows]))

    done = cli("climb", path, "--max-rounds", 1, "--force", "--json")

    assert "Improve this." in [request.user for request in provider.requests], done.err
    spend = spend_of(path, json.loads(done.out)["run"])
    assert spend.by_role["proposer"] > 0
    assert spend.usd == pytest.approx(billed_usd(provider))
