"""A climb as Prefect records it: its nodes, edges, artifacts and retries."""

import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from prefect import get_client
from prefect.runtime import task_run

from evalclimb.engine.trials.order import PASSES
from evalclimb.ground.base.errors import TransientError
from evalclimb.ground.store.store import Store
from evalclimb.stages.climb.proposers.drafting import Drafting
from evalclimb.tasks import publisher, step
from tests.climb.shop import obey, write_climb
from tests.confirm.desk import sort, write_desk
from tests.evals import table
from tests.service.processes import wait_until

LINES = ["mend=all/1 mend=all/3 mend=all/5 mend=all/7", "mend=train/9"]
GATES = ["case set", "preflight", "try the models", "validate graders", "noise floor"]
PHASES = ["propose", "screen", "train", "held-out", "decide"]


@pytest.fixture(autouse=True)
def app(prefect, server):
    server.script = obey


def rounds(*outcomes):
    return [f"round {n}: {name}" for n, end in enumerate(outcomes, 1) for name in [*PHASES, end]]


def recorded(eval_file, last):
    """Returns the top-level nodes of the climb's graph by label, once `last` has ended."""
    *_, flow_run = table(eval_file, "runs").sort_values("started_at").flow_run

    def nodes():
        with get_client(sync_client=True) as client:
            graph = dict(client.request("GET", f"/flow_runs/{flow_run}/graph-v2").json()["nodes"])
        found = {node["label"]: node for node in graph.values() if not node["encapsulating"]}
        for node in found.values():
            node["after"] = {
                graph[it["id"]]["label"] for it in node["parents"] if it["id"] in graph
            }
        return found.get(last, {}).get("end_time") and found

    return wait_until(nodes, "the graph", seconds=60)


@pytest.mark.slow
def test_the_graph_is_the_method_and_each_stage_says_where_its_parquet_lies(cli, write_eval):
    source = {"kind": "handwritten", "input": "text", "expected": "answer", "split": "part"}
    sources = [source | {"path": "cases.csv"}, source | {"path": "more{1}.csv"}]
    path = write_climb(write_eval, LINES, climb={"max_rounds": 2}, cases=sources)
    path.with_name("more{1}.csv").write_text("text,answer,part\ntrain 20,right,train\n")

    assert cli("climb", path).code == 0

    nodes = recorded(path, "sealed result")
    read = ["source 1: cases.csv", "source 2: more{1}.csv"]
    line = [
        "find the sources",
        *read,
        *GATES,
        *rounds("kept", "reverted (overfit?)"),
        "sealed result",
    ]
    assert {label: node["after"] for label, node in nodes.items()} == {
        "find the sources": set(),
        **{later: {earlier} for earlier, later in pairwise(line)},
    }
    stages = [
        label for label in line if label.endswith((*PHASES, "set", "graders", "floor", "result"))
    ]
    with get_client(sync_client=True) as client:
        for label in [*read, *stages]:
            [artifact] = nodes[label]["artifacts"]
            text = client.request("GET", f"/artifacts/{artifact['id']}").json()["data"]
            folder = Path(text.split("(Parquet files)\n\n```\n")[1].splitlines()[0])
            assert list(folder.rglob("*.parquet")), label
        summary = client.request("GET", f"/artifacts/{text.rpartition('/')[2][:36]}").json()
    assert (summary["key"], summary["description"]) == ("test-climb", "Ship this change")


def test_a_failed_gate_is_a_failed_node(cli, write_eval):
    path = write_climb(write_eval, [], (10, 5, 5), {"min_gain": 0.05})

    assert cli("climb", path).code == 3

    nodes = recorded(path, "noise floor")
    assert [label for label in nodes if nodes[label]["state_type"] == "FAILED"] == ["noise floor"]


@pytest.mark.slow
def test_every_step_fails_at_its_start_and_at_its_end_and_the_climb_is_the_same(
    cli, server, write_eval, tmp_path_factory, monkeypatch
):
    path = write_climb(write_eval, LINES, climb={"max_rounds": 2})
    twin = shutil.copytree(path.parent, tmp_path_factory.mktemp("twin") / "eval") / path.name
    undisturbed, paid = cli("climb", twin, "--json").json, len(server.requests)
    stages = {"find the sources", "source 1: cases.csv", "case set", "validate graders"}
    stages |= {"noise floor", *rounds("kept", "reverted (overfit?)"), "sealed result"}
    failed = set()

    def failing_once(function, error):
        def disturbed(*args, **kwargs):
            if task_run.name in stages and (task_run.name, error) not in failed:
                failed.add((task_run.name, error))
                raise error("scripted")
            return function(*args, **kwargs)

        return disturbed

    # A step reads the store first, and publishes last, when it has paid for its trials.
    monkeypatch.setattr(
        LocalFileSystem, "find", failing_once(LocalFileSystem.find, ConnectionError)
    )
    ending = failing_once(publisher.get_run_logger, TransientError)
    monkeypatch.setattr(publisher, "get_run_logger", ending)
    monkeypatch.setattr(step, "FIRST_WAIT_S", 0)

    result = cli("climb", path, "--json").json

    for found in (result, undisturbed):
        for played in found["rounds"]:  # a sum's last digit depends on when its rows were written
            played |= {"run": None, "cost_usd": round(played["cost_usd"], 12)}
    for key in ("rounds", "sealed", "winner", "stop", "recommend", "calls"):
        assert result[key] == undisturbed[key]
    assert result["recommend"] and len(server.requests) == 2 * paid
    nodes = recorded(path, "sealed result")
    with get_client(sync_client=True) as client:
        tries = {label: client.read_task_run(nodes[label]["id"]).run_count for label in stages}
    assert min(tries.values()) > 1, tries
    assert tries["round 1: screen"] == tries["sealed result"] == 3


def test_a_write_that_arrives_and_seems_to_fail_doubles_no_row(cli, write_eval, monkeypatch):
    path = write_climb(write_eval, LINES, climb={"max_rounds": 1})
    keys = {"variants": "id", "drafts": "number", "rounds": "number", "openings": "run"}
    failed, asked, append, offers = set(), [], Store.append, Drafting.offers

    def arrives_then_fails(store, written, *args):
        append(store, written, *args)
        if task_run.name and written.name in keys.keys() - failed:
            failed.add(written.name)
            raise ConnectionError("scripted")

    async def counted(drafting, proposer, briefs):
        asked.extend(brief.number for brief in briefs)
        return await offers(drafting, proposer, briefs)

    monkeypatch.setattr(Store, "append", arrives_then_fails)
    monkeypatch.setattr(Drafting, "offers", counted)
    monkeypatch.setattr(step, "FIRST_WAIT_S", 0)

    assert cli("climb", path, "--json").json["recommend"]

    assert failed == keys.keys() and len(asked) == len(set(asked))
    assert [name for name, key in keys.items() if not table(path, name)[key].is_unique] == []


def test_the_passes_of_an_order_check_follow_each_other(cli, write_eval):
    path = write_climb(write_eval, [])

    assert cli("check-order", path, "--sample", "4").code == 0

    nodes = recorded(path, PASSES[-1])
    for earlier, later in pairwise(["case set", *PASSES]):
        assert nodes[later]["after"] == {earlier}


@pytest.mark.slow
def test_a_confirmation_and_a_builds_model_steps_are_joined_by_edges(cli, server, write_eval):
    def script(request):
        if "gaps" in (request.schema or {}).get("properties", {}):
            return {"gaps": [{"situation": "rare", "app_should_decline": False}]}
        is_author = "cases" in (request.schema or {}).get("properties", {})
        return {"cases": []} if is_author else sort(request)

    server.script = script
    synthetic = {"model": "claude-haiku-5-5", "code": "prompt.md", "count": 1}
    path = write_desk(write_eval, build={"synthetic": synthetic})

    assert cli("climb", path).code == 0
    nodes = recorded(path, "sealed result")
    assert (nodes["find gaps"]["after"], nodes["fill gaps"]["after"]) == (
        {"case set"},
        {"find gaps"},
    )

    cli("confirm", path, "--export", path.with_name("pairs.csv"))
    assert recorded(path, "fresh traffic")["fresh traffic"]["after"] == {"plan the confirmation"}
