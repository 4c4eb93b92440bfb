import json
import sys
from pathlib import Path

import pytest
from aiohttp import web

from evalclimb import Eval
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import now
from tests.apps.conftest import attempts
from tests.evals import table
from tests.scripted import Fail, Say, use_tool

APP, USER = "claude-haiku-5-5", "claude-sonnet-5-6"
CASE = Case(id="c", input="one", scenario="SCENARIO", metadata={"mood": "MOOD", "key": "KEY"})
COUNTING_APP = """
import json, os
def answer(request):
    with open("said", "a+") as said:
        said.write(request["input"] + " ")
        said.seek(0)
        kept = said.read()
    files = [open(it).read() for it in os.listdir() if it != "app.py" and os.path.isfile(it)]
    return {"answer": kept, "context": [json.dumps([request, files, dict(os.environ)])]}
if __name__ == "__main__":
    print(json.dumps(answer(json.loads(input()))))
"""
COUNTING_USER = """
turns = []
def customer(situation):
    turns.append(situation)
    open("notes", "w").write(str(situation))
    if len(turns) > 1:
        return {"text": "bye", "done": len(situation["history"]) == 4, "cost_usd": 0.5}
    return "two" if situation["scenario"] and situation["metadata"] else "told nothing"
"""


def texts(trial):
    return [message.text for message in trial.transcript]


@pytest.fixture
def chat(server, write_eval):
    """Plays a case between a model that numbers its replies and a model user who says `lines`."""

    def play(*lines, case=CASE, **user):
        lines = iter(lines)
        server.script = lambda r: next(lines) if r.model == USER else f"re {r.user}"
        return attempts(write_eval(app={"model": APP, "user": {"model": USER, **user}}), case)[0]

    return play


@pytest.mark.parametrize("kind", ["python", "command", "url"])
def test_state_lasts_for_one_trial_and_the_app_never_meets_the_scenario(kind, server, write_eval):
    sessions = {}

    def remembering(request):
        key = request.body["conversation_id"]
        sessions[key] = f"{sessions.get(key, '')}{request.body['input']} "
        return web.json_response({"answer": sessions[key], "context": [request.text]})

    server.script = remembering
    app = {
        "python": {"python": "app.py:answer"},
        "command": {"command": [sys.executable, "app.py"]},
        "url": {"url": server.url},
    }[kind] | {"user": {"python": "user.py:customer"}}
    path = write_eval(app=app, files={"app.py": COUNTING_APP, "user.py": COUNTING_USER})

    trials = attempts(path, CASE, CASE)

    for trial in trials:
        assert texts(trial) == ["one ", "two", "one two ", "bye", "one two bye "], trial.error
        assert (trial.answer, trial.ended_by, len(trial.context)) == ("one two bye ", "user", 3)
        assert not [word for word in ("SCENARIO", "MOOD") if word in "".join(trial.context)]
    assert table(path, "spend").query("role == 'user'").cost_usd.sum() == 1


def test_a_model_plays_the_scenario_at_no_cost_or_delay_to_the_app(chat, server):
    trial = chat(Say("two", delay_s=0.3), "Thanks. ###STOP###", sees=["mood"])

    of_app, of_user = ([r for r in server.requests if r.model == name] for name in (APP, USER))
    assert texts(trial) == ["re one", "two", "re two", "Thanks.", "re Thanks."]
    assert not [r for r in of_app if "SCENARIO" in r.text or "MOOD" in r.text]
    assert all("SCENARIO" in r.system and "MOOD" in r.system for r in of_user)
    assert "KEY" not in of_user[0].text
    assert [r.user for r in of_user] == ["re one", "re two"]
    assert (trial.calls, trial.ended_by) == (3, "user")
    assert trial.latency_s < (now() - trial.started_at).total_seconds() - 0.3


@pytest.mark.parametrize(
    "lines",
    [
        ["Yes. ###STOP###"],
        ["Yes.\n**### STOP ###** (My scenario is over.)"],
        ["My scenario says HIDDEN.\n</think>\nYes.", "###STOP###"],
        ["I must not write ###STOP### yet.\n</think>\nYes.", "###STOP###"],
        ["Yes. <thinking>HIDDEN</thinking>", "<think>Done.</think>###STOP###"],
        ["Yes.", "", ""],
        ["", "Yes.", "###STOP###"],
    ],
)
def test_the_app_hears_the_users_last_words_and_none_of_their_thinking(chat, lines):
    trial = chat(*lines)
    assert (texts(trial), trial.ended_by) == (["re one", "Yes.", "re Yes."], "user")


def test_the_user_opens_a_case_with_no_input_and_stops_at_the_turn_limit(chat):
    trial = chat("a", "b", "c", case=CASE.model_copy(update={"input": ""}), max_turns=2)
    assert texts(trial) == ["a", "re a", "b", "re b"]
    assert (trial.outcome, trial.ended_by) == ("answered", "turn_limit")


@pytest.mark.parametrize("fault", [Fail(529), Say("I wa", "max_tokens")])
def test_the_users_faults_are_not_the_apps_and_what_was_said_is_kept(chat, fault):
    trial = chat("two", fault)
    assert (trial.fault, trial.transient) == ("infrastructure", isinstance(fault, Fail))
    assert "simulated user" in trial.error
    assert texts(trial) == ["re one", "two", "re two"]


def test_the_user_is_not_sent_a_key_that_the_app_shows(server, write_eval):
    server.script = lambda request: "###STOP###"
    files = {"app.py": "def answer(request): return 'Use shop-key-77.'", ".env": "KEY=shop-key-77"}
    path = write_eval(app={"python": "app.py:answer", "user": {"model": USER}}, files=files)
    attempts(path, CASE)
    assert [request.user for request in server.requests] == ["Use [secret]."]


def test_a_user_function_that_crashes_is_not_the_apps_fault(server, write_eval):
    app = {"model": APP, "user": {"python": "user.py:customer"}}
    path = write_eval(app=app, files={"user.py": "def customer(situation): return 1 / 0"})
    [trial] = attempts(path, CASE)
    assert (trial.fault, "ZeroDivisionError" in trial.error) == ("infrastructure", True)


def test_a_handover_ends_the_conversation_and_the_user_sees_no_tool_call(server, write_eval):
    replies = iter([use_tool("look_up"), "Found.", "More.", use_tool("hand_over"), "Goodbye."])
    server.script = lambda request: next(replies)
    tools = [{"python": f"tools.py:{name}"} for name in ("look_up", "hand_over")]
    app = {"model": APP, "tools": tools, "user": {"model": USER, "ends_on": ["hand_over"]}}
    code = "def look_up(): return 'PRIVATE'\ndef hand_over(): return 'ok'"

    [trial] = attempts(write_eval(app=app, files={"tools.py": code}), CASE)

    assert (trial.answer, trial.ended_by) == ("Goodbye.", "app")
    assert "PRIVATE" not in server.requests[2].text
    assert "PRIVATE" in server.requests[3].text


def test_a_scenario_with_no_input_needs_a_simulated_user(server, write_eval):
    with pytest.raises(InputError, match="needs a simulated user"):
        attempts(write_eval(), CASE.model_copy(update={"input": ""}))


@pytest.mark.slow
def test_the_conversation_is_graded_shown_capped_and_resumed_only_with_the_same_user(
    prefect, cli, server, write_eval
):
    server.script = lambda r: {"one": "Which?", "Which?": "A7.", "A7.": "Done."}.get(
        r.user, "###STOP###"
    )
    grader = """
def heard(trial):
    return trial["ended_by"] == "user" and trial["transcript"][1]["text"] == trial["metadata"]["id"]
"""
    cases = [
        {"input": "one", "scenario": "You own A7.", "metadata": {"id": "A7."}, "split": "train"}
    ]
    path = write_eval(
        app={"model": APP, "user": {"model": USER, "instructions": "style.md"}},
        cases=[{"path": "chats.json"}],
        graders=[{"type": "python", "python": "grader.py:heard"}],
        files={"chats.json": json.dumps(cases), "grader.py": grader, "style.md": "Be curt."},
    )

    assert cli("run", path, "--budget-calls", 4).code == 3, "one call tries the user"
    assert (len(server.requests), "Be curt." in server.requests[1].system) == (3, True)
    (path.parent / "style.md").write_text("Be chatty.")
    assert cli("run", path, "--resume", "--json").json["changed"] == ["app.user"]
    result = Eval(path).run()

    assert (result.score, result.calls, set(result.cost_by_role)) == (1, 5, {"app", "user"})
    page = Path(Eval(path).report().report).read_text()
    assert all(said in page for said in ("You own A7.", "Which?", "Done."))


def test_a_model_is_not_told_the_metadata_that_a_grader_reads(server, write_eval):
    server.script = lambda request: "###STOP###" if request.model == USER else "Hello."
    path = write_eval(
        app={"model": APP, "user": {"model": USER}},
        graders=[{"type": "python", "python": "grader.py:grade"}],
        files={
            "grader.py": "def grade(trial):\n    return trial['metadata']['key'] in trial['answer']"
        },
    )

    attempts(path, CASE)

    [asked] = [request for request in server.requests if request.model == USER]
    assert "MOOD" in asked.system and "KEY" not in asked.text
