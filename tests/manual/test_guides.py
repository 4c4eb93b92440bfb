"""Follows the guides with their own files and commands, and a script as every model.

The guides to conversations, skills and Cortex run beside the mocks that they need: in
`test_conversations.py`, `tests/skills/with_the_real_cli.py` and `tests/apps/test_cortex.py`.
"""

import csv
import subprocess
from pathlib import Path

import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from ruamel.yaml import YAML

from tests.confirm.desk import PATCH, read_sheet, sort, ticket, truth, write_sheet
from tests.manual.pages import GUIDES, arguments, blocks, commands, follow
from tests.scripted import appending, use_tool
from tests.scripted.script import text_of
from tests.service.conftest import listening
from tests.service.parity import app, careless_if_told, rows, worse

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]
TICKETS = GUIDES / "tickets.md"
RULES = {"QUEUE": 'Seats are "billing".', "PRIORITY": "Look up the company's plan."}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def webhook():
    with listening() as hook:
        yield hook


def help_desk(server, tickets, settings):
    Path("eval.yaml").write_text(settings)
    Path("prompt.md").write_text("You work at a help desk.\n")
    labelled = [{"text": text, "queue": truth(text)} for text in map(ticket, range(tickets))]
    write_sheet(Path("tickets.csv"), labelled)
    server.script = lambda request: sort(request) if "haiku" in request.model else appending(PATCH)


def test_labelled_tickets_lead_to_an_applied_patch(cli, server):
    help_desk(server, 200, blocks(TICKETS, "yaml")[0])
    steps = commands(TICKETS)

    results = follow(cli, steps[: steps.index("evalclimb apply eval.yaml") + 1])

    assert results["climb"]["recommend"]
    assert PATCH in Path("prompt.md").read_text()


def test_a_few_dozen_tickets_and_an_inbox_lead_to_an_applied_patch(cli, server):
    whole, climb = blocks(TICKETS, "yaml")
    help_desk(server, 44, whole[: whole.index("climb:")] + climb + whole[whole.index("budget_") :])
    write_sheet(Path("inbox.csv"), [{"text": ticket(n)} for n in range(100, 500)])
    steps, sheet = commands(TICKETS)[-5:], Path("pairs.csv")

    follow(cli, steps[:2])
    write_sheet(sheet, [row | {"right_label": truth(row["input"])} for row in read_sheet(sheet)])
    results = follow(cli, steps[2:])

    assert PATCH in Path("prompt.md").read_text()
    assert results["confirm"]["added"] > 30


def two_agents(triage):
    """Each agent is right only once its prompt has its rule. The proposer adds one per round."""

    def script(request):
        if "opus" in request.model:
            name = "PRIORITY" if RULES["QUEUE"] in request.system + request.user else "QUEUE"
            reply = appending(RULES[name])
            reply["drafts"][0]["edits"][0]["file"] = f"src/helpdesk/prompts.py:{name}"
            return reply
        text = text_of(request.body["messages"][0]["content"])
        queue, priority = triage.get(text, ("product", "normal"))
        if not request.body.get("tools"):
            return queue if RULES["QUEUE"] in request.system else "product"
        if RULES["PRIORITY"] not in request.system:
            return "normal"
        has_plan = '"tool_result"' in request.text
        return priority if has_plan else use_tool("plan_of", company=text.partition(":")[0])

    return script


def test_a_repository_gets_two_constants_improved(cli, server):
    guide, prompts = GUIDES / "repository.md", Path("src/helpdesk/prompts.py")
    cli("init", "--example", "pydantic-ai")
    Path("eval_app.py").write_text(blocks(guide, "python")[0])
    short = blocks(guide, "yaml")[0].replace("climb:\n", "climb:\n  max_rounds: 2\n  drafts: 1\n")
    Path("eval.yaml").write_text(short)
    with Path("tickets.csv").open() as file:
        triage = {row["ticket"]: row["triage"].split() for row in csv.DictReader(file)}
    server.script, before = two_agents(triage), prompts.read_text()

    results = follow(cli, commands(guide))

    climb = results["climb"]
    assert [it["decision"] for it in climb["rounds"]] == ["kept", "kept"]
    assert (climb["recommend"], climb["sealed"]["best"], climb["edited_code"]) == (True, 1, [])
    calls = sum(it.get("calls", 0) for it in results.values())
    assert calls == len(server.requests + server.probes)
    assert 0 < climb["trial_cost_usd"][0] < climb["trial_cost_usd"][1]
    shown = cli("show", "eval.yaml", climb["rounds"][1]["train"]["fixed"][0]).out
    assert "plan_of" in shown and "enterprise" in shown and "a draft" not in shown
    assert prompts.read_text() == before.replace(
        'product.\n"', f'product.\n{RULES["QUEUE"]}\n"'
    ).replace('normal."', f'normal.\\n"\n    "{RULES["PRIORITY"]}\\n"')
    assert Path("pull-request.md").read_text() == results["apply"]["description"]


def test_ci_and_a_night_each_catch_a_regression(cli, server, write_eval, webhook):
    guide = GUIDES / "nightly.md"
    write_eval(rows(60))
    gate, night, _serve, *afterwards = commands(guide)  # `tests/service` runs `serve`
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-qb", "main"], ["add", "."], [*author, "commit", "-qm", "Start"]):
        subprocess.run(["git", *words], check=True)
    server.script = app(careless_if_told)
    Path("prompt.md").write_text("Be careless.\n")
    assert cli(*arguments(gate)).code == 1

    Path("prompt.md").write_text("Answer briefly.\n")
    follow(cli, [night])
    body = {"subject": "{{subject}}"}
    hook = CustomWebhookNotificationBlock(name="team", url=webhook.url, json_data=body)
    hook.save("team-slack", overwrite=True)
    write_eval(rows(60), **YAML(typ="safe").load(blocks(guide, "yaml")[0]))
    server.script = app(worse)
    assert cli(*arguments(night)).code == 1
    assert "regression" in webhook.posted[0]["subject"].lower()

    follow(cli, [*afterwards, night])
