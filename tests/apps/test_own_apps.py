import json
import re
import sys

import pytest
from aiohttp import web

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, Output, ToolCall
from evalclimb.ground.base.errors import InputError, ServiceError
from tests.apps.conftest import attempts
from tests.conftest import NOWHERE
from tests.evals import odd_rows, table
from tests.scripted import DROP, HANG, Fail

ECHO = """
import json
def answer(request):
    print("chatter")
    return {
        "answer": json.dumps(request),
        "tool_calls": [{"name": "search", "arguments": {"q": 1}, "result": ["a"]}],
        "context": ["a passage"],
        "usage": {"input_tokens": 1000, "output_tokens": 100, "service_tier": "standard"},
    }
if __name__ == "__main__":
    print(json.dumps(answer(json.loads(input()))))
"""


@pytest.mark.parametrize("kind", ["python", "in-process", "command", "url"])
def test_every_kind_gets_the_same_json_and_no_expected_answer(
    kind, server, write_eval, monkeypatch
):
    monkeypatch.setenv("APP_TOKEN", "token-from-environment")
    namespace = {"__name__": "echo"}
    exec(ECHO, namespace)
    server.script = lambda request: web.json_response(namespace["answer"](request.body))
    app = {
        "python": {"python": "app.py:answer"},
        "in-process": {"python": "app.py:answer", "isolation": "none"},
        "command": {"command": [sys.executable, "app.py"]},
        "url": {"url": server.url, "headers": {"Authorization": "Bearer ${APP_TOKEN}"}},
    }[kind] | {"files": ["prompt.md"], "model": "claude-haiku-5-5", "effort": "low"}
    case = Case(
        id="c",
        input="$(ls) `x` {{y}}",
        history=(Message(role="user", text="before"),),
        expected="the answer",
        logged=Output(answer="the logged answer"),
        tags=("a tag",),
    )

    [trial] = attempts(
        write_eval(app=app, files={"app.py": ECHO}), case, files={"prompt.md": "New."}
    )

    assert json.loads(trial.answer) == {
        "input": "$(ls) `x` {{y}}",
        "history": [{"role": "user", "text": "before", "tool_calls": []}],
        "files": {"prompt.md": "New."},
        "model": "claude-haiku-5-5",
        "effort": "low",
        "labels": [],
    }
    assert (trial.context, trial.output.tool_calls[0].result) == (("a passage",), '["a"]')
    assert trial.cost_usd == pytest.approx(0.00015)
    if kind == "url":
        assert server.requests[0].headers["authorization"] == "Bearer token-from-environment"


def test_an_app_that_reports_no_usage_costs_unknown(python_app):
    [trial] = attempts(python_app("async def answer(request): return 'hi'"))
    assert (trial.answer, trial.cost_usd) == ("hi", None)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return 1 / 0", "ZeroDivisionError"),
        ("import os; os._exit(9)", "code 9"),
        ("return None", "should return text"),
        ("return {'text': 'x'}", "no `answer`"),
        ("return 'x' * 11_000_000", "limit of 10 MB"),
        ("while True: print('x' * 100_000)", "limit of 10 MB"),
    ],
)
def test_a_crash_is_an_outcome_with_its_cause(python_app, body, said):
    [trial] = attempts(python_app(f"def answer(request):\n    {body}"))
    assert (trial.outcome, trial.transient) == ("app_crash", False)
    assert said in trial.error


@pytest.mark.parametrize("settings", [{}, {"isolation": "none"}])
@pytest.mark.parametrize("code", ["def answer(r): 1 / 0", "async def answer(r): 1 / 0", "1 / 0"])
def test_a_traceback_holds_only_the_apps_frames(write_eval, settings, code):
    app = {"python": "app.py:answer"} | settings
    [trial] = attempts(write_eval(app=app, files={"app.py": code}))
    assert re.findall(r'File ".*?([^/]*)"', trial.error) == ["app.py"]


@pytest.mark.parametrize(
    ("code", "said"),
    [("def other(): ...", "no function answer"), ("import not_installed", "not_installed")],
)
def test_an_app_that_cannot_load_is_bad_input(python_app, code, said):
    with pytest.raises(InputError, match=said):
        attempts(python_app(code))


def test_a_missing_program_is_bad_input(write_eval):
    with pytest.raises(InputError, match="not on PATH"):
        attempts(write_eval(app={"command": ["no-such-program"]}))


@pytest.mark.slow
def test_an_sdk_error_in_the_app_is_an_api_error(server, python_app):
    server.script = lambda request: Fail(529)
    code = """
import anthropic
def answer(request):
    said = [{"role": "user", "content": "hi"}]
    anthropic.Anthropic(max_retries=0).messages.create(model="m", max_tokens=1, messages=said)
"""
    [trial] = attempts(python_app(code))
    assert (trial.outcome, trial.transient) == ("api_error", True)


def test_an_endpoint_is_not_followed_elsewhere_and_a_401_is_fatal(server, write_eval):
    path = write_eval(app={"url": server.url})
    server.script = lambda request: Fail(307, {"Location": f"{server.url}/elsewhere"})
    assert attempts(path)[0].outcome == "app_crash"
    assert len(server.requests) == 1
    server.script = lambda request: Fail(401)
    with pytest.raises(ServiceError):
        attempts(path)


def test_an_app_in_a_repository_reads_the_patched_file_and_its_dependencies(tmp_path, machine):
    files = {
        "src/shop/__init__.py": "",
        "src/shop/style.py": "SIGN = '!'",
        "src/shop/app.py": "from pathlib import Path\nfrom .style import SIGN\n"
        "ROOT = Path(__file__).resolve().parents[2]\n"
        "def answer(request):\n"
        "    names = ['prompts/p.md', 'node_modules/x']\n"
        "    return ''.join((ROOT / name).read_text() for name in names) + SIGN",
        "prompts/p.md": "old",
        "node_modules/x": " dependency",
        "evals/cases.csv": "input\nhi",
        "evals/eval.yaml": "name: x\ncases: [{path: cases.csv}]\n"
        "app: {python: ../src/shop/app.py:answer,"
        " files: [../prompts/p.md]}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    [trial] = attempts(tmp_path / "evals", files={"../prompts/p.md": "new"})

    assert trial.answer == "new dependency!", trial.error
    assert (tmp_path / "prompts/p.md").read_text() == "old"


@pytest.mark.parametrize(
    ("reply", "fault", "retried"),
    [
        (Fail(500), "app", False),
        (DROP, "app", False),
        (HANG, "app", False),
        (Fail(422), "app", False),
        (Fail(404), "app", False),
        (Fail(429), "infrastructure", True),
        (Fail(503), "infrastructure", True),
    ],
)
def test_an_endpoints_own_faults_are_told_from_those_around_it(
    server, write_eval, reply, fault, retried
):
    server.script = lambda request: reply
    [trial] = attempts(
        write_eval(app={"url": server.url, "timeout_s": 0.5 if reply is HANG else 60})
    )
    assert (trial.fault, trial.transient) == (fault, retried)


def test_an_endpoint_is_reached_through_the_proxy_unless_it_is_local(
    server, write_eval, monkeypatch
):
    server.script = lambda request: web.json_response(request.headers["host"])
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url)
    assert attempts(write_eval(app={"url": "http://app.invalid/"}))[0].answer == "app.invalid"
    monkeypatch.setenv("http_proxy", NOWHERE)
    assert attempts(write_eval(app={"url": server.url}))[0].outcome == "answered"


@pytest.mark.parametrize("before", [[], [{"role": "user", "content": "Question: hi"}]])
def test_a_transcript_that_the_app_returns_is_kept_whole(server, write_eval, before):
    call = {"id": "1", "function": {"name": "find", "arguments": '{"id": 7}'}}
    transcript = [
        {"role": "system", "content": "Be kind."},
        *before,
        {"role": "assistant", "content": "Which order?"},
        {"role": "user", "content": "It is this one: 7"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "shipped"},
        {"role": "assistant", "content": "It has shipped."},
    ]
    server.script = lambda request: web.json_response({"transcript": transcript})

    [trial] = attempts(write_eval(app={"url": server.url}))

    said = [message.text for message in trial.transcript]
    assert said == ["Which order?", "It is this one: 7", "", "It has shipped."]
    assert trial.answer == "It has shipped."
    assert trial.output.tool_calls == [ToolCall(name="find", arguments={"id": 7}, result="shipped")]


NOT_FOUND = """
class NotFound(Exception):
    status_code = 404

def answer(request):
    if any(number in request["input"] for number in %r):
        raise NotFound("No such order.")
    return {"answer": "yes", "contxt": []}
"""


def test_a_404_in_one_case_fails_one_trial_and_an_unknown_key_warns_once(prefect, cli, write_eval):
    app = {"python": "app.py:answer", "isolation": "none"}
    path = write_eval(odd_rows(20, part="train"), {"app.py": NOT_FOUND % ["Is 0"]}, app=app)

    done = cli("run", path, "--json")

    assert (done.code, done.json["app_failures"], done.json["scored"]) == (
        0,
        {"bad_request": 1},
        20,
    )
    assert done.err.count("Did you mean `context`?") == 1


@pytest.mark.parametrize("cases", [3, 200])
@pytest.mark.slow
def test_a_404_in_every_case_stops_the_run_with_its_cause(prefect, cli, write_eval, cases):
    app = {"python": "app.py:answer", "isolation": "none"}
    path = write_eval(odd_rows(cases, part="train"), {"app.py": NOT_FOUND % ["Is"]}, app=app)

    done = cli("run", path)

    assert (done.code, "404: No such order." in done.err) == (4, True)
    assert len(table(path, "trials")) < 50
