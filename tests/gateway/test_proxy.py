"""One attempt at a time, through the real proxy to the strict server."""

import asyncio
import json

import pytest

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import ToolCall
from evalclimb.ground.base.errors import KeyRefusedError, ServiceError
from tests.apps.conftest import attempts
from tests.conftest import DUMMY_KEY, NOWHERE
from tests.gateway.conftest import billed_usd
from tests.scripted import (
    DROP,
    END_EARLY,
    HANG,
    OPENROUTER_FLAGS,
    Fail,
    FailMidway,
    Say,
    ScriptedServer,
    use_tool,
)

APIS = ["messages", "chat", "responses"]
TOOL_LOOPS = {
    "messages": """
use = {"type": "tool_use", "id": "toolu_find", "name": "find", "input": {"order": 7}}
result = {"type": "tool_result", "tool_use_id": "toolu_find", "content": "shipped"}
more = {"messages": [asked, {"role": "assistant", "content": [use]},
                     {"role": "user", "content": [result]}]}""",
    "chat": """
use = {"id": "toolu_find", "function": {"name": "find", "arguments": '{"order": 7}'}}
more = {"messages": [asked, {"role": "assistant", "tool_calls": [use]},
                     {"role": "tool", "tool_call_id": "toolu_find", "content": "shipped"}]}""",
    "responses": """
use = {"type": "function_call", "call_id": "toolu_find", "name": "find", "arguments": "{}"}
result = {"type": "function_call_output", "call_id": "toolu_find", "output": "shipped"}
more = {"input": [asked, use, result]}""",
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_each_api_gives_its_true_cost_steps_and_tool_calls(provider, calling_app, api, stream):
    provider.thinking_tokens = None
    replies = iter(["a question of delivery", use_tool("find", order=7), "It has shipped."])
    provider.script = lambda request: next(replies)
    body = f"""
asked = {{"role": "user", "content": "Where is 7?"}}
{TOOL_LOOPS[api]}
ask("Classify this.", {api!r}, stream={stream})
ask("Where is 7?", {api!r}, stream={stream})
assert '"choices": []' not in ask("", {api!r}, stream={stream}, **more), "nobody asked for usage"
return "It has shipped."
"""
    [trial] = attempts(calling_app(body))

    assert (trial.outcome, trial.calls) == ("answered", 3), trial.error
    assert trial.cost_usd == pytest.approx(billed_usd(provider))
    assert [it.text for it in trial.transcript] == ["a question of delivery", "", "It has shipped."]
    found = ToolCall(name="find", arguments={"order": 7}, result="shipped")
    assert trial.output.tool_calls == [found]


def test_inner_steps_stay_out_of_the_history_of_a_later_turn(provider, calling_app):
    provider.script = lambda request: "a private note"
    path = calling_app(
        "ask('Think.')\nreturn json.dumps([it['text'] for it in request['history']])"
    )
    [trial] = attempts(path, Case(id="c", input="one", follow_ups=("two",)))
    assert json.loads(trial.answer) == ["one", "[]"]
    assert [it.text for it in trial.transcript].count("a private note") == 2


SHOW_SETTINGS = """
ask("hi")
said = {"variables": dict(os.environ), "file": open(".env").read()}
if os.path.exists("/proc/self/environ"):  # a fork has its parent's there
    said["inherited"] = open("/proc/self/environ").read()
return json.dumps(said)[::-1]  # out of sight of the filter for secrets
"""


def test_the_app_holds_a_token_that_ends_with_its_trial_and_never_a_key(provider, calling_app):
    dotenv = "A=1\nexport OPENAI_API_KEY='key-in-the-file'\n# ANTHROPIC_API_KEY=an-old-key\n"
    app = {"env": {"ANTHROPIC_AUTH_TOKEN": "key-in-the-eval"}}
    first, second = attempts(calling_app(SHOW_SETTINGS, app=app, files={".env": dotenv}), "a", "b")

    seen = first.answer[::-1]
    keys = (DUMMY_KEY, "key-in-the-file", "an-old-key", "key-in-the-eval", "key-for-openai")
    assert [key for key in keys if key in seen] == []
    assert json.loads(seen)["file"].startswith("A=1\nexport OPENAI_API_KEY=sk-")
    assert provider.requests[0].headers["authorization"] == f"Bearer {DUMMY_KEY}"
    assert first.answer != second.answer
    assert not first.end_state


def test_a_token_of_a_finished_trial_is_refused(provider, calling_app):
    body = """
if request["input"] != "first":
    os.environ["ANTHROPIC_BASE_URL"] = urllib.request.urlopen(urllib.request.Request(
        os.environ["NOTES"], b"{}", {"content-type": "application/json"})).read().decode()[1:-1]
    return tried("again")
ask(os.environ["ANTHROPIC_BASE_URL"])
return "done"
"""
    provider.script = lambda it: provider.requests[0].user if it.path == "/notes" else "ok"
    path = calling_app(body, app={"env": {"NOTES": f"{provider.url}/notes"}})
    assert "401" in attempts(path, "first", "second")[1].answer
    assert len(provider.billed) == 1


LOAD_DOTENV = """
for line in open(".env"):
    name, _, value = line.strip().partition("=")
    os.environ[name] = value if %s else os.environ.get(name, value)
return ask("hi")
"""


@pytest.mark.parametrize("place", ["app.env", ".env", ".env that overrides", "app.base_url"])
def test_a_call_goes_where_the_app_would_have_sent_it(calling_app, monkeypatch, place):
    with ScriptedServer() as own:
        dotenv = f"ANTHROPIC_BASE_URL={own.url}\nANTHROPIC_API_KEY=key-in-the-file"
        app = {
            "app.env": {"env": {"ANTHROPIC_BASE_URL": own.url}},
            "app.base_url": {"base_url": own.url},
        }.get(place)
        if place == ".env":
            monkeypatch.delenv("ANTHROPIC_BASE_URL")
        overrides = place.endswith("overrides")
        files = {".env": f"ANTHROPIC_BASE_URL={NOWHERE}" if app else dotenv}
        [trial] = attempts(calling_app(LOAD_DOTENV % overrides, app=app, files=files))

    assert (trial.calls, trial.cost_usd) == (1, pytest.approx(billed_usd(own))), trial.error
    key = "key-in-the-file" if overrides else DUMMY_KEY
    assert own.requests[0].headers["authorization"] == f"Bearer {key}"


@pytest.mark.parametrize("has_key", [True, False])
def test_a_key_does_not_go_to_the_address_of_another_program(calling_app, monkeypatch, has_key):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ScriptedServer() as own:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{own.url}/v1")
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        files = {
            ".env" if has_key else "config/.env": "OPENAI_API_KEY=key-of-the-app",
            "tools/other/.env": f"OPENAI_BASE_URL={NOWHERE}\nOPENAI_API_KEY=key-of-another",
        }
        [trial] = attempts(calling_app("return ask('hi', 'chat')", files=files))

    assert trial.outcome == "answered", trial.error
    assert own.requests[0].headers["authorization"] == "Bearer key-of-the-app"


def test_an_app_that_drops_the_path_of_its_address_is_known_by_its_key(provider, calling_app):
    body = """
os.environ["OPENAI_BASE_URL"] = urllib.parse.urljoin(os.environ["OPENAI_BASE_URL"], "/v1")
return ask("hi", "chat")"""
    assert attempts(calling_app(body))[0].cost_usd == pytest.approx(billed_usd(provider))


def test_the_gateway_and_not_the_app_goes_through_the_proxy(provider, calling_app, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://models.invalid")
    [trial] = attempts(calling_app("return ask('hi')"))
    assert trial.cost_usd == pytest.approx(billed_usd(provider)), trial.error
    assert provider.requests[0].headers["host"] == "models.invalid"


def test_an_app_with_an_address_of_its_own_is_told_how_to_get_the_key(provider, calling_app):
    provider.script = lambda it: "ok" if DUMMY_KEY in it.headers["authorization"] else Fail(401)
    body = f"os.environ['ANTHROPIC_BASE_URL'] = {provider.url!r}\nreturn ask('hi')"
    assert "app.gateway: false" in attempts(calling_app(body))[0].error
    assert attempts(calling_app(body, app={"gateway": False}))[0].outcome == "answered"


@pytest.mark.parametrize(
    ("report", "more_usd"),
    [
        ("'usage': usage, 'model': 'claude-sonnet-5-6'", 0),
        ("'cost_usd': 0.0001", 0),
        (
            "'usage': usage | {'output_tokens': 120}, 'model': 'claude-sonnet-5-6'",
            1e-3,
        ),
        ("'cost_usd': 0.0506", 0.05),
    ],
)
def test_a_report_adds_only_what_the_gateway_did_not_see(provider, calling_app, report, more_usd):
    provider.script = lambda request: Say("ok", usage={"input_tokens": 100, "output_tokens": 10})
    body = f"ask('a')\nusage = json.loads(ask('b'))['usage']\nreturn {{'answer': 'x', {report}}}"
    [trial] = attempts(calling_app(body))
    assert (trial.calls, trial.input_tokens) == (2, 200)
    assert trial.cost_usd == pytest.approx(0.0006 + more_usd)


@pytest.mark.parametrize(("report", "usd"), [("", None), ("'cost_usd': 0.25", 0.25)])
def test_an_unpriced_model_costs_what_the_app_says_or_is_unknown(
    provider, calling_app, report, usd
):
    body = f"ask('hi', model='house-model')\nreturn {{'answer': 'x', {report}}}"
    assert attempts(calling_app(body))[0].cost_usd == usd


def test_searches_and_a_cache_of_an_hour_cost_more(provider, calling_app):
    usage = {
        "output_tokens": 0,
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
        "server_tool_use": {"web_search_requests": 3},
    }
    provider.script = lambda request: Say("ok", usage=usage)
    [trial] = attempts(calling_app("return ask('hi', stream=True)"))
    assert trial.cost_usd == pytest.approx(1000 * 4 / 1e6 + 3 * 0.01)


def test_a_count_of_tokens_is_free_and_an_embedding_is_not(provider, calling_app):
    body = """
post("OPENAI", "/embeddings", {"model": "text-embedding-3-small", "input": "Where is 7?"})
return post("ANTHROPIC", "/v1/messages/count_tokens?beta=true", {"model": "claude-sonnet-5-6"})"""
    [trial] = attempts(calling_app(body, budget_usd=1))
    assert json.loads(trial.answer)["input_tokens"] > 0
    assert (trial.calls, trial.cost_usd) == (1, pytest.approx(billed_usd(provider)))
    assert len(trial.transcript) == 1


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("messages", Fail(529)),
        ("chat", Fail(429)),
        ("responses", DROP),
        *((api, END_EARLY) for api in APIS),
        *((api, FailMidway("server_error")) for api in APIS),
    ],
)
def test_an_outage_is_never_a_score_whatever_the_app_makes_of_it(provider, calling_app, api, reply):
    provider.script = lambda request: reply if request.user == "hi" else "ok"
    body = f"""
tried("hi", {api!r}, stream=True)
if request["input"] == "crash":
    raise RuntimeError("no reply")
return ask("Apologise.")"""
    for trial in attempts(calling_app(body), "swallow", "crash"):
        assert (trial.outcome, trial.fault, trial.transient) == (
            "api_error",
            "infrastructure",
            True,
        )


def test_a_retry_that_gets_through_counts_and_waits_as_it_was_told(provider, calling_app):
    replies = iter([Fail(429, {"retry-after-ms": "300"}), "ok"])
    arrivals = []

    def script(request):
        arrivals.append(provider.messages.clock())
        return next(replies)

    provider.script = script
    [trial] = attempts(calling_app("tried('hi')\nreturn ask('hi')"))
    assert (trial.outcome, trial.calls) == ("answered", 2)
    assert arrivals[1] - arrivals[0] >= 0.3


def test_an_app_that_retries_for_ever_is_stopped(provider, calling_app):
    provider.script = lambda request: Fail(429, {"retry-after-ms": "50"})
    body = "while '400' not in tried('hi'): pass\nreturn 'Sorry.'"
    [trial] = attempts(calling_app(body, faults={"silence_s": 0.3}))
    assert (trial.fault, trial.transient, "429" in trial.error) == ("infrastructure", True, True)


def test_a_timeout_that_the_app_swallows_is_no_score(provider, calling_app):
    provider.script = lambda request: HANG if request.user == "hi" else "ok"
    body = "import socket\nsocket.setdefaulttimeout(1)\ntried('hi')\nreturn ask('Apologise.')"
    [trial] = attempts(calling_app(body))
    assert (trial.outcome, trial.fault) == ("timed_out", "infrastructure")


def test_a_retry_counts_though_the_call_that_it_replaces_is_answered_late(provider, calling_app):
    retried = asyncio.Event()

    async def script(request):
        if len(provider.requests) == 1:
            await retried.wait()
        retried.set()
        return "ok"

    provider.script = script
    body = """
import socket
socket.setdefaulttimeout(1)
tried("hi")
socket.setdefaulttimeout(None)
answer = ask("hi")
ask("And then?")
return answer"""
    [trial] = attempts(calling_app(body))
    assert (trial.outcome, trial.calls) == ("answered", 3), trial.error


def test_a_provider_that_hangs_is_at_fault_and_an_app_that_hangs_is_too(provider, calling_app):
    provider.script = lambda request: HANG if request.user == "provider" else "ok"
    body = "ask(request['input'])\nimport time; time.sleep(60)"
    slow_provider, slow_app = attempts(calling_app(body, app={"timeout_s": 2}), "provider", "app")
    assert (slow_provider.outcome, slow_provider.fault) == ("timed_out", "infrastructure")
    assert (slow_app.outcome, slow_app.fault, slow_app.cost_usd > 0) == ("timed_out", "app", True)


def test_a_rejected_request_is_the_apps_own_fault(provider, calling_app):
    provider.script = lambda request: Fail(400, message="prompt is too long")
    body = "return (ask if request['input'] == 'crash' else tried)('hi')"
    crashed, handled = attempts(calling_app(body), "crash", "handle")
    assert (crashed.outcome, crashed.fault, handled.outcome) == ("bad_request", "app", "answered")
    assert "prompt is too long" in crashed.error


def test_a_crash_keeps_its_cost_and_its_steps(provider, calling_app):
    [trial] = attempts(calling_app("ask('hi')\n1 / 0"))
    assert (trial.outcome, trial.transcript[0].text) == ("app_crash", "ok")
    assert trial.cost_usd == pytest.approx(billed_usd(provider))


@pytest.mark.parametrize(
    ("reply", "outcome"), [(OPENROUTER_FLAGS, "refused"), (Say("o", "error"), "api_error")]
)
def test_moderation_is_a_refusal_and_a_reply_that_broke_off_is_not_scored(
    provider, calling_app, reply, outcome
):
    provider.script = lambda request: reply
    assert attempts(calling_app("return ask('hi', 'chat')"))[0].outcome == outcome


def test_another_models_answer_is_not_scored(provider, calling_app):
    provider.script = lambda request: Say("ok", model="claude-haiku-5-5")
    [trial] = attempts(calling_app("return ask('hi')"))
    assert (trial.outcome, trial.fault) == ("wrong_model", "infrastructure")


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Fail(401, message=f"bad key {DUMMY_KEY}"), KeyRefusedError),
        (Fail(429, code="enforced_spend_limit_reached"), ServiceError),
    ],
)
def test_what_no_retry_cures_stops_the_run_though_the_app_hides_it(
    provider, calling_app, reply, error
):
    provider.script = lambda request: reply
    with pytest.raises(error) as stopped:
        attempts(calling_app("tried('a')\ntried('b')\nreturn 'Sorry.'"))
    assert (len(provider.requests), DUMMY_KEY in str(stopped.value)) == (1, False)
