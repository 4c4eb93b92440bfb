"""The Cortex example and the RAG triad, against a stand-in for Snowflake and a scripted judge."""

import json
import runpy
from pathlib import Path

import pytest
import yaml

from evalclimb.api.examples import init, shipped
from evalclimb.api.runtime import open_context
from evalclimb.ground.base.errors import InputError, TransientError
from evalclimb.stages.cases.review.queue import ReviewQueue
from evalclimb.stages.cases.watermark import Watermark
from evalclimb.stages.climb.proposers.choose import has_proposer
from tests.confirm.desk import write_sheet
from tests.evals import number_in, table
from tests.graders.doubles import built, part, vote
from tests.manual.pages import GUIDES, commands, follow
from tests.scripted.snowflake import TOKEN, RefusedError, Snowflake, says

pytest.importorskip("snowflake.sqlalchemy")
pytestmark = pytest.mark.usefixtures("prefect")

SEARCH_FIRST = "Search the handbook before you answer."
PROPOSER = f"""
def propose(brief):
    old = "You help the passengers of a ferry line."
    edit = dict(file="agent.yaml", old=old, new=old + {" " + SEARCH_FIRST!r})
    return dict(why="It answers without searching.", edits=[edit])
"""
WORDS = shipped("rag/handbook.md").split()


def fact(number):
    return f"Sailing {number} leaves from berth {number % 7}."


def question(number):
    return f"Sailing {number}: {' '.join(WORDS[number * 2 :][::37][:6])}?"


def agent(body):
    """Searches for one question in four, or for all if told to. Otherwise it invents an answer."""
    number = number_in(body["messages"][-1]["content"][0]["text"])
    if number % 4 == 0 or SEARCH_FIRST in body["instructions"]["orchestration"]:
        return says(fact(number), [fact(number)])
    return says(f"Sailing {number} leaves from the moon.", [] if number % 2 else None)


def judge(request):
    number = number_in(part(request, "input"))
    if "At least one passage" in request.system:
        return vote(fact(number) in request.user)
    if "Every fact" in request.system:
        return vote(f"<context>{part(request, 'answer')}</context>" in request.user)
    return vote(part(request, "answer").startswith(f"Sailing {number} "))


@pytest.fixture
def account(monkeypatch, tmp_path):
    with Snowflake() as snowflake:
        snowflake.agent = agent
        (tmp_path / "key.p8").write_text(snowflake.pem("open sesame"))
        monkeypatch.setenv("SNOWFLAKE_PRIVATE_KEY_FILE", str(tmp_path / "key.p8"))
        monkeypatch.setenv("SNOWFLAKE_PRIVATE_KEY_PASSPHRASE", "open sesame")
        monkeypatch.setenv("SNOWFLAKE_URL", snowflake.url)
        monkeypatch.setenv("SNOWFLAKE_TOKEN", TOKEN)
        yield snowflake


@pytest.fixture
def example(account, server, tmp_path):
    """Gives a function that logs some turns, saves the example's block, and gives its eval file."""
    server.script = judge
    path = Path(init(tmp_path / "cortex-eval", example="cortex").eval_file)

    def with_turns(count, settings=""):
        for number in range(count):
            account.log_turn(question(number), fact(number) if number % 2 else "Sailing on.")
        source(account, path).save("cortex-events", overwrite=True)
        spec = yaml.safe_load(path.read_text()) | {"faults": {"backoff_s": 0.01}}
        path.write_text(yaml.safe_dump(spec | (yaml.safe_load(settings) or {})))
        return path

    return with_turns


def source(account, path):
    block = runpy.run_path(path.with_name("connect.py"))["events"]()
    return block.model_copy(update={"driver_options": account.driver_options})


def test_the_example_names_a_proposer(example):
    assert has_proposer(open_context(example(0)))


def test_an_answer_with_no_passages_is_graded_and_fails_groundedness(cli, example):
    path = example(8, "repeats: 1\n")

    result = cli("run", path, "--json", "--sealed").json

    grades = table(path, "grades").query("grader == 'groundedness'")
    assert (result["scored"], result["score"], grades.passed.mean()) == (8, 0.25, 0.25)
    assert all("returned no passages" in it for it in grades.query("passed == False").reason)


@pytest.mark.slow
def test_logged_turns_with_no_passages_do_not_fail_the_grader_gate(cli, example):
    path = example(30)
    assert cli("build", path).code == 0
    queue = ReviewQueue(built(path))
    asked = [it for it in queue.in_order() if it.output]
    is_right = {case.id: "berth" in case.logged.answer for case in queue.cases.values()}
    queue.save([queue.review("Reviewer A", it, is_right[it.case_id]) for it in asked])

    result = cli("validate", path, "--json").json

    assert result["trusted"], result["problems"]
    assert result["known_answers"][0]["kind"] == "approved"
    [compared] = result["against_people"]
    assert compared["subject"].startswith("answer_relevance")


@pytest.mark.slow
def test_the_guide_leads_to_a_better_specification(cli, account, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    climb = {"proposer": {"python": "proposer.py:propose"}, "max_rounds": 1, "min_gain": 0.3}
    path = example(80, f"repeats: 1\nclimb: {json.dumps(climb)}\n")
    path.with_name("proposer.py").write_text(PROPOSER)

    _init, *steps = commands(GUIDES / "cortex.md")

    assert follow(cli, steps)["climb"]["recommend"]
    assert SEARCH_FIRST in path.with_name("agent.yaml").read_text()
    assert all("handbook_search" in run["tool_resources"] for run in account.runs)


def test_the_events_can_come_from_a_downloaded_file(cli, account, example):
    path = example(3)
    records = source(account, path).read(Watermark())
    write_sheet(path.with_name("events.csv"), [record.content for record in records])
    path.write_text(path.read_text().replace("block: cortex-events", "path: events.csv"))

    cases = cli("preview", path, "--json").json["cases"]

    assert [case["input"] for case in cases] == list(map(question, range(3)))


@pytest.mark.slow
def test_an_outage_or_a_missing_tool_is_no_score(cli, account, example):
    def unwell(body):
        number = number_in(body["messages"][-1]["content"][0]["text"])
        if number == 1:
            raise RefusedError(429, "Too many requests.")
        warning = {"code": "399569", "message": "TOOL_NOT_ACCESSIBLE"}
        return agent(body) | ({"warnings": [warning]} if number == 2 else {})

    account.agent = unwell

    result = cli("run", example(4, "repeats: 1\n"), "--json", "--sealed").json

    assert (result["scored"], result["score"]) == (2, 0.5)


def test_key_pair_login_takes_a_pasted_key_and_names_a_wrong_one(account, example, monkeypatch):
    path = example(1)
    key_file = path.parents[1] / "key.p8"

    def read():
        return list(source(account, path).read(Watermark()))

    key_file.write_text(account.pem("open sesame").replace("\n", " "))  # as a one-line form has it
    assert len(read()) == 1
    monkeypatch.delenv("SNOWFLAKE_PRIVATE_KEY_PASSPHRASE")
    with pytest.raises(InputError, match="passphrase"):
        read()
    with Snowflake() as other:
        key_file.write_text(other.pem())
    with pytest.raises(TransientError, match="JWT token is invalid"):
        read()
