"""One `evalclimb serve` for all of these, used as a team would use it."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest

from tests.scripted import HANG, ScriptedServer
from tests.service.parity import CLIMB, PROPOSER, app, rows, sloppy_until_patched
from tests.service.processes import EVALCLIMB, free_ports, running, wait_until

pytestmark = pytest.mark.slow

PREFECT = [sys.executable, "-m", "prefect"]
ENDS = ["COMPLETED", "FAILED", "CRASHED"]


def write_eval(folder, name, cases, **sections):
    folder.mkdir()
    pd.DataFrame(rows(cases)).to_csv(folder / "cases.csv", index=False)
    (folder / "prompt.md").write_text(f"Answer briefly for {name}.\n")
    (folder / "propose.py").write_text(PROPOSER)
    spec = {
        "name": name,
        "app": {"model": "claude-haiku-5-5", "system": "prompt.md"},
        "cases": [{"path": "cases.csv", "input": "text", "expected": "answer"}],
        "graders": [{"type": "exact"}],
    }
    (folder / "eval.yaml").write_text(json.dumps(spec | sections))
    return folder


class Team(SimpleNamespace):
    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")["id"]

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def wait_for(self, run, *types):
        def reached():
            state = self.get(f"/flow_runs/{run}")["state"]
            return state["type"] in (*types, *ENDS) and state

        state = wait_until(reached, f"{types} in flow run {run}")
        assert state["type"] in types, state["message"]
        return state

    def command(self, *arguments):
        done = subprocess.run(
            arguments, env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("team"), free_ports()
    log, ui = folder / "serve.log", f"http://127.0.0.1:{port}"
    evals = [
        write_eval(folder / "climbed", "parity.v2", 100, climb=CLIMB),
        write_eval(folder / "cancelled", "cancelled", 100, climb=CLIMB),
        write_eval(folder / "watched", "watched", 12, nightly={"cron": "* * * * *"}),
    ]
    with ScriptedServer() as claude, httpx.Client(base_url=f"{ui}/api", timeout=60) as api:
        claude.script = app(sloppy_until_patched)
        env = os.environ | {"PREFECT_HOME": f"{folder}/home", "ANTHROPIC_BASE_URL": claude.url}
        command = [*EVALCLIMB, "serve", *evals, "--port", port]
        with running(command, log, env=env, cwd=folder) as serve:
            wait_until(lambda: serve.poll() or f"Prefect UI: {ui}" in log.read_text(), "serve")
            assert serve.poll() is None, log.read_text()
            yield Team(folder=folder, ui=ui, api=api, env=env, claude=claude, serve=serve)


def test_a_climb_is_started_approved_and_read_in_the_ui(team, page, tmp_path):
    page.set_default_timeout(120_000)
    page.route(lambda url: not url.startswith(team.ui), lambda route: route.abort())

    page.goto(f"{team.ui}/v2/deployments/deployment/{team.deployment('climb/parity.v2')}/run")
    page.get_by_role("spinbutton", name="smallest_gain").fill("0.45")
    page.get_by_role("button", name="Select approve").click()
    page.get_by_role("option", name="patches").click()
    page.screenshot(path=tmp_path / "form.png")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    run = created.value.json()["id"]

    team.wait_for(run, "PAUSED")
    page.goto(f"{team.ui}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Resume").click()
    page.get_by_role("dialog").get_by_text("+Think twice.").wait_for()
    page.screenshot(path=tmp_path / "pause.png")
    with page.expect_response("**/resume"):
        page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    page.goto("about:blank")  # the run's live graph takes a whole core
    team.wait_for(run, "COMPLETED")

    artifacts = {artifact["key"]: artifact["id"] for artifact in team.post("/artifacts/filter")}
    for key, text in {
        "noise": "Noise floor",
        "round-1": "+Think twice.",
        "progress": "Round 1 of at most 1",
        "sealed-result": "100.0%",
        "tables": "climbed/.evalclimb/trials",
    }.items():
        page.goto(f"{team.ui}/v2/artifacts/artifact/{artifacts[f'parity-v2-{key}']}")
        page.get_by_text(text).first.wait_for()
        page.screenshot(path=tmp_path / f"{key}.png")
    assert "round 1: held-out" in [task["name"] for task in team.post("/task_runs/filter")]
    [options] = pd.read_parquet(team.folder / "climbed/.evalclimb/runs").options
    assert json.loads(options)["overrides"]["min_gain"] == 0.45


def test_the_schedule_fires_a_night(team):
    nightly = team.deployment("nightly/watched")
    wanted = {"deployment_id": {"any_": [nightly]}, "state": {"type": {"any_": ENDS}}}
    night, *_ = wait_until(
        lambda: team.post("/flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC"), "a night"
    )
    team.api.post(f"/deployments/{nightly}/pause_deployment").raise_for_status()
    assert (night["auto_scheduled"], night["name"]) == (True, "nightly watched")
    assert night["state_name"] == "Completed"
    assert len(pd.read_parquet(team.folder / "watched/.evalclimb/pins")) == 1


def test_edited_parameters_cannot_name_code_or_paths(team):
    path = f"/deployments/{team.deployment('climb/parity.v2')}/create_flow_run"
    refused = team.api.post(path, json={"parameters": {"objective": "mine.py:main"}})
    assert (refused.status_code, "objective" in refused.text) == (409, True)
    parameters = {"eval_file": str(team.folder / "cancelled")}
    run = team.post(path, parameters=parameters, enforce_parameter_schema=False)["id"]
    team.wait_for(run, "FAILED", "CRASHED")
    assert not team.post("/task_runs/filter", flow_runs={"id": {"any_": [run]}})


def test_a_cancelled_climb_keeps_what_was_paid_for(team):
    answer, answered = team.claude.script, []

    def hang_after_thirty(request):
        if "cancelled" not in request.system:  # a night that was scheduled before its pause
            return answer(request)
        answered.append(request)
        return HANG if len(answered) > 30 else answer(request)

    team.claude.script = hang_after_thirty
    run = team.start("climb/cancelled")
    wait_until(lambda: len(answered) > 40, "the climb's trials")
    team.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    team.wait_for(run, "CANCELLED")
    team.claude.script = answer
    trials = pd.read_parquet(team.folder / "cancelled/.evalclimb/trials")
    assert list(trials.outcome).count("answered") == 30

    resumed = team.command(*EVALCLIMB, "climb", "cancelled", "--resume", "--json")
    assert json.loads(resumed.stdout)["run"] == trials.run[0]
    assert "temporary" not in resumed.stderr


def test_a_spend_that_is_not_approved_calls_no_model(team):
    def calls():
        return sum("cancelled" in request.system for request in team.claude.requests)

    before = calls()
    run = team.start("climb/cancelled", approve="spend")
    team.wait_for(run, "PAUSED")
    wait_until(lambda: team.post(f"/flow_runs/{run}/input/filter", prefix=""), "the approval form")
    team.post(f"/flow_runs/{run}/resume", run_input={"approve": False})

    ended = team.wait_for(run, "FAILED")
    assert (ended["name"], ended["message"]) == ("Inconclusive", "The spend was not approved.")
    assert calls() == before


def test_a_process_pool_runs_the_same_deployments(team):
    write_eval(team.folder / "pooled", "pooled", 12)
    env = team.env | {"PREFECT_API_URL": f"{team.ui}/api"}
    team.post("/work_pools/", name="evals", type="process")
    team.command(*EVALCLIMB, "deploy", "pooled", "--pool", "evals")
    run = team.start("run/pooled")
    with running([*PREFECT, "worker", "start", "--pool", "evals"], team.folder / "worker", env=env):
        team.wait_for(run, "COMPLETED")
    assert len(pd.read_parquet(team.folder / "pooled/.evalclimb/trials")) == 9


def test_it_listens_on_loopback_only_and_ctrl_c_leaves_nothing_running(team):
    children = psutil.Process(team.serve.pid).children(recursive=True)
    sockets = [c for child in children if child.is_running() for c in child.net_connections()]
    assert {c.laddr.ip for c in sockets if c.status == "LISTEN"} == {"127.0.0.1"}
    team.serve.send_signal(signal.SIGINT)
    assert team.serve.wait(90) == 0
    assert psutil.wait_procs(children, timeout=10)[1] == []
    assert (team.folder / "serve.log").read_text().endswith("Stopped.\n")
