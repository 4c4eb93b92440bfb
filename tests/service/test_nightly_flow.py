import json

import pytest
from prefect import get_client

from evalclimb.api.commands import nightly
from evalclimb.api.runtime import open_context
from evalclimb.blocks import FileSource
from evalclimb.stages.monitor.history import stored_night
from evalclimb.tasks.runs import start_run
from tests.evals import parity, right
from tests.scripted import Fail
from tests.service.parity import app, rows, worse
from tests.service.processes import free_ports, wait_until
from tests.service.saving import notifier, saved

pytestmark = pytest.mark.usefixtures("prefect")


def events_of(name):
    wanted = {"resource": {"id": [f"evalclimb.eval.{name}"]}, "order": "ASC"}
    with get_client(sync_client=True) as client:
        found = client.request("POST", "/events/filter", json={"filter": wanted}).json()
    return [event["event"] for event in found["events"]]


@pytest.mark.slow
def test_nights_tell_a_regression_from_an_outage_and_notify_of_both(
    write_eval, server, cli, webhook
):
    [closed] = free_ports()
    notify = [notifier(f"http://127.0.0.1:{closed}/secret-path"), notifier(webhook.url)]
    eval_file = write_eval(
        rows(200), name="watched", nightly={"notify": notify}, faults={"backoff_s": 0, "retries": 1}
    )

    server.script = app()
    first = cli("nightly", eval_file, "--json")
    assert (first.code, first.json["pinned"], webhook.posted) == (0, True, [])

    server.script = app(lambda number, _: number % 10 == 0)
    dropped = cli("nightly", eval_file, "--json")
    assert (dropped.code, dropped.json["verdict"], dropped.json["reran"]) == (1, "regression", True)
    assert dropped.json["baseline"]["change"] == pytest.approx(-0.1, abs=0.02)
    assert dropped.json["baseline"]["before"] == first.json["run"]
    assert "Nobody was notified" in dropped.err and "secret-path" not in dropped.err

    server.script = lambda request: Fail(529)
    assert cli("nightly", eval_file).code == 3

    subjects = [posted["subject"] for posted in webhook.posted]
    assert subjects == ["watched: regression", "watched: inconclusive"]
    assert "Since the baseline, the score fell" in webhook.posted[0]["body"]
    expected = [f"evalclimb.night.{name}" for name in ("steady", "regression", "inconclusive")]
    wait_until(lambda: events_of("watched") == expected, "the events", seconds=60)


@pytest.mark.slow
def test_pinning_accepts_a_lower_score(write_eval, server, cli):
    eval_file = write_eval(rows(60))
    server.script = app()
    cli("nightly", eval_file)
    good = cli("nightly", eval_file, "--json").json
    server.script = app(worse)
    assert cli("nightly", eval_file, "--json").json["last_good"]["before"] == good["run"]
    cli("pin", eval_file)
    accepted = cli("nightly", eval_file, "--json").json
    assert (accepted["verdict"], accepted["reran"], accepted["last_good"]) == (
        "steady",
        False,
        None,
    )


def test_a_broken_source_is_announced_too(write_eval, cli, webhook):
    source = saved(FileSource(path="/no/such/folder"))
    eval_file = write_eval(cases=[source], nightly={"notify": [notifier(webhook.url)]})
    failed = cli("nightly", eval_file)
    assert failed.code == 2 and "/no/such/folder" in failed.err
    assert f"{source['block']!r} could not be read" in webhook.posted[0]["body"]


def test_a_judge_that_moves_is_drift_not_a_regression(write_eval, server, cli):
    rubric = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": ["The reply is right."]}
    eval_file = write_eval(rows(24), graders=[rubric])

    def script(judge_is_sound):
        def answer(request):
            if request.model != rubric["model"]:
                return right(request)
            is_right = f"<answer>{right(request)}</answer>" in request.user
            return {
                "c1": {"evidence": "", "verdict": "yes" if is_right == judge_is_sound else "no"}
            }

        return answer

    server.script = script(judge_is_sound=True)
    first = cli("nightly", eval_file, "--json").json
    assert (first["pinned"], first["notes"]) == (True, [])
    server.script = script(judge_is_sound=False)
    moved = cli("nightly", eval_file, "--json")
    assert (moved.code, list(moved.json["findings"]), moved.json["score"]) == (
        1,
        ["judge_drift"],
        0,
    )


@pytest.mark.slow
def test_a_logged_night_grades_only_new_answers_and_calls_no_app(write_eval, server, cli, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    eval_file = write_eval(
        app={"logged": True},
        cases=[saved(FileSource(path=str(logs)))],
        graders=[{"type": "regex", "pattern": "Sure"}],
        nightly={"sample": 20},
    )

    def night(first, answer):
        chats = [
            [{"role": "user", "content": row["text"]}, {"role": "assistant", "content": answer}]
            for row in rows(60, first)
        ]
        lines = "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
        (logs / f"{first}.jsonl").write_text(lines)
        return cli("nightly", eval_file, "--json").json

    assert night(0, "Sure.")["pinned"]
    assert "No production answer" in night(0, "Sure.")["findings"]["inconclusive"]
    dropped = night(100, "No idea.")
    assert (dropped["verdict"], dropped["score"], dropped["attempted"]) == ("regression", 0, 40)
    assert (dropped["baseline"]["paired"], dropped["baseline"]["before_score"]) == (False, 1)
    asked_before = night(0, "No idea, as it turns out.")
    assert (asked_before["verdict"], asked_before["attempted"]) == ("regression", 40)
    assert server.requests == []


def test_a_night_that_raises_or_is_killed_is_announced_once(write_eval, cli, webhook, monkeypatch):
    eval_file = write_eval(rows(12), nightly={"notify": [notifier(webhook.url)]})
    context = open_context(eval_file)
    cli("build", eval_file)
    killed = start_run(context, "nightly")
    monkeypatch.setattr("evalclimb.flows.nightly.load_watch", lambda run: {}["a case's text"])

    with pytest.raises(KeyError):
        nightly(eval_file, resume=False, batch=False)

    stopped, raised = (posted["body"] for posted in webhook.posted)
    assert f"{killed.id} was stopped" in stopped
    assert "failed with KeyError" in raised and "a case's text" not in raised
    assert all(stored_night(context.store, run.id) for run in context.history.runs("nightly"))


@pytest.mark.slow
def test_a_resume_never_passes_an_older_night_off_as_the_latest(write_eval, server, cli):
    server.script = app()
    cli("nightly", write_eval(rows(60)))
    assert cli("nightly", write_eval(rows(60), budget_calls=43)).code == 3
    eval_file, server.script = write_eval(rows(60)), app(worse)
    assert cli("nightly", eval_file).code == 1
    server.requests.clear()

    assert (cli("nightly", eval_file, "--resume").code, server.requests) == (2, [])


@pytest.mark.slow
def test_a_notification_keeps_text_as_text_and_names_no_path_or_case_id(
    write_eval, server, cli, webhook
):
    loud = "<!channel> @everyone [here](x)"
    vital = {"input": "Is 903 odd?", "expected": parity(903), "must_pass": True, "split": "train"}
    table = {"path": "cases.csv", "input": "text", "expected": "answer"}
    sections = {"name": loud, "nightly": {"notify": [notifier(webhook.url)]}}
    files = {"vital.jsonl": json.dumps(vital)}
    path = write_eval(rows(12), files, cases=[table, {"path": "vital.jsonl"}], **sections)
    for server.script in (app(), app(lambda number, _: number == 903)):
        night = cli("nightly", path, "--json").json
    cli("nightly", write_eval(rows(12), cases=[{"block": "no-such-source"}], **sections))

    fell, broke = (f"{posted['subject']} {posted['body']}" for posted in webhook.posted)
    assert "Must-pass cases that failed: 1." in fell and "no-such-source" in broke
    for unwanted in ("<!", "@", "](", str(path.parent), "--", *night["decided_by"]["cases"]):
        assert unwanted not in fell + broke
