import json
import math
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter, namedtuple
from contextlib import closing

import pytest

from evalclimb.api.runtime import open_context, run_flow
from evalclimb.cli.main import main
from tests.climb.shop import obey, write_climb
from tests.evals import odd_rows, right, table
from tests.scripted import Fail, Say

pytestmark = pytest.mark.slow
LINES = ["mend=all/1", "mend=train/3", "harm=all/0", "mend=all/5"]
KILLS = 10
ANSWER_S = 0.25  # so that a step lasts well beyond what a kill may lose
MAY_LOSE_S = 2
Call = namedtuple("Call", "key arrived asked")


def resume_climb(path, key):
    os.environ["ANTHROPIC_API_KEY"] = key
    main(["climb", str(path), "--resume"])


def decisions(path):
    rounds = table(path, "rounds").sort_values("number")
    return rounds[["number", "decision", "variant", "train", "heldout"]].to_dict("records")


def needless(calls, needed, killed_at):
    """The calls made although their answer had come in good time before a kill."""
    owed, found = needed.copy(), []
    for call in calls:
        if not owed[call.asked]:
            found.append(call)
        elif call.arrived + ANSWER_S < killed_at.get(call.key, math.inf) - MAY_LOSE_S:
            owed[call.asked] -= 1
    return found


def test_a_climb_killed_at_ten_moments_decides_alike_and_repeats_only_the_last_calls(
    prefect, cli, server, write_eval, monkeypatch
):
    path = write_climb(write_eval, LINES, sizes=(40, 20, 20), concurrency=2)
    server.script = obey
    clean = cli("climb", path, "--json").json
    needed = Counter((request.system, request.user) for request in server.requests)
    expected = decisions(path)
    assert {"kept", "reverted"} <= {row["decision"] for row in expected}
    shutil.rmtree(path.parent / ".evalclimb")

    moments = sorted(random.Random(0).sample(range(1, needed.total()), KILLS))
    calls, climbers, killed_at = [], {}, {}

    def script(request):
        # A request in flight can arrive after its climber has died, so the key says whose it is.
        key = request.headers["authorization"].removeprefix("Bearer ")
        calls.append(Call(key, time.monotonic(), (request.system, request.user)))
        # A repeated call is no progress, so the kills spread over the whole climb.
        progress = (Counter(call.asked for call in calls) & needed).total()
        if key in climbers and key not in killed_at and progress >= moments[len(killed_at)]:
            os.kill(climbers[key].pid, signal.SIGKILL)
            killed_at[key] = time.monotonic()
        return Say(obey(request), delay_s=ANSWER_S)

    server.script = script
    monkeypatch.setenv("PREFECT_API_URL", prefect)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["evalclimb.flows.climb"])
    for key in (f"climber-{number}" for number in range(KILLS)):
        climber = climbers[key] = processes.Process(target=resume_climb, args=(path, key))
        climber.start()
        climber.join()
        assert climber.exitcode == -signal.SIGKILL
    resumed = cli("climb", path, "--json", "--resume").json

    assert decisions(path) == expected
    assert resumed["sealed"]["interval"] == clean["sealed"]["interval"]
    assert len(table(path, "runs")) == 1
    assert not needless(calls, needed, killed_at)


def test_ctrl_c_on_a_background_server_keeps_every_finished_call(server, write_eval, tmp_path):
    path = write_eval(odd_rows(150, part="train"), concurrency=2)
    command = [sys.executable, "-m", "evalclimb", "run", path, "--json"]
    variables = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}

    def script(request):
        if len(server.requests) == 30:
            os.killpg(first.pid, signal.SIGINT)  # as a terminal does
        return Say(right(request), delay_s=0.02)

    server.script = script
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    first = subprocess.Popen(command, env=variables, start_new_session=True, **pipes)
    out, err = first.communicate(timeout=300)
    assert (first.returncode, json.loads(out)["exit_code"]) == (130, 130)
    assert "Traceback" not in err

    second = subprocess.run([*command, "--resume"], env=variables, timeout=300, **pipes)
    assert json.loads(second.stdout)["scored"] == 150
    assert len(server.requests) <= 150 + 2
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as records:
        tasks = records.execute("select name, state_type from task_run").fetchall()
    assert ("trials (2 of 2)", "COMPLETED") in tasks
    assert not [name for name, state in tasks if state in ("PENDING", "RUNNING")]


def test_prefects_retry_of_the_flow_continues_the_run(prefect, server, write_eval):
    from evalclimb.flows.run import run

    server.script = lambda request: Fail(401) if len(server.requests) == 11 else right(request)
    path = write_eval(odd_rows(20, part="train"), concurrency=1)

    result = run_flow(run.with_options(retries=1), open_context(path))

    assert (result.scored, len(server.requests), len(table(path, "runs"))) == (20, 21, 1)
