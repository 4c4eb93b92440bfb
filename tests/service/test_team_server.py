"""A team's own Prefect server, as the manual sets it up: PostgreSQL, a password and a work pool."""

import json
import os
import sys
import uuid

import httpx
import pandas as pd
import psutil
import pytest
from prefect.workers.process import ProcessWorker

from evalclimb.ground.base.frozen import now
from tests.scripted import HANG, ScriptedServer
from tests.service.conftest import listening
from tests.service.parity import CLIMB, app, sloppy_until_patched, worse
from tests.service.processes import EVALCLIMB, free_ports, running, wait_until
from tests.service.team import NOTIFY, PREFECT, Team, write_eval

pytestmark = pytest.mark.slow

USER = ("team", "server-password")
# Prefect ties a process to the first server that it talks to, so this gets a process of its own.
DEPLOY_IMPATIENTLY = """
import sys
from datetime import timedelta
from evalclimb.cli.main import main
from evalclimb.deployments import automations
automations.SILENCE = timedelta(seconds=10)
automations.GRACE = automations.SILENCE - timedelta(days=1)
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def team(postgres, tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("team"), free_ports()
    postgres.execute("CREATE DATABASE prefect")
    database = postgres.url.replace("psycopg", "asyncpg").removesuffix("postgres") + "prefect"
    url, password = f"http://127.0.0.1:{port}/api", ":".join(USER)
    with (
        ScriptedServer() as claude,
        listening() as hook,
        httpx.Client(base_url=url, auth=USER, timeout=60) as api,
    ):
        env = os.environ | {
            "ANTHROPIC_BASE_URL": claude.url,
            "PREFECT_HOME": f"{folder}/home",
            "PREFECT_API_URL": url,
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }
        own = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
            "PREFECT_SERVER_API_AUTH_STRING": password,
        }
        server = [*PREFECT, "server", "start", "--analytics-off", "--no-ui", "--port", port]
        team = Team(folder=folder, api=api, env=env, claude=claude, hook=hook)
        with running(server, folder / "server.log", env=env | own):
            wait_until(lambda: team.get("/health"), "the server", errors=[httpx.HTTPError])
            team.add_hook()
            nightly = {"cron": "0 3 29 2 *", "notify": NOTIFY}
            write_eval(folder / "pooled", "pooled", 100, climb=CLIMB, nightly=nightly)
            template = ProcessWorker.get_default_base_job_template()
            team.post("/work_pools/", name="evals", type="process", base_job_template=template)
            team.command(*EVALCLIMB, "deploy", "pooled", "--pool", "evals")
            worker = [*PREFECT, "worker", "start", "--pool", "evals"]
            with running(worker, folder / "worker.log", env=env) as team.worker:
                yield team


def test_a_night_that_no_worker_starts_or_that_falls_silent_is_told(team):
    nightly = {"cron": f"0 {(now().hour + 12) % 24} * * *", "notify": NOTIFY}
    idle = write_eval(team.folder / "idle", "idle", 12, nightly=nightly) / "eval.yaml"
    team.post("/work_pools/", name="idle", type="process")
    team.command(sys.executable, "-c", DEPLOY_IMPATIENTLY, "deploy", idle, "--pool", "idle")

    team.start("nightly/idle")
    assert "worker" in team.told("idle: a night never ran")
    assert "worker" in team.told("idle: a night is not running")

    deployment = f"prefect.deployment.{team.deployment('nightly/idle')}"
    last_beat = {
        "id": str(uuid.uuid4()),
        "occurred": now().isoformat(),
        "event": "prefect.flow-run.heartbeat",
        "resource": {"prefect.resource.id": f"prefect.flow-run.{uuid.uuid4()}"},
        "related": [{"prefect.resource.id": deployment, "prefect.resource.role": "deployment"}],
    }
    team.api.post("/events", json=[last_beat]).raise_for_status()
    assert "no sign of life" in team.told("idle: a night is not running")

    idle.write_text(json.dumps(json.loads(idle.read_text()) | {"nightly": {}}))
    team.command(*EVALCLIMB, "deploy", idle, "--pool", "idle")
    assert {each["name"].split(":")[0] for each in team.post("/automations/filter")} == {"pooled"}


def test_a_pool_runs_a_climb_whose_patch_is_declined(team):
    team.claude.script = app(sloppy_until_patched)
    run = team.start("climb/pooled", approve="patches")
    team.answer(run, approve=False)

    team.wait_for(run, "COMPLETED")
    assert list(pd.read_parquet(team.folder / "pooled/.evalclimb/rounds").declined) == [True]
    summary = team.summary(run)["data"]
    assert "evalclimb report" in summary and "](" not in summary, "this server opens no report"


def test_a_worker_runs_the_eval_where_it_has_the_folder(team):
    here = write_eval(team.folder / "laptop", "moved", 12)
    there, variable = team.folder / "app", 'env={"ANTHROPIC_API_KEY": "from-a-job-variable"}'
    flags = ["--pool", "evals", "--workdir", there, "--job-variable", variable]
    team.command(*EVALCLIMB, "deploy", "laptop", *flags)
    there.mkdir()
    here.rename(there / "laptop")
    team.claude.script = app()

    assert "100.0%" in team.wait_for(team.start("run/moved"), "COMPLETED")["message"]
    assert "from-a-job-variable" in str(team.claude.requests[-1].headers)


def test_a_regression_and_a_killed_night_reach_the_notification_block(team):
    watching = team.post("/automations/filter")
    team.claude.script = app()
    team.wait_for(team.start("nightly/pooled"), "COMPLETED")
    team.claude.script = app(worse)
    team.wait_for(team.start("nightly/pooled"), "FAILED")
    said = team.told("pooled: regression")
    assert "evalclimb pin eval.yaml" in said and "In Prefect: http://127.0.0.1:" in said

    asked, team.claude.script = len(team.claude.requests), lambda request: HANG
    run = team.start("nightly/pooled")
    wait_until(lambda: len(team.claude.requests) > asked, "the night's trials")
    for process in psutil.Process(team.worker.pid).children(recursive=True):
        process.kill()
    team.wait_for(run, "CRASHED")
    assert "killed" in team.told("pooled: a night ended with no result")
    assert team.post("/automations/filter") == watching


def test_a_night_whose_eval_file_is_broken_is_told(team):
    (team.folder / "pooled/eval.yaml").write_text("name: [")
    run = team.start("nightly/pooled")
    team.wait_for(run, "FAILED")
    assert "BadInput" in team.get(f"/flow_runs/{run}")["tags"]
    assert "could not be loaded" in team.told("pooled: a night ended with no result")
    assert not [each for each in team.hook.posted if each["subject"].startswith("pooled")]
