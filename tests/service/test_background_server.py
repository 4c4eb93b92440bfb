"""Whole commands with no Prefect server set up, and what happens when a server dies."""

import gzip
import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing

import httpx
import psutil
import pytest

from evalclimb.deployments.database import SNAPSHOT
from tests.evals import odd_rows, right
from tests.scripted import Say
from tests.service.processes import EVALCLIMB, free_ports, wait_until

pytestmark = pytest.mark.slow
STARTING = "Starting a Prefect server"


class User:
    """Runs commands with a Prefect home of their own, as on a laptop."""

    def __init__(self, home):
        self.home = home

    def start(self, *arguments, **variables):
        unset = {"CI": "", "EVALCLIMB_KEEP_SERVER_S": "", "PREFECT_HOME": str(self.home)}
        return subprocess.Popen(
            [*EVALCLIMB, *map(str, arguments), "--json"],
            env=os.environ | unset | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        return finished(self.start(*arguments, **variables))

    def servers(self):
        """The processes that this user's commands started, known by their folder."""
        folder = str(self.home / "evalclimb")
        return [it for it in psutil.process_iter(["cwd"]) if it.info["cwd"] == folder]


def finished(command):
    out, err = command.communicate(timeout=160)
    assert command.returncode == 0 and "Traceback" not in err, err
    return json.loads(out), err


@pytest.fixture
def user(tmp_path_factory, server):
    server.script = right
    user = User(tmp_path_factory.mktemp("prefect").resolve())
    yield user
    for process in user.servers():
        process.kill()


def test_commands_share_one_private_server_until_it_is_stopped(user, write_eval):
    path = write_eval()
    at_once = [user.start("build", path), user.start("build", path)]
    assert sum(STARTING in finished(command)[1] for command in at_once) == 1

    result, err = user.run("run", path)

    assert result["score"] == 1 and STARTING not in err and len(user.servers()) == 1
    [note] = user.home.glob("evalclimb/*.json")
    assert not (note.stat().st_mode | (user.home / "prefect.db").stat().st_mode) & 0o077
    found = json.loads(note.read_text())
    with httpx.Client(base_url=found["api"], trust_env=False) as api:
        assert api.post("/flow_runs/count").status_code == 401
        assert api.post("/flow_runs/count", auth=tuple(found["password"].split(":"))).json() >= 3
        assert api.get("/health", headers={"Host": "rebound.example"}).status_code == 400
    assert user.run("stop")[0] == {"stopped": 1, "in_use": 0}
    wait_until(lambda: not user.servers(), "the server to end", 5)


def test_a_dead_or_differently_set_server_is_not_used_and_an_idle_one_ends(user, write_eval):
    path = write_eval()
    user.run("build", path)
    [killed] = user.servers()
    killed.kill()

    assert STARTING in user.run("build", path)[1]
    [lasting] = user.servers()
    assert STARTING in user.run("build", path, EVALCLIMB_KEEP_SERVER_S="1")[1]

    wait_until(lambda: user.servers() == [lasting], "the idle server to end", 30)


def test_ci_behind_a_proxy_works_and_leaves_no_process(user, server, write_eval):
    [nobody] = free_ports()
    proxy = dict.fromkeys(("HTTP_PROXY", "http_proxy"), f"http://127.0.0.1:{nobody}")
    exempt = dict.fromkeys(("NO_PROXY", "no_proxy"), server.url.removeprefix("http://"))

    result, _ = user.run("run", write_eval(), CI="true", **proxy, **exempt)

    assert result["score"] == 1 and not user.servers()
    with closing(sqlite3.connect(user.home / "prefect.db")) as records:
        assert set(records.execute("select state_type from task_run")) == {("COMPLETED",)}


def test_a_run_whose_server_dies_prints_its_result_and_exits(user, server, write_eval):
    def script(request):
        if len(server.requests) == 20:
            user.servers()[0].kill()
        return Say(right(request), delay_s=0.02)

    server.script = script

    result, err = user.run("run", write_eval(odd_rows(300, part="train"), concurrency=4))

    assert (result["scored"], len(server.requests)) == (300, 300)
    assert "The Prefect server failed" in err


def test_the_shipped_database_is_what_prefects_migrations_make():
    script = "from evalclimb.deployments.database import *; print(migrated_database())"
    migrated = subprocess.check_output([EVALCLIMB[0], "-c", script], text=True)

    def lines(sql):  # the order of a table's constraints varies
        return sorted(re.split(r",?\s*\n", sql.strip()))

    assert lines(gzip.decompress(SNAPSHOT.read_bytes()).decode()) == lines(migrated), "make schema"
