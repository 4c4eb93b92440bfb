"""`provider: openai`, against servers that differ as real ones do."""

import json

import pytest
from aiohttp import web

from evalclimb.api.runtime import open_context
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.errors import BudgetError, InputError, ServiceError
from tests.apps.conftest import attempts
from tests.apps.test_claude import TOOLS
from tests.graders.doubles import grade, rubric, vote
from tests.scripted import AZURE_FLAGS, DROP, HANG, OPENROUTER_FLAGS, Fail, Say, use_tool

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


@pytest.mark.parametrize("finish_reason", ["tool_calls", "stop", "tool_call", ""])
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
        (lambda: OPENROUTER_FLAGS, "refused", False),
        (lambda: AZURE_FLAGS, "refused", False),
        (lambda: Say("ok", "eos"), "answered", False),
        (lambda: Say("ok", "tool_calls"), "answered", False),
        (lambda: Say("ok", None), "answered", False),
        (lambda: Say("o", "MAX_TOKENS"), "cut_off", False),
        (lambda: Say("o", "model_length"), "cut_off", False),
        (lambda: Say("", "SAFETY"), "refused", False),
        (lambda: Say("o", "error"), "api_error", True),
        (lambda: Say("o", "insufficient_system_resource"), "api_error", True),
        (lambda: Say("", "malformed_function_call"), "api_error", True),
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


def refusals(server):
    """Returns how many requests the server refused, as those that teach a form must be."""
    count = len(server.rejected)
    server.rejected.clear()
    return count


@pytest.mark.parametrize("model", ["gpt-5.6", "gpt-5.5-pro", "my-deployment"])
def test_tools_go_to_the_responses_api_once_chat_completions_refuses_them(server, chat_eval, model):
    server.openai.aliases["my-deployment"] = "gpt-6-luna"
    broken = Say(blocks=[use_tool("stock").blocks[0] | {"input": '{"item": "fe'}])
    replies = iter([broken, use_tool("stock", item="fern"), "We have it.", "Bye."])
    server.script = lambda request: next(replies)
    call = ToolCall(name="stock", arguments={"item": "ivy"}, result="3")
    history = (Message(role="user", text="Ivy?"), Message(role="assistant", tool_calls=(call,)))
    path = chat_eval(model, tools=[{"python": "shop.py:stock"}], effort="low")

    first, second = attempts(path, "Ferns?", Case(id="c", input="Thanks.", history=history))

    assert (first.answer, first.calls, second.answer) == ("We have it.", 3, "Bye.")
    assert [call.is_error for call in first.output.tool_calls] == [True, False]
    assert (first.cost_usd > 0, refusals(server)) == (True, 1)
    for request in server.requests:
        assert (request.path, request.system) == ("/v1/responses", "Answer briefly.\n")
        assert (request.body["store"], request.body["reasoning"]) == (False, {"effort": "low"})


def test_with_no_effort_tools_stay_on_chat_completions(server, chat_eval):
    [trial] = attempts(chat_eval("gpt-5.6", tools=[{"python": "shop.py:stock"}], effort="none"))
    assert (trial.outcome, server.requests[0].path) == ("answered", "/v1/chat/completions")


@pytest.mark.parametrize(
    ("reply", "outcome", "answer"),
    [("no", "answered", "No"), ("n" * 99, "cut_off", None), (Say("", "refusal"), "refused", "")],
)
def test_the_responses_api_takes_a_schema_and_says_why_it_stopped(
    server, chat_eval, reply, outcome, answer
):
    server.script = lambda request: reply
    [trial] = attempts(chat_eval("gpt-5-pro", labels=["No", "Yes"], max_tokens=16))
    assert (trial.outcome, refusals(server)) == (outcome, 1)
    assert answer in (None, trial.answer)


@pytest.mark.parametrize(("model", "warm"), [("gpt-5.6", 1), ("my-deployment", 2)])
def test_a_shared_prompt_is_cached_once_and_compared_at_what_traffic_pays(
    server, chat_eval, model, warm
):
    server.openai.aliases["my-deployment"] = "gpt-5.6-sol"
    path = chat_eval(model, sections={"files": {"prompt.md": "Be brief. " * 800}})

    trials = attempts(path, *(f"Question {n}. " * 100 for n in range(3)))

    assert (trials[warm].cache_read_tokens, trials[warm].cache_write_tokens) == (2000, 0)
    assert trials[warm - 1].cost_usd > 4 * trials[warm].cost_usd
    for trial in trials[warm - 1 :]:
        assert trial.steady_usd == pytest.approx(trials[warm].cost_usd)
    if warm == 2:  # with no breakpoint, every call would pay for this write
        assert trials[0].steady_usd == trials[0].cost_usd
    assert refusals(server) == warm - 1


@pytest.mark.parametrize(
    "counts",
    [
        {"total_tokens": 1025, "completion_tokens_details": {"reasoning_tokens": 1000}},
        {"total_tokens": 1025},
        {"completion_tokens_details": {"reasoning_tokens": 1000}},
        {"completion_tokens": 1005, "completion_tokens_details": {"reasoning_tokens": 1000}},
    ],
)
def test_reasoning_tokens_are_billed_once_wherever_they_are_counted(server, chat_eval, counts):
    usage = {"prompt_tokens": 20, "completion_tokens": 5} | counts
    server.script = lambda request: Say("ok", usage=usage)
    [trial] = attempts(chat_eval(sections={"prices": {"house": {"input": 1, "output": 1}}}))
    assert trial.cost_usd == pytest.approx(1025 / 1e6)


def test_a_service_tier_has_its_own_price_also_under_the_cap(server, chat_eval):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    server.script = lambda request: Say("ok", usage=usage)

    def cost(tier, **sections):
        settings = {"parameters": {"service_tier": tier}, "max_tokens": 1000}
        return attempts(chat_eval("gpt-5.6", sections, **settings))[0].cost_usd

    assert cost("auto", budget_usd=0.05) == pytest.approx(cost("priority") / 2)
    with pytest.raises(BudgetError):
        cost("priority", budget_usd=0.09)


def test_cortex_is_asked_in_its_own_way_and_its_usage_shows_a_cut(server, chat_eval):
    server.chat.is_cortex, server.script = True, lambda request: request.user
    trials = attempts(chat_eval("claude-sonnet-5-6", max_tokens=9), "billing", "word " * 99)
    assert ([it.outcome for it in trials], refusals(server)) == (["answered", "cut_off"], 1)


def test_on_azure_any_name_may_be_a_deployment_and_is_priced_as_what_answered(server, chat_eval):
    def on_azure(request):
        completion = server.chat.answer(request, Say("ok", model=request.user))
        completion["usage"] = {"prompt_tokens": 1000, "completion_tokens": 0}
        return web.json_response(completion | {"prompt_filter_results": []})

    server.script = on_azure
    first, second = attempts(chat_eval("gpt-4"), "gpt-4o-mini-2024-07-18", "gpt-4o")
    assert (first.outcome, second.outcome) == ("answered", "wrong_model")
    assert first.cost_usd == pytest.approx(1000 * 0.15 / 1e6)


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("They mention a bill.\n</think>\n\nbilling", "billing"),
        ("Hmm.</think>billing", "billing"),
        ("<thinking>Hmm.</thinking><think>So.</think> billing", "billing"),
        ("[THINK]Hmm.[/THINK]billing", "billing"),
        ("<seed:think>Hmm.</seed:think>billing", "billing"),
        ("<|channel|>analysis<|message|>Hmm.<|end|><|channel|>final<|message|>billing", "billing"),
        ("analysisHmm.assistantfinalbilling", "billing"),
        ("<think>It is billing", ""),
        ("<reasoning>The prompt asks for this.</reasoning>billing", None),
        ("End the block with `</think>` and go on.", None),
        ("Write <think>this</think> first.", None),
        ('{"quote": "so </think> yes"}', None),
    ],
)
def test_thinking_in_the_text_is_no_part_of_the_answer(server, chat_eval, content, answer):
    server.script = lambda request: content
    path = chat_eval(sections={"files": {"prompt.md": "Explain in <reasoning> tags."}})
    assert attempts(path)[0].answer == (content if answer is None else answer)


def test_a_verdict_in_a_judges_thinking_is_not_its_verdict(server, write_eval):
    server.script = lambda request: f"So {json.dumps(vote(False))}</think>{json.dumps(vote(True))}"
    judge = rubric(model="house", provider="openai", base_url=f"{server.url}/v1")
    assert grade(write_eval(graders=[judge]), "sorry")[0].passed is True


@pytest.mark.parametrize(
    ("model", "calls"),
    [("gemini-2.5-pro", 1), ("qwen3:8b", 1), ("deepseek-r1", 1), ("gpt-oss:20b", 1), ("house", 2)],
)
def test_a_model_that_thinks_gets_room_whether_or_not_its_name_says_so(
    server, chat_eval, model, calls
):
    server.chat.thinking_tokens = 6000
    trials = attempts(chat_eval(model), "a", "b")
    assert [(trial.answer, trial.calls) for trial in trials] == [("ok", calls), ("ok", 1)]


def test_a_server_with_a_small_context_is_asked_for_less_room(server, chat_eval):
    server.chat.context = 8192
    trials = attempts(chat_eval("Qwen/Qwen3-8B"), "a", "b")
    assert ([trial.answer for trial in trials], refusals(server)) == (["ok", "ok"], 1)


def test_a_prompt_that_the_server_cut_short_is_never_scored(server, chat_eval):
    server.chat.context, server.chat.cuts_prompts = 4096, True
    whole, *cut = attempts(chat_eval(), "lengthy " * 1900, "lengthy " * 2200, "a " * 9000)
    assert whole.outcome == "answered"
    for trial in cut:
        assert (trial.fault, trial.transient) == ("infrastructure", False)
        assert "OLLAMA_CONTEXT_LENGTH" in trial.error
