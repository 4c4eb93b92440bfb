"""Runs and nights through Message Batches."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.evals import number_in, odd_rows, right, table
from tests.graders.doubles import vote
from tests.models.test_commands import JUDGE
from tests.scripted import DROP, EXPIRE, HANG, Fail, Say

pytestmark = pytest.mark.usefixtures("prefect")
ROWS = odd_rows(12, part="train")


def mostly_right(request):
    return right(request) if number_in(request.user) % 3 else "unsure"


def sizes(server):
    return [len(batch.items) for batch in server.batches.values()]


def test_expired_and_errored_calls_go_again_and_no_latency_is_reported(cli, server, write_eval):
    faults = {1: EXPIRE, 2: Fail(529), 4: Say("{", "schema_enforcement_failed")}

    def script(request):
        number = number_in(request.user)
        return Fail(400) if number == 5 else faults.pop(number, None) or right(request)

    server.script = script
    path = write_eval(ROWS, batch=True)

    result = cli("run", path, "--json").json

    assert (sizes(server), result["scored"], result["calls"]) == ([12, 3], 12, 15)
    assert result["app_failures"] == {"bad_request": 1}
    assert result["median_latency_s"] is None
    assert table(path, "trials").latency_s.isna().all()


def test_a_judges_votes_are_batched_apart_and_a_lost_id_is_found(cli, server, write_eval):
    votes = Counter()

    def script(request):
        votes[request.user] += bool(request.schema)
        return vote(votes[request.user] != 2) if request.schema else right(request)

    server.script, server.after_submission = script, lambda batch: DROP
    result = cli("run", write_eval(ROWS[:2], graders=[JUDGE]), "--batch", "--json").json

    assert (sizes(server), result["score"]) == ([2, 2, 2, 2], 1)


def test_the_cap_holds_at_each_batchs_worst_case(cli, server, write_eval):
    server.script = lambda request: Say("no", usage={"input_tokens": 10, "output_tokens": 1000})
    app = {"model": "claude-sonnet-5-6", "max_tokens": 1000}

    done = cli("run", write_eval(ROWS, app=app, budget_usd=0.03), "--batch", "--json")

    assert (done.code, done.json["stop"]) == (3, "budget")
    assert 0.02 < sum(sizes(server)) * 0.00501 <= 0.03


def test_the_same_command_goes_on_from_a_batch_that_was_already_collected(cli, server, write_eval):
    server.script = lambda request: vote(True) if request.schema else right(request)
    path = write_eval(ROWS[:2], graders=[JUDGE | {"votes": 1}])
    server.after_submission = lambda batch: Fail(404) if len(server.batches) == 2 else None

    stopped = cli("run", path, "--batch", "--json").json
    again = cli("run", path, "--batch", "--json").json

    assert "has no Message Batches" in stopped["error"]
    assert (again["score"], len(table(path, "runs")), len(table(path, "trials"))) == (1, 1, 2)
    assert sum(not request.schema for request in server.requests) == 2


def test_a_new_batch_that_is_not_found_yet_is_polled_again(cli, server, write_eval):
    server.script, server.after_submission = right, lambda batch: setattr(batch, "unseen_for", 2)
    assert cli("run", write_eval(ROWS[:2]), "--batch", "--json").json["score"] == 1
    assert sizes(server) == [2]


@pytest.mark.parametrize("is_archived", [True, False])
def test_the_calls_of_a_batch_that_has_gone_are_made_again(
    cli, server, write_eval, monkeypatch, is_archived
):
    monkeypatch.setattr("evalclimb.engine.models.batches.NEW_FOR_S", 0)
    server.script, path = right, write_eval(ROWS[:2])
    server.after_submission = lambda batch: setattr(batch, "unseen_for", 99)
    assert (cli("run", path, "--batch").code, sizes(server)) == (4, [2])

    [dead], server.after_submission = server.batches.values(), lambda batch: None
    if is_archived:
        dead.unseen_for, dead.is_archived = 0, True

    assert (cli("run", path, "--batch", "--json").json["score"], sizes(server)) == (1, [2, 2])
    assert table(path, "spend").held_calls.sum() == 2, "the first may have been billed"


def test_a_resume_refuses_flags_that_would_have_made_it_cheaper(cli, server, write_eval):
    server.script, path = lambda request: Fail(401), write_eval(ROWS[:2])
    cli("run", path)
    server.requests.clear()
    for flags, said in (["--batch"], "in batches"), (["--case", "a"], "runs all the cases"):
        done = cli("run", path, "--resume", *flags)
        assert (done.code, said in done.err, server.requests) == (2, True, [])


def test_a_night_is_batched_too_and_an_eval_with_nothing_to_batch_is_refused(
    cli, server, write_eval
):
    server.script = right
    assert cli("nightly", write_eval(), "--batch").code == 0
    assert {request.path for request in server.requests} == {"/v1/messages/batches"}

    done = cli("run", write_eval(app={"model": "house", "provider": "openai"}), "--batch")
    assert done.code == 2
    assert "neither the app nor a judge" in done.err


@pytest.mark.slow
def test_a_batch_run_killed_twice_gives_the_direct_score_at_half_the_cost_with_one_submission(
    prefect, cli, server, write_eval
):
    server.script, path = mostly_right, write_eval(ROWS, repeats=2, budget_usd=1)
    direct = cli("run", path, "--json").json
    server.batch_has_ended, server.after_submission = lambda batch: False, lambda batch: HANG

    def stop(when, how, *flags):
        command = [sys.executable, "-m", "evalclimb", "run", str(path), *flags]
        variables = os.environ | {"PREFECT_API_URL": prefect}
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
            while not when():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
            process.send_signal(how)
            return process.stderr.read()

    stop(lambda: server.batches, signal.SIGKILL, "--batch")  # before the batch's id has come
    [batch] = server.batches.values()
    stop(lambda: batch.polls, signal.SIGKILL, "--batch")
    polls = batch.polls
    said = stop(lambda: batch.polls > polls + 1, signal.SIGINT, "--resume")
    server.batch_has_ended = lambda batch: True
    batched = cli("run", path, "--resume", "--json").json

    assert f"The batch {batch.id} (24 calls) is still with the API" in said
    assert (batched["score"], batched["calls"], sizes(server)) == (direct["score"], 24, [24])
    assert batched["cost_usd"] == pytest.approx(direct["cost_usd"] / 2, rel=0.02)
    assert table(path, "spend").held_usd.sum() == pytest.approx(0)
