"""Paid work is kept, and one command spends one cap."""

import asyncio
import json
import shutil
import subprocess
import sys

import pytest

from tests.climb.shop import obey, write_climb
from tests.evals import number_in, odd_rows, right, table
from tests.scripted import Fail, Say
from tests.service.test_background_server import User
from tests.service.test_gate import commit_all

pytestmark = pytest.mark.usefixtures("prefect")


@pytest.mark.slow
def test_calls_stop_once_the_store_takes_no_writes(cli, server, write_eval):
    path = write_eval(odd_rows(1000, part="train"), concurrency=4)
    trials = path.parent / ".evalclimb/trials"

    def app(request):
        if len(server.requests) == 100:
            shutil.rmtree(trials, ignore_errors=True)
            trials.touch()
        return Say(right(request), delay_s=0.05 * (len(server.requests) >= 100))

    server.script = app
    done = cli("run", path)

    assert done.code == 4 and "Cannot use the store" in done.err
    assert len(server.requests) < 100 + 2 * 4 / 0.05, "two seconds of calls"


def test_calls_in_flight_finish_and_are_stored_when_a_long_wait_is_asked_for(
    cli, server, write_eval
):
    async def app(request):
        while len(server.requests) < 64:
            await asyncio.sleep(0.01)
        if number_in(request.user) == number_in(server.requests[0].user):
            return Fail(429, {"retry-after": "120"})
        return Say(right(request), delay_s=0.5)

    server.script = app
    path = write_eval(odd_rows(100, part="train"), concurrency=64)
    done = cli("run", path, "--json")

    assert (done.code, len(server.requests)) == (4, 64)
    assert (table(path, "trials").outcome == "answered").sum() == len(table(path, "grades")) == 63
    assert done.json["cost_usd"] > 0


@pytest.mark.slow
def test_a_run_that_is_alive_cannot_be_resumed(prefect, cli, server, write_eval, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect)
    path, second = write_eval(odd_rows(10, part="train")), []
    command = [sys.executable, "-m", "evalclimb", "run", str(path), "--resume"]

    async def app(request):
        if request is server.requests[0]:
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
            second.append(done)
        return right(request)

    server.script = app
    first = cli("run", path, "--json").json

    assert second[0].returncode == 2 and f"{first['run']} is running" in second[0].stderr
    assert len(server.requests) == 10


@pytest.mark.slow
def test_a_climb_whose_prefect_server_dies_finishes_and_pays_once(
    server, write_eval, tmp_path_factory
):
    user = User(tmp_path_factory.mktemp("prefect").resolve())
    path = write_climb(write_eval, ["mend=all/1 mend=all/3", "mend=all/5"], climb={"drafts": 1})

    def app(request):
        if "mend" in request.system and not any("mend" in r.system for r in server.requests[:-1]):
            user.servers()[0].kill()
        return obey(request)

    server.script = app
    with user.start("climb", path, CI="true", PREFECT_API_AUTH_STRING="") as climbing:
        out, err = climbing.communicate(timeout=160)

    assert (climbing.returncode, "Traceback" in err) == (0, False), err
    assert "Prefect's record of this run is not" in err and "EventsWorker" not in err
    assert [played["decision"] for played in json.loads(out)["rounds"]] == ["kept", "kept"]
    assert len(server.requests) == len(table(path, "trials")) == len(table(path, "grades"))
    assert not table(path, "trials").duplicated(["variant", "case_id", "repeat"]).any()


def test_a_run_and_its_git_ref_share_one_cap_and_both_resume(cli, server, write_eval, tmp_path):
    server.script = right
    path = write_eval(odd_rows(20, part="train"), budget_calls=30)
    commit_all(tmp_path)

    stopped = cli("run", path, "--against", "HEAD", "--json")
    assert (stopped.json["stop"], len(server.requests)) == ("budget", 30)

    resumed = cli("run", path, "--against", "HEAD", "--resume", "--budget-calls", 40, "--json")
    assert (resumed.json["comparison"]["cases"], len(server.requests)) == (20, 40)
