"""`provider: openai`, against servers that differ as real ones do."""

import json

import pytest
from aiohttp import web

from evalclimb.api.runtime import open_context
from evalclimb.ground.base.errors import InputError, ServiceError
from tests.apps.conftest import attempts
from tests.apps.test_claude import TOOLS
from tests.scripted import DROP, HANG, Fail, Say, use_tool

pytest.importorskip("openai", reason="needs the openai extra")


@pytest.fixture
def chat_eval(server, write_eval):
    def write(model="house", sections=None, **settings):
        address = {"provider": "openai", "base_url": f"{server.url}/v1"}
        app = {"model": model, "system": "prompt.md", **address, **settings}
        return write_eval(app=app, **{"files": {"shop.py": TOOLS}} | (sections or {}))

    return write


def test_parameters_pass_through_and_cached_tokens_are_priced_once(server, chat_eval):
    details = {"prompt_tokens_details": {"cached_tokens": 900}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10} | details
    server.script = lambda request: Say('{"label": "no"}', usage=usage, model="gpt-5-2025-08-07")
    settings = {"effort": "low", "temperature": 0, "parameters": {"seed": 7}}

    [trial] = attempts(chat_eval("gpt-5", labels=["No", "Yes"], **settings))

    [request] = server.requests
    sent = [request.body[key] for key in ("reasoning_effort", "temperature", "seed")]
    assert (sent, request.system) == (["low", 0, 7], "Answer briefly.\n")
    assert (trial.answer, trial.outcome, trial.input_tokens) == ("No", "answered", 100)
    assert trial.cost_usd == pytest.approx((100 * 1.25 + 900 * 0.125 + 10 * 10) / 1e6)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"parameters": {"messages": []}}, "evalclimb sets messages itself"),
        ({"parameters": {"max_tokens": "many"}}, "whole number"),
        ({"model": "local:a/b", "temperature": 0.7}, "greedily"),
        ({"url": "http://127.0.0.1:9", "temperature": 0}, "need a model as the app"),
    ],
)
def test_a_parameter_that_would_not_apply_is_refused(chat_eval, settings, problem):
    with pytest.raises(InputError, match=problem):
        open_context(chat_eval(**settings))


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_the_token_limit_holds_under_either_name(server, chat_eval, limit):
    server.chat.limit, server.script = limit, lambda request: "word " * 99
    trials = attempts(chat_eval(parameters={"max_tokens": 5}), "a", "b")
    assert [(trial.outcome, len(trial.answer)) for trial in trials] == [("cut_off", 20)] * 2
    assert len(server.rejected) == (limit == "max_completion_tokens")
    server.rejected.clear()


@pytest.mark.parametrize("place", ["content", "reasoning", "reasoning_content"])
def test_reasoning_is_no_part_of_the_answer(server, chat_eval, place):
    server.chat.reasoning_in = place
    assert attempts(chat_eval())[0].answer == "ok"


def test_a_reply_without_usage_has_an_unknown_cost(server, chat_eval):
    server.chat.reports_usage = False
    assert attempts(chat_eval("gpt-5"))[0].cost_usd is None


def test_a_server_that_ignores_the_schema_is_named_once(server, chat_eval, caplog):
    server.chat.honours_schemas, server.script = False, lambda request: "I would say yes."
    trials = attempts(chat_eval(labels=["yes", "no"]), "a", "b")
    assert trials[0].answer == "I would say yes."
    assert caplog.text.count("ignored the JSON schema") == 1


@pytest.mark.parametrize("finish_reason", ["tool_calls", "stop"])
def test_the_tool_loop_tells_the_model_of_arguments_that_do_not_parse(
    server, chat_eval, finish_reason
):
    broken = Say(blocks=[use_tool("stock").blocks[0] | {"input": '{"item": "fe'}])
    replies = iter([broken, use_tool("stock", item="fern"), "We have it."])
    server.script = lambda request: next(replies)
    server.chat.ends_tool_calls_with, server.chat.reasoning_in = finish_reason, "reasoning_content"

    [trial] = attempts(chat_eval(tools=[{"python": "shop.py:stock"}]))

    failed, worked = trial.output.tool_calls
    assert failed.is_error
    assert "not a JSON object" in server.requests[1].user
    assert (json.loads(worked.result), trial.answer) == ({"calls": 1}, "We have it.")
    assert server.requests[2].body["messages"][-2]["reasoning_content"] == "Hmm."


@pytest.mark.parametrize(
    ("reply", "outcome", "transient"),
    [
        (lambda: Say(stop_reason="refusal"), "refused", False),
        (lambda: Fail(400), "bad_request", False),
        (lambda: Fail(429), "api_error", True),
        (lambda: Fail(503), "api_error", True),
        (lambda: DROP, "api_error", True),
        (lambda: HANG, "timed_out", True),
        (lambda: web.Response(text="<html>"), "api_error", True),
        (lambda: web.json_response({"choices": []}), "api_error", True),
        (lambda: web.json_response({"error": {"code": 400}}), "bad_request", False),
    ],
)
def test_a_fault_is_classed_and_the_sdk_does_not_retry(
    server, chat_eval, reply, outcome, transient
):
    server.script = lambda request: reply()
    faults = {"silence_s": 0.3 if outcome == "timed_out" else 30}
    [trial] = attempts(chat_eval(sections={"faults": faults}))
    assert (trial.outcome, trial.transient, len(server.requests)) == (outcome, transient, 1)


def test_an_empty_account_is_fatal_though_it_comes_as_a_429(server, chat_eval):
    server.script = lambda request: Fail(429, code="insufficient_quota")
    with pytest.raises(ServiceError, match="spend limit"):
        attempts(chat_eval())


def test_each_providers_key_goes_to_its_own_address_alone(
    server, chat_eval, write_eval, monkeypatch
):
    attempts(chat_eval())
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-for-openai")
    attempts(chat_eval())
    attempts(write_eval())

    keyless, to_openai, to_claude = (str(request.headers) for request in server.requests)
    assert "sk-" not in keyless
    assert ("sk-dummy-for-openai" in to_openai, "sk-ant" in to_openai) == (True, False)
    assert ("sk-dummy-for-openai" in to_claude, "sk-ant" in to_claude) == (False, True)


@pytest.mark.parametrize(
    ("speaks", "provider", "path", "advice"),
    [
        ("chat", "anthropic", "", "`provider: openai` and `base_url: {}/v1`"),
        ("chat", "anthropic", "/v1", "`provider: openai` and `base_url: {}/v1`"),
        ("messages", "openai", "/v1", "`provider: anthropic` and `base_url: {}`"),
        ("chat", "openai", "", "`provider: openai` and `base_url: {}/v1`"),
    ],
)
def test_an_address_that_speaks_another_api_gets_the_right_settings(
    server, chat_eval, speaks, provider, path, advice
):
    server.apis = {speaks}
    with pytest.raises(InputError) as refused:
        attempts(chat_eval(provider=provider, base_url=server.url + path))
    assert advice.format(server.url) in str(refused.value)


def test_an_unknown_model_is_not_blamed_on_the_address(server, chat_eval):
    server.script = lambda request: Fail(404)
    with pytest.raises(ServiceError, match="model's name"):
        attempts(chat_eval())
