"""What a deployment's flow run says in the Prefect UI. The flows run in this process."""

import uuid

import httpx
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING

from evalclimb.api.runtime import open_context
from evalclimb.blocks import AnthropicKey
from evalclimb.deployments.catalog import deployments_of
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.stages.climb.preflight import Choices
from evalclimb.tasks import approval
from tests.scripted import Fail
from tests.service.deployed import start
from tests.service.parity import CLIMB, PROPOSER, app, rows, sloppy_until_patched, worse
from tests.service.saving import saved

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


@pytest.fixture
def deploy(write_eval):
    def deploy(**sections):
        name = f"eval {uuid.uuid4().hex[:8]}"
        path = write_eval(rows(100), {"propose.py": PROPOSER}, name=name, climb=CLIMB, **sections)
        for deployment in deployments_of(EvalFile.load(path)):
            deployment.apply()
            deployment.apply()  # the second time stores its pull step
        return open_context(path)

    return deploy


def test_the_noise_gate_gives_its_advice_and_each_resume_keeps_the_changes(
    deploy, server, monkeypatch
):
    context, server.script = deploy(), app(sloppy_until_patched)
    monkeypatch.setattr(approval, "WAIT_HOURS", 3 / 3600)

    stopped = start(context, "climb", smallest_gain=0.01, rounds=2, approve="patches")
    for text in (stopped.message, stopped.summary):
        assert "Too noisy to climb" in text and "`climb.min_gain: " in text

    unanswered = start(context, "climb", resume=True, smallest_gain=0.45)
    assert unanswered.name == "Inconclusive"
    assert "Nobody answered" in unanswered.message and "with `resume` on" in unanswered.message

    finished = start(context, "climb", resume=True, approve="never")
    assert (finished.name, finished.message[:16]) == ("Completed", "Ship this change")
    [run] = context.history.runs("climb")
    assert Choices.of(context.store, run).overrides == {"min_gain": 0.45, "max_rounds": 2}


@pytest.mark.parametrize("from_block", [False, True])
def test_a_refused_key_is_named(deploy, server, from_block):
    block = saved(AnthropicKey(api_key="a-key-that-is-wrong"))
    context = deploy(credentials=block) if from_block else deploy()
    server.script = lambda request: Fail(401)

    ended = start(context, "run")

    assert ended.name == "KeyRefused"
    assert (block["block"] if from_block else "ANTHROPIC_API_KEY") in ended.message
    assert "{" not in ended.message and "--" not in ended.message


def test_a_regression_names_its_cases_and_its_report_needs_the_uis_password(
    deploy, server, prefect
):
    context, server.script = deploy(), app()
    assert start(context, "nightly").message.startswith("Steady")
    server.script = app(worse)

    fell = start(context, "nightly")

    night = context.history.runs("nightly")[-1].id
    assert fell.name == "CheckFailed"
    assert "Since the baseline, the score fell" in fell.message and "Worse (" in fell.summary
    for text in (fell.message, fell.summary):
        assert f"evalclimb pin {context.eval_file.path} {night}" in text

    link = f"/reports/{context.spec.name.replace(' ', '%20')}/{night}"
    assert f"({link})" in fell.summary
    url, user = prefect.removesuffix("/api") + link, PREFECT_API_AUTH_STRING.value().split(":")
    with httpx.Client(auth=tuple(user), timeout=120) as browser:
        report = browser.get(url).text
        assert "<h1>Regression</h1>" in report and "odd?" in report
        assert browser.get(f"{url}-sealed").status_code == 404
        assert browser.get(url.replace("eval%20", "other")).status_code == 404
        for stranger in (None, (user[0], "wrong")):
            refused = browser.get(url, auth=stranger)
            assert (refused.status_code, "www-authenticate" in refused.headers) == (401, True)
