"""A climb pays for no request twice: replayed calls, and a baseline from a stored run."""

import json
from collections import Counter
from datetime import timedelta
from itertools import count

import pytest

from evalclimb.ground.base.frozen import now
from tests.climb.shop import PROPOSER, obey, rows, write_climb
from tests.evals import table
from tests.gateway.conftest import CLIENT, PRICES, billed_usd
from tests.scripted import Fail, Say

pytestmark = pytest.mark.usefixtures("prefect")

APP = """
import re
from client import *

def answer(request):
    replies = [{call} for _ in range(2)]
    samples = {{re.search(r"sample\\d+", reply)[0] for reply in replies}}
    passes = "mend" in request["files"]["prompt.md"] or request["input"].endswith("0")
    return "right" if passes and len(samples) == 2 else "wrong"
"""


@pytest.fixture
def sampling_app(server, write_eval, monkeypatch):
    """The app asks the same twice, and needs two samples. Patches change only what comes after."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-key-for-openai")
    numbers = count()
    server.script = lambda request: Say(f"sample{next(numbers)}", delay_s=0.05)

    def write(call, lines, **climb):
        files = {
            "client.py": CLIENT,
            "app.py": APP.format(call=call),
            "proposer.py": PROPOSER.format(lines=lines),
        }
        climb = {"proposer": {"python": "proposer.py:propose"}, "drafts": 1} | climb
        app = {"python": "app.py:answer", "files": ["prompt.md"]}
        return write_eval(rows(3, 3, 3), files, app=app, climb=climb, repeats=1, prices=PRICES)

    return write


@pytest.mark.parametrize(
    "call",
    [
        "ask(request['input'])",
        pytest.param("ask(request['input'], stream=True)", marks=pytest.mark.slow),
        pytest.param("ask(request['input'], 'chat', stream=True)", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_patch_to_later_steps_replays_the_calls_and_its_trials_still_count_them(
    cli, server, sampling_app, call
):
    path = sampling_app(call, ["mend"])
    result = cli("climb", path, "--force", "--json").json

    assert result["rounds"][0]["decision"] == "kept" and result["sealed"]["gain"] > 0.6
    assert (result["replayed_calls"], result["calls"]) == (12, len(server.requests))
    assert result["cost_usd"] == pytest.approx(billed_usd(server))
    trials, calls = table(path, "trials"), table(path, "calls")
    replayed = trials[trials["round"] == 1]
    paid = trials[(trials.variant == result["baseline"]) & (trials.repeat == 0)]
    both = replayed.merge(paid, on="case_id")
    assert len(both) == 6 and (both.latency_s_x >= 0.1).all()
    for name in ("calls", "cost_usd", "input_tokens", "output_tokens"):
        assert both[f"{name}_x"].tolist() == both[f"{name}_y"].tolist() and both[f"{name}_x"].all()
    assert set(calls[calls.replayed].case_id) == set(both.case_id)
    asked = Counter(request.user for request in server.requests)
    assert (asked["sealed 1"], asked["heldout 1"]) == (4, 4), "two variants, and two repeats"

    assert cli("purge", path, both.case_id[0]).code == 0
    assert both.case_id[0] not in set(table(path, "replies").case_id)


@pytest.mark.slow
def test_replays_outlast_a_resume_and_buy_further_rounds(cli, server, sampling_app):
    path = sampling_app("ask(request['input'])", ["idle", "idle too", "still idle", "mend"])
    proposer = path.with_name("proposer.py")
    sound = proposer.read_text()
    proposer.write_text(sound.replace("    if brief", "    assert brief.round < 2\n    if brief"))
    # After the gates and the sealed reserve, this pays for two rounds on train at the full price.
    assert cli("climb", path, "--force", "--budget-calls", 64).code == 2
    before = len(server.requests)

    proposer.write_text(sound)
    result = cli("climb", path, "--resume", "--json").json

    assert [played["decision"] for played in result["rounds"]] == [*["reverted"] * 3, "kept"]
    assert all(request.user.startswith("sealed") for request in server.requests[before:])


@pytest.mark.slow
def test_an_error_and_a_reply_with_a_secret_are_never_replayed(cli, server, sampling_app):
    numbers, key = count(), "sk-dummy-key-for-openai"

    def script(request):
        if request.user == "train 1" and not next(numbers):
            return Fail(500)
        return f"sample{len(server.requests)} {key if request.user == 'train 2' else ''}"

    server.script = script
    path = sampling_app("ask(request['input'])", ["mend"])
    result = cli("climb", path, "--force", "--json").json

    assert result["rounds"][0]["train"]["after"] == 1 and result["replayed_calls"] == 10


@pytest.mark.slow
def test_a_users_own_app_reuses_a_noise_run_with_its_calls(cli, server, sampling_app):
    path = sampling_app("ask(request['input'])", [])
    noise = cli("noise", path, "--json").json

    result = cli("climb", path, "--force", "--json").json

    assert (result["reused"]["run"], result["reused"]["trials"]) == (noise["run"], 12)
    assert (result["calls"], result["replayed_calls"]) == (18, 0), "only the canary's"
    assert (table(path, "calls").run == result["run"]).sum() == 18 + 24


@pytest.fixture
def after_a_run(cli, server, write_eval):
    server.script = obey
    path = write_climb(write_eval, ["mend=all/1"], (10, 10, 10), {"drafts": 1}, repeats=2)
    return path, cli("run", path, "--json").json


@pytest.mark.slow
def test_a_stored_run_is_the_baseline_and_the_sealed_result_runs_afresh(cli, server, after_a_run):
    path, run = after_a_run
    before = len(server.requests)

    # The baseline's 40 trials would not fit as well.
    done = cli("climb", path, "--force", "--budget-calls", 115)

    assert f"reuses 40 trials of {run['run']}" in " ".join(done.out.split())
    plain = [it.user for it in server.requests[before:] if "mend" not in it.system]
    assert (len(plain), sum(user.startswith("sealed") for user in plain)) == (23, 20)
    results = table(path, "results")
    finals = dict(results[results.step == "final"][["run", "result"]].values)
    assert json.loads(finals.pop(run["run"]))["calls"] == before
    [result] = map(json.loads, finals.values())
    assert result["calls"] == len(server.requests) - before
    assert (result["noise"]["attempted"], result["rounds"][0]["decision"]) == (43, "kept")


@pytest.mark.slow
@pytest.mark.parametrize("change", ["age", "model", "price", "grader", "winner", "off"])
def test_a_stored_run_that_may_differ_is_not_reused(cli, server, after_a_run, monkeypatch, change):
    path, _ = after_a_run
    spec = json.loads(path.read_text())
    match change:
        case "age":
            monkeypatch.setattr("evalclimb.stages.climb.reuse.now", lambda: now() + timedelta(2))
        case "model":
            server.script = lambda request: Say(obey(request), model="claude-haiku-5-5-20270101")
        case "price":
            spec["prices"] = {"claude-haiku-5-5": {"input": 9, "output": 9}}
        case "grader":
            spec["graders"] = [{"type": "contains"}]
        case "winner":
            assert cli("climb", path, "--force", "--json").json["reused"]
            assert cli("apply", path, "--force").code == 0
        case "off":
            spec["climb"]["reuse_hours"] = 0
    path.write_text(json.dumps(spec))

    assert cli("climb", path, "--force", "--json").json["reused"] is None
