"""What a deployment's flow run says in the Prefect UI. The flows run in this process."""

import uuid
from functools import partial

import httpx
import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_AUTH_STRING

from evalclimb.api.runtime import open_context
from evalclimb.blocks import AnthropicKey
from evalclimb.presentation.advice import Reader, advice
from evalclimb.stages.climb.preflight import Choices
from evalclimb.tasks import approval
from tests.confirm.desk import filled, read_sheet, sort, write_desk, write_sheet
from tests.scripted import Fail
from tests.service.deployed import serve, shown, start
from tests.service.parity import CLIMB, PROPOSER, app, rows, sloppy_until_patched, worse
from tests.service.processes import wait_until
from tests.service.saving import saved

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


@pytest.fixture
def deploy(write_eval):
    def deploy(**sections):
        name = f"eval {uuid.uuid4().hex[:8]}"
        path = write_eval(rows(100), {"propose.py": PROPOSER}, name=name, climb=CLIMB, **sections)
        serve(path)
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
    assert (unanswered.name, unanswered.tags) == ("Failed", {"Inconclusive"})
    for text in (unanswered.message, unanswered.summary):
        assert "Nobody answered" in text and "with `resume` on" in text and "Waiting" not in text

    finished = start(context, "climb", resume=True, approve="never")
    assert (finished.name, finished.message[:16]) == ("Completed", "Ship this change")
    [run] = context.history.runs("climb")
    assert Choices.of(context.store, run).overrides == {"min_gain": 0.45, "max_rounds": 2}


@pytest.mark.parametrize("from_block", [False, True])
def test_a_refused_key_is_named(deploy, server, from_block):
    block = saved(AnthropicKey(api_key="a-key-that-is-wrong"))
    context = deploy(credentials=block) if from_block else deploy()
    server.script = lambda request: Fail(401)

    ended = start(context, "climb")

    assert (ended.name, ended.tags) == ("Failed", {"KeyRefused"})
    assert ended.summary.startswith("# Stopped with no result") and "trusted" not in ended.summary
    for text in (ended.message, ended.summary):
        assert (block["block"] if from_block else "ANTHROPIC_API_KEY") in text
        assert "start the `climb` deployment with `resume` on" in text
    assert "{" not in ended.message and "--" not in ended.message
    wanted = {
        "event": {"name": ["evalclimb.flow-run.KeyRefused"]},
        "resource": {"id": [f"prefect.flow-run.{ended.id}"]},
    }
    with get_client(sync_client=True) as client:
        search = partial(client.request, "POST", "/events/filter", json={"filter": wanted})
        wait_until(lambda: search().json()["events"], "the event for automations")

    server.script = app(sloppy_until_patched)
    assert start(context, "climb", resume=True).message.startswith("Ship this change")
    assert len(context.history.runs("climb")) == 1


def test_a_confirmation_at_a_terminal_changes_the_verdict_in_prefect(write_eval, server, cli):
    path, server.script = write_desk(write_eval, name=f"desk {uuid.uuid4().hex[:8]}"), sort
    serve(path)
    context, sheet = open_context(path), path.with_name("pairs.csv")
    assert start(context, "confirm").tags == {"BadInput"}
    climbed = start(context, "climb")
    assert (
        climbed.message.startswith("Don't ship yet") and "`confirm` deployment" in climbed.message
    )

    assert cli("confirm", path, "--export", sheet).code == 0
    assert "0 of 40 pairs labelled" in shown(climbed.id).summary
    write_sheet(sheet, [*map(filled, read_sheet(sheet))])
    assert cli("confirm", path, "--import", sheet, "--reviewer", "First").code == 0

    by_command = shown(context.history.runs("confirm")[0].flow_run)
    for text in (shown(climbed.id).message, shown(climbed.id).summary, by_command.summary):
        assert text.lstrip("# ").startswith("Ship this change") and "evalclimb apply" in text

    further = start(context, "confirm", more=True)
    assert further.name == "Completed" and "Open the labelling page" in further.summary
    assert shown(climbed.id).message.startswith("Don't ship yet")


def test_the_form_names_the_criteria_and_a_judge_climb_says_what_it_lacks(deploy):
    criterion = {"name": "right", "text": "The reply is right."}
    judge = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": [criterion]}
    context = deploy(graders=[judge])
    with get_client(sync_client=True) as client:
        form = client.read_deployment_by_name(f"climb/{context.spec.name}").parameter_openapi_schema

    assert "This eval has 'right'." in form["properties"]["judge"]["description"]
    assert "rubric: right" in start(context, "climb", judge="rihgt").summary
    assert "label" in start(context, "climb", judge="right").message
    resumed = advice("resume", Reader("form", "climb", judge="right"))
    assert "with `resume` on and `judge` set to `right`" in resumed


def test_side_by_side_takes_prompts_larger_than_prefects_parameters(write_eval, server, cli):
    prompts = {f"{name}.md": f"{name} \N{SNOWMAN}\n" * 32_000 for name in "abc"}
    path, server.script = write_eval(rows(12), prompts), app()
    flags = [word for name in prompts for word in ("--prompt", path.with_name(name))]

    done = cli("side-by-side", path, *flags, "--json")

    assert (done.code, [row["score"] for row in done.json["variants"]]) == (0, [1, 1, 1])
    summary = shown(open_context(path).history.runs("side-by-side")[0].flow_run).summary
    assert "| Variant 3 | 100.0% |" in summary and "Open the report" in summary


def test_a_regression_gives_its_figures_and_its_report_needs_the_uis_password(
    deploy, server, prefect
):
    context, server.script = deploy(), app()
    assert start(context, "nightly").message.startswith("Steady")
    server.script = app(worse)

    fell = start(context, "nightly")

    night = context.history.runs("nightly")[-1].id
    assert (fell.name, fell.tags) == ("Failed", {"CheckFailed"})
    assert "Since the baseline, the score fell" in fell.message
    assert fell.summary.startswith("# Regression") and "| the baseline | 100.0% to " in fell.summary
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
