import json
import re
import shutil
from importlib.resources import files

import pytest
from aiohttp import web
from prefect import flow, get_client

from evalclimb.api.runtime import run_flow
from evalclimb.cases.builder import build_case_set
from evalclimb.project import Project
from evalclimb.tasks.canary import prove_edits_reach
from evalclimb.tasks.runs import start_run
from tests.conftest import DUMMY_KEY
from tests.evals import number_in, odd_rows, parity, table
from tests.scripted import Fail, use_tool

pytestmark = pytest.mark.usefixtures("prefect")


def copy_of(example, tmp_path):
    return shutil.copytree(files("evalclimb.data") / example, tmp_path / example) / "eval.yaml"


def test_the_agent_example_is_graded_by_its_end_state(cli, server, tmp_path):
    def cancels_whatever_is_named(request):
        order = re.search(r"A\d+", request.user)
        acted = isinstance(request.body["messages"][-1]["content"], list)
        return use_tool("cancel_order", number=order[0]) if order and not acted else "Done."

    server.script = cancels_whatever_is_named
    path = copy_of("agent", tmp_path)

    result = cli("run", path, "--json", "--sealed", "--repeats", 1).json

    cases = table(path, "cases").set_index("id")
    grades = table(path, "grades").join(cases.input, on="case_id").set_index("input")
    assert (result["scored"], result["attempted"]) == (16, 16)
    assert grades.passed["Please cancel A104, I ordered the wrong size."]
    assert not grades.passed["cancel A117 pls"]
    assert grades.reason["cancel A117 pls"] == "The order book shows: A117 cancelled."


@pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH")
def test_the_node_example_runs_and_its_rate_limits_are_retried(cli, server, tmp_path):
    server.script = lambda request: Fail(429) if request is server.requests[0] else "now"

    result = cli("run", copy_of("node", tmp_path), "--json", "--sealed").json

    assert (result["scored"], result["calls"], result["score"]) == (18, 19, pytest.approx(1 / 3))
    assert result["cost_usd"] > 0
    assert "landlord" in server.requests[0].system


def test_logged_answers_are_graded_with_no_call(cli, server, write_eval):
    rows = [row | {"said": "yes"} for row in odd_rows(10)]
    source = {"path": "cases.csv", "input": "text", "expected": "answer", "logged": "said"}
    path = write_eval(rows, app={"logged": True}, cases=[source], repeats=3)
    result = cli("run", path, "--json", "--sealed").json
    assert (result["score"], result["scored"], result["cost_usd"]) == (0.5, 10, 0)
    assert server.requests == []


def test_keys_reach_neither_the_store_nor_prefect(cli, write_eval):
    code = """
import os
def answer(request):
    open("dump", "w").write(os.environ["SHOP_TOKEN"])
    if "1" in request["input"]:
        raise ValueError(dict(os.environ))
    return str(dict(os.environ))
"""
    app = {"python": "app.py:answer", "env": {"SHOP_TOKEN": "typed-in-the-file"}}
    path = write_eval(odd_rows(3, part="train"), files={"app.py": code}, app=app)

    done = cli("run", path)

    store = path.parent / ".evalclimb"
    tables = [table(path, folder.name) for folder in store.iterdir() if folder.is_dir()]
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(table(path, "runs").flow_run[0])
    seen = done.out + done.err + json.dumps(flow_run.parameters)
    seen += "".join(frame.to_csv() for frame in tables)
    assert "[secret]" in seen
    for secret in (DUMMY_KEY, "typed-in-the-file", "dHlwZWQtaW4tdGhlLWZpbGU"):
        assert secret not in seen


@pytest.mark.parametrize(
    ("reads", "reaches"), [("open('prompt.md').read()", True), ("'a copy of its own'", False)]
)
def test_the_canary_tells_whether_edits_reach_the_app(write_eval, reads, reaches):
    code = f"def answer(request): return 'yes' if 'brief' in {reads} else 'no'"
    app = {"python": "app.py:answer", "files": ["prompt.md"]}
    project = Project.load(write_eval(files={"app.py": code}, app=app))
    build_case_set(project, {})

    @flow
    async def canary(project):
        return await prove_edits_reach(await start_run(project, "climb"))

    assert (run_flow(canary, project) is None) is reaches


@pytest.mark.parametrize("leaks", [True, False])
def test_the_order_check_flags_a_server_that_remembers(cli, server, write_eval, leaks):
    def script(request):
        numbers = [number_in(each.body["input"]) for each in server.requests[-2:]]
        confused = leaks and numbers[0] > numbers[-1]
        return web.json_response("unsure" if confused else parity(numbers[-1]))

    server.script = script
    path = write_eval(odd_rows(16, part="train"), app={"url": server.url})
    done = cli("check-order", path, "--json")
    assert (done.code, done.json["contaminated"]) == (int(leaks), leaks)
    assert bool(done.json["order_dependent"]) is leaks
