"""`demo`, `init` and `apply`, on a scripted Claude that gets a queue right once it is described."""

import csv
import io
import re
from pathlib import Path

import pytest

from evalclimb.api.examples import shipped
from evalclimb.api.runtime import open_context
from evalclimb.ground.spec.evalfile import EvalFile
from tests.scripted import appending

TICKETS = list(csv.DictReader(io.StringIO(shipped("support/tickets.csv"))))
QUEUES = {ticket["text"]: ticket["queue"] for ticket in TICKETS}


def is_proposer(request):
    return list(request.schema["properties"]) != ["label"] or "root cause" in request.system


def learner(request):
    if not is_proposer(request):
        queue = QUEUES[request.user]
        return queue if f"Mind {queue}." in request.system else "delivery"
    missed = re.findall(r"^expected: (\w+)", request.system, re.MULTILINE)
    return appending(f"Mind {missed[0]}.")


@pytest.fixture
def one_repeat(prefect, server, cli, tmp_path):
    server.script = learner
    assert cli("init", tmp_path).code == 0
    eval_file = tmp_path / "eval.yaml"
    eval_file.write_text(
        eval_file.read_text().replace("repeats: 3", "repeats: 1") + "  drafts: 1\n"
    )
    return eval_file


@pytest.mark.slow
def test_the_demo_passes_its_gates_and_keeps_every_split_in_its_place(
    prefect, server, cli, tmp_path, monkeypatch
):
    server.script = learner
    monkeypatch.chdir(tmp_path)
    Path("evalclimb-demo").mkdir()
    result = cli("demo", "--model", "claude-haiku-5-5", "--json").json
    assert result["recommend"] and not result["forced"]
    assert result["sealed"]["gain"] == pytest.approx(2 / 6)
    assert Path("evalclimb-demo-2/prompt.md").read_text() == shipped("support/prompt.md")
    assert not list(Path("evalclimb-demo").iterdir())


@pytest.mark.slow
def test_a_proposer_sees_train_alone_and_apply_writes_only_what_was_measured(
    one_repeat, cli, server
):
    prompt = one_repeat.with_name("prompt.md")
    original = prompt.read_text()
    assert cli("apply", one_repeat).code == 2
    result = cli("climb", one_repeat, "--max-rounds", 2, "--json").json
    assert result["recommend"] and not result["forced"]

    told = " ".join(
        request.system + request.user for request in server.requests if is_proposer(request)
    )
    seen = {t["split"] for t in TICKETS if f"input: {t['text']}\n" in told}
    assert seen == {"train"}

    printed = cli("apply", one_repeat, "--patch")
    assert printed.out.startswith("diff --git") and printed.out.count("\n+Mind") == 2
    assert prompt.read_text() == original

    prompt.write_text(original + "My own edit.\n")
    for flags in ([], ["--force"], ["--patch"]):
        refused = cli("apply", one_repeat, *flags)
        assert refused.code == 1 and "Changed since the climb began: prompt.md" in refused.err
    assert prompt.read_text().endswith("My own edit.\n")

    prompt.write_text(original)
    assert cli("apply", one_repeat, "--json").json["written"]
    assert open_context(one_repeat).baseline().id == result["winner"]
    assert "already hold" in cli("apply", one_repeat).out


def test_apply_needs_force_for_a_winner_that_is_not_recommended(one_repeat, cli):
    result = cli("climb", one_repeat, "--max-rounds", 1, "--sample", 40, "--force", "--json").json
    assert result["diff"] and not result["recommend"]
    refused = cli("apply", one_repeat)
    assert refused.code == 1 and "--force" in refused.err
    assert open_context(one_repeat).baseline().id == result["baseline"]
    assert cli("apply", one_repeat, result["run"][-9:], "--force", "--json").json["forced"]
    assert open_context(one_repeat).baseline().id == result["winner"]


def test_init_sets_the_model_and_never_overwrites(cli, tmp_path):
    assert cli("init", tmp_path / "a b", "--model", "local:some/model").code == 0
    assert EvalFile.load(tmp_path / "a b").spec.app.model == "local:some/model"
    (tmp_path / "prompt.md").write_text("Mine.")
    refused = cli("init", tmp_path)
    assert refused.code == 2 and "prompt.md" in refused.err
    assert (tmp_path / "prompt.md").read_text() == "Mine."
    assert not (tmp_path / "eval.yaml").exists()
