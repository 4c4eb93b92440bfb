"""The real Claude Code CLI against the strict server. `test_claude_code` runs these offline."""

import json
import re
from pathlib import Path

import pytest

from tests.evals import table
from tests.manual.pages import GUIDES, blocks, commands, follow
from tests.scripted import Fail
from tests.skills.money import DESCRIPTION, EDITS, RULES, SKILL, bash, coder, tool, tools_used
from tests.skills.offline import go_offline

go_offline()
pytestmark = pytest.mark.usefixtures("prefect")

PROPOSER = f"""
def propose(brief):
    assert any("+++ b/billing.py" in failure.diff for failure in brief.failures)
    return dict(why="The skill is never loaded, and its rules are stale.", edits={EDITS!r})
"""


@pytest.fixture
def example(cli, tmp_path):
    cli("init", tmp_path / "shop", "--example", "coding-skill")
    path = tmp_path / "shop/eval.yaml"
    path.write_text(path.read_text().replace("repeats: 2", "concurrency: 4"))
    return path


@pytest.fixture
def agent_eval(write_eval):
    def write(case=None, files=None, graders=None, **app):
        case = {"input": "Help.", "split": "train", "workdir": {"a.txt": "one\n"}} | (case or {})
        return write_eval(
            files={"cases.json": json.dumps([case])} | (files or {}),
            app={"agent": "claude-code", "model": "claude-sonnet-5-6"} | app,
            cases=[{"path": "cases.json"}],
            graders=graders or [{"type": "contains", "value": "Done"}],
        )

    return write


def test_the_guide_leads_to_a_better_skill(cli, server, example, monkeypatch):
    server.script, guide = coder, GUIDES / "skill.md"
    monkeypatch.chdir(example.parent)
    Path("proposer.py").write_text(PROPOSER)
    short = "climb:\n  max_rounds: 1\n  drafts: 1\n  proposer: {python: proposer.py:propose}\n"
    example.write_text(blocks(guide, "yaml")[0].replace("climb:\n", short))
    run, side_by_side, *improve = commands(guide)

    results = follow(cli, [*improve, run, side_by_side])

    assert results["climb"]["recommend"] and results["climb"]["sealed"]["gain"] > 0.5
    skill = example.parent / SKILL
    assert DESCRIPTION in (skill / "SKILL.md").read_text()
    assert {it.name: it.read_text() for it in skill.glob("references/*")} == {"rules.md": RULES}
    assert not any("assert sales_tax" in request.text for request in server.requests)
    assert "+++ b/billing.py" in Path(results["climb"]["report"]).read_text()
    without, with_skill = results["side-by-side"]["variants"]
    assert without["score"] < with_skill["score"] == 1
    metrics = results["run"]["metrics"]
    assert {name: it["score"] for name, it in metrics.items()} == {
        "tests": 1,
        "triggered": 1,
        "left alone": 1,
    }


def test_the_agent_finds_no_hidden_test_and_show_has_its_diff(cli, server, example, sandbox):
    folder = example.parent
    (folder / "solved.py").write_text("import solution  # assert sales_tax\n")
    look = (
        f"cat {folder}/tasks.yaml; grep -rs 'assert sales_[t]ax' .. {folder}; "
        "git log --all -p | grep -c 'assert '; echo '# seen' >> billing.py"
    )
    server.script = lambda request: "Done." if tools_used(request) else bash(look)

    result = cli("run", example, "--json", "--sample", 1).json

    [trial] = cli("show", example, result["failed"][0], "--json").json["trials"]
    [call] = [call for message in trial["transcript"] for call in message["tool_calls"]]
    assert re.search("tasks.yaml: (No such file|Permission denied)", call["result"])
    assert "import" not in call["result"]
    assert "0" in call["result"].splitlines()
    assert trial["diff"].endswith("+# seen\n")
    assert "+# seen" in cli("show", example, result["failed"][0]).out
    assert result["cost_usd"] > 0


@pytest.mark.parametrize(
    ("editable", "called"),
    [("skills/notes/", "notes"), ("plugin/skills/notes/", "desk:notes"), ("./", "notes")],
)
def test_a_skill_is_offered_wherever_it_is_kept(cli, server, agent_eval, editable, called):
    text = "---\nname: notes\ndescription: Takes notes.\n---\nWrite in green.\n"
    files = {f"{editable}SKILL.md": text, "plugin/.claude-plugin/plugin.json": '{"name": "desk"}'}
    steps = [tool("Skill", skill=called), bash("ls -A"), "Done."]
    server.script = lambda request: steps[len(tools_used(request))]
    graders = [{"type": "skill_used", "required": True}]
    path = agent_eval(files=files, graders=graders)
    spec = json.loads(path.read_text())
    spec["app"]["files"] = [editable]
    path.write_text(json.dumps(spec))

    assert cli("run", path, "--json").json["score"] == 1
    assert "Write in green." in server.requests[-1].text
    assert r'".git\na.txt"' in server.requests[-1].text


def test_later_turns_continue_the_session(cli, server, agent_eval):
    server.script = lambda request: "Done."
    case = {"follow_ups": ["And again."], "history": [{"role": "user", "content": "Earlier."}]}

    result = cli("run", agent_eval(case, system="prompt.md"), "--json").json

    assert result["score"] == 1
    for said in ("Earlier.", "Help.", "And again.", "Answer briefly."):
        assert server.requests[-1].text.count(said) == 1


def test_running_out_of_turns_is_a_failure_of_the_app(cli, server, agent_eval):
    server.script = lambda request: bash("true")
    path = agent_eval(max_turns=2)

    assert cli("run", path, "--json").json["score"] == 0
    assert list(table(path, "trials").outcome) == ["cut_off"]


def test_an_outage_is_no_score(cli, server, agent_eval):
    server.script = lambda request: Fail(529) if len(server.requests) <= 4 else "Done."

    assert cli("run", agent_eval(), "--json").json["score"] == 1


def test_a_skill_creator_suite_is_judged_on_what_the_agent_did(cli, server, agent_eval):
    def script(request):
        if not request.schema:
            return "Done." if tools_used(request) else bash("tr a-z A-Z < evals/in.txt > out.txt")
        verdict = "yes" if "+SHOUT" in request.user and "is blue" not in request.system else "no"
        return {"c1": {"evidence": "", "verdict": verdict, "reason": ""}}

    server.script = script
    shared = {"expected_output": "Capitals.", "files": ["evals/in.txt"]}
    evals = [
        {"prompt": f"Make it {how}.", "expectations": [f"out.txt is {how}."], **shared}
        for how in ("loud", "blue")
    ]
    files = {
        "notes/evals/evals.json": json.dumps({"evals": evals}),
        "notes/evals/in.txt": "shout\n",
    }
    files["notes/SKILL.md"] = "---\nname: notes\ndescription: Takes notes.\n---\nBe loud.\n"
    judge = {"type": "rubric", "model": "claude-opus-5-6", "criteria": ["It fits the reference."]}
    path = agent_eval(files=files, graders=[judge | {"sees": ["reference", "diff"]}])
    spec = json.loads(path.read_text()) | {"cases": [{"path": "notes/evals/"}], "budget_usd": 5}
    spec["app"]["files"] = ["notes/"]
    path.write_text(json.dumps(spec))

    result = cli("run", path, "--json", "--sealed").json

    assert (result["scored"], result["score"]) == (2, 0.5)
