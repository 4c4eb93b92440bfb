import json
import re
import shutil
from pathlib import Path

import pytest
from aiohttp import web
from prefect import get_client

from evalclimb.api.examples import init
from tests.conftest import DUMMY_KEY
from tests.evals import number_in, odd_rows, parity, table
from tests.scripted import Fail, use_tool

pytestmark = pytest.mark.usefixtures("prefect")


def copy_of(example, tmp_path):
    return Path(init(tmp_path / example, example=example).eval_file)


def test_init_writes_an_example_with_its_folders_and_lists_the_others(cli, tmp_path):
    assert cli("init", tmp_path, "--example", "agent").code == 0
    assert (tmp_path / "tools/find_order.md").is_file()
    unknown = cli("init", tmp_path / "other", "--example", "../api")
    assert (unknown.code, "agent, " in unknown.err) == (2, True)


POLICY, DESCRIPTION = "Look an order up before you answer.", "Use it if the policy allows."
AGENT_PROPOSER = f"""
def propose(brief):
    file, line = "prompt.md", {POLICY!r}
    if line in brief.files[file]:
        file, line = "tools/refund_order.md", {DESCRIPTION!r}
    return dict(why="To see.", edits=[dict(file=file, old="", new=line)])
"""


def shop_talk(request):
    """The customer reads out the scenario. The agent looks up and refunds only if told to."""
    if not request.body.get("tools"):
        scenario = request.system.rpartition("\n")[2]
        return "###STOP###" if request.user == "Done." else scenario
    order, *_ = re.findall(r"A\d+", json.dumps(request.body["messages"]))[-1:] or [None]
    if not order:
        return "Which order?"
    if '"tool_result"' not in request.text:
        return use_tool("find_order", number=order) if POLICY in request.system else "Done."
    is_recent = re.search(r'"days_since_delivery": (6|29)\b', request.user)
    may_refund = is_recent and DESCRIPTION in request.text
    return use_tool("refund_order", number=order) if may_refund else "Done."


@pytest.mark.slow
def test_the_agent_example_climbs_its_policy_and_a_tool_description(cli, server, tmp_path):
    server.script = shop_talk
    path = copy_of("agent", tmp_path)
    (path.parent / "proposer.py").write_text(AGENT_PROPOSER)
    climb = {"max_rounds": 2, "drafts": 1, "proposer": {"python": "proposer.py:propose"}}
    path.write_text(path.read_text().replace("repeats: 2", f"climb: {json.dumps(climb)}"))

    done = cli("climb", path, "--json", "--force")

    assert [it["decision"] for it in done.json["rounds"]] == ["kept", "kept"], done.err
    assert POLICY in done.json["diff"]
    assert DESCRIPTION in done.json["diff"]
    assert set(table(path, "trials").ended_by) == {"user"}
    assert "The order book shows: A121 refunded." in set(table(path, "grades").reason)


@pytest.mark.slow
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
