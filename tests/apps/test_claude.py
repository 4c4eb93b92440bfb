import json
import sys

import pytest
from aiohttp import web

from evalclimb.engine.models.model import Usage
from evalclimb.engine.models.names import same_model
from evalclimb.engine.models.prices import cost_usd
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.errors import BudgetError, InputError, ServiceError
from tests.apps.conftest import attempts
from tests.scripted import DROP, END_EARLY, HANG, OVERLOAD_MIDWAY, Fail, FailMidway, Say, use_tool

HAIKU = {"model": "claude-haiku-5-5", "system": "prompt.md"}
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "signed"}
TOOLS = '''
from typing import Literal
calls = 0

def stock(item: str, size: Literal["s", "l"] = "s"):
    """From the docstring."""
    global calls
    calls += 1
    if item == "moon":
        raise LookupError("not sold here")
    open("asked.txt", "w").write(item)
    return {"calls": calls}
'''


def test_the_request_has_effort_labels_and_a_cached_system_prompt(server, write_eval):
    usage = {"input_tokens": 10, "output_tokens": 20, "cache_read_input_tokens": 1000}
    blocks = [THINKING, {"type": "text", "text": '{"label": "No"}'}]
    server.script = lambda request: Say(blocks=blocks, usage=usage)
    text = "{{x}} {% y %} {# z ${HOME}"

    [trial] = attempts(write_eval(app=HAIKU | {"effort": "low", "labels": ["No", "007"]}), text)

    [request] = server.requests
    assert request.user == text
    assert request.body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert request.body["output_config"]["effort"] == "low"
    assert request.schema["properties"]["label"]["enum"] == ["No", "007"]
    assert not {"temperature", "tool_choice"} & set(request.body)
    assert (trial.answer, trial.served_model) == ("No", "claude-haiku-5-5")
    assert trial.cost_usd == pytest.approx((10 * 0.10 + 20 * 0.50 + 1000 * 0.01) / 1e6)


@pytest.mark.parametrize("max_tokens", [100, 30_000], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("reply", "outcome", "transient"),
    [
        (Say("fine"), "answered", False),
        (Say(stop_reason="model_context_window_exceeded"), "cut_off", False),
        (Say("{", stop_reason="schema_enforcement_failed"), "api_error", True),
        *[(Fail(status), "api_error", True) for status in (408, 409, 429, 500, 529)],
        (Fail(400), "bad_request", False),
        (Fail(400, {"x-should-retry": "true"}), "api_error", True),
        (Fail(500, {"x-should-retry": "false"}), "api_error", False),
        (
            Say(blocks=[{"type": "tool_use", "input": {}}], stop_reason="tool_use"),
            "api_error",
            True,
        ),
        (DROP, "api_error", True),
        (END_EARLY, "api_error", True),
        (OVERLOAD_MIDWAY, "api_error", True),
        (HANG, "timed_out", True),
    ],
)
def test_a_fault_is_classed_and_the_sdk_does_not_retry(
    server, write_eval, max_tokens, reply, outcome, transient
):
    server.script = lambda request: reply
    faults = {"silence_s": 0.5 if reply is HANG else 30}

    [trial] = attempts(write_eval(app=HAIKU | {"max_tokens": max_tokens}, faults=faults))

    assert (trial.outcome, trial.transient, len(server.requests)) == (outcome, transient, 1)


def test_a_stream_that_ends_early_gives_no_answer_but_is_paid_for(server, write_eval):
    server.script = lambda request: END_EARLY
    [trial] = attempts(write_eval(app=HAIKU | {"effort": "high"}))
    assert trial.answer == ""
    assert trial.cost_usd > 0


@pytest.mark.parametrize("code", ["enforced_spend_limit_reached", "contract_spend_limit_reached"])
def test_a_spend_cap_is_fatal_though_it_comes_as_a_429(server, write_eval, code):
    server.script = lambda request: Fail(429, code=code)
    with pytest.raises(ServiceError, match="spend limit"):
        attempts(write_eval())


def test_a_missing_key_is_named(write_eval, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ServiceError, match="Set ANTHROPIC_API_KEY"):
        attempts(write_eval())


@pytest.mark.parametrize("address", ["127.0.0.1:9", "ftp://127.0.0.1:9"])
def test_an_address_that_is_not_http_is_bad_input_not_an_outage(write_eval, monkeypatch, address):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", address)
    with pytest.raises(InputError, match="must start with http"):
        attempts(write_eval())


def test_an_unpriced_model_costs_unknown_until_the_eval_prices_it(server, write_eval):
    server.script = lambda request: Say("ok", usage={"input_tokens": 1000, "output_tokens": 100})
    app = {"model": "house-model"}
    assert attempts(write_eval(app=app))[0].cost_usd is None
    priced = write_eval(app=app, prices={"house-model": {"input": 1, "output": 10}})
    assert attempts(priced)[0].cost_usd == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("model", "version", "input_usd"),
    [
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock-2023-05-31", 1.1),
        ("eu.anthropic.claude-opus-4-6-v1", "bedrock-2023-05-31", 5.5),
        ("us.anthropic.claude-sonnet-5-6", "2026-10-21", 2.2),
        ("global.anthropic.claude-opus-5-6", "2026-10-21", 4),
    ],
)
def test_bedrock_gets_the_version_that_the_model_needs_and_has_its_own_prices(
    server, write_eval, monkeypatch, model, version, input_usd
):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    served = model.partition("anthropic.")[2].partition("-v1")[0]
    server.script = lambda request: Say("ok", model=served, usage={"input_tokens": 1000})

    [trial] = attempts(
        write_eval(app={"model": model, "provider": "bedrock", "base_url": server.url})
    )

    [request] = server.requests
    assert request.headers["authorization"].startswith("AWS4-HMAC-SHA256")
    assert "x-api-key" not in request.headers
    assert request.body["anthropic_version"] == version
    assert (trial.outcome, trial.cost_usd) == ("answered", pytest.approx(input_usd / 1000))


@pytest.mark.parametrize(("model", "usd"), [("claude-sonnet-5-6", 0.1), ("claude-opus-5-6", 0.2)])
def test_a_cache_read_costs_a_twentieth_on_the_newest_models(server, write_eval, model, usd):
    server.script = lambda request: Say("ok", usage={"cache_read_input_tokens": 1_000_000})
    assert attempts(write_eval(app={"model": model}))[0].cost_usd == pytest.approx(usd)


def test_there_is_room_for_default_thinking_and_a_limit_that_it_uses_up_is_a_cut_off(
    server, write_eval
):
    server.thinking_tokens = 9000
    assert attempts(write_eval())[0].answer == "ok"
    [trial] = attempts(write_eval(app=HAIKU | {"max_tokens": 4096}))
    assert (trial.outcome, trial.answer, trial.output_tokens) == ("cut_off", "", 4096)


def test_a_budget_too_small_for_that_room_still_buys_calls_but_cuts_none_off(server, write_eval):
    path = write_eval(budget_usd=0.005)
    assert attempts(path)[0].answer == "ok"
    server.thinking_tokens = 9000
    with pytest.raises(BudgetError):
        attempts(path)


@pytest.mark.parametrize(
    ("kind", "transient"), [("invalid_request_error", False), ("api_error", True)]
)
def test_an_error_in_mid_stream_is_retried_only_if_its_type_may_pass(
    server, write_eval, kind, transient
):
    server.script = lambda request: FailMidway(kind)
    [trial] = attempts(write_eval())
    assert (trial.outcome, trial.transient) == (
        "api_error" if transient else "bad_request",
        transient,
    )
    assert kind in trial.error


def test_a_server_that_cannot_stream_is_still_understood(server, write_eval):
    message = {"content": [{"type": "text", "text": "whole"}], "stop_reason": "end_turn"}
    server.script = lambda request: web.json_response(message)
    [trial] = attempts(write_eval())
    assert (trial.answer, trial.cost_usd) == ("whole", None)


def test_a_label_comes_back_in_the_case_of_the_eval_file(server, write_eval):
    server.script, server.recases_enums = lambda request: "Billing", True
    assert attempts(write_eval(app=HAIKU | {"labels": ["Billing", "x"]}))[0].answer == "Billing"


def test_vertex_names_the_extra_that_it_lacks(server, write_eval, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(InputError, match=r"pip install '.\[vertex]'"):
        attempts(write_eval(app=HAIKU | {"provider": "vertex", "base_url": server.url}))


@pytest.mark.parametrize(
    ("asked", "served", "same"),
    [
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", True),
        ("claude-3-7-sonnet-latest", "claude-3-7-sonnet-20250219", True),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5-20251001", True),
        ("claude-sonnet-5-6", "anthropic/claude-sonnet-5.6", True),
        ("support-bot", "claude-haiku-5-5", True),
        ("claude-haiku-5-5", "team-default", True),
        ("gpt-5-mini", "gpt-5-mini-2025-08-07", True),
        ("gpt-5", "gpt-5-mini-2025-08-07", False),
        ("gpt-5.6", "gpt-5.6-sol", True),
        ("openai/gpt-5.6", "gpt-5.6-sol-2026-07-09", True),
        ("gpt-5.6", "gpt-5.6-luna", False),
        ("gpt-4-prod", "gpt-4o-2024-08-06", True),
        ("gpt-35-turbo", "gpt-3.5-turbo-0125", True),
        ("claude-sonnet-latest", "claude-haiku-5-5", False),
        ("claude-sonnet-5-6", "gpt-5", False),
        ("claude-opus-4", "claude-opus-4-1-20250805", False),
        ("claude-haiku-4-5-20251001", "claude-haiku-4-5-20260301", False),
    ],
)
def test_an_alias_is_the_same_model_and_a_sibling_is_not(asked, served, same):
    assert same_model(asked, served) is same


@pytest.mark.parametrize(
    "refusal",
    [
        "output_config.format: Extra inputs are not permitted",
        "allowedPartnerModelFeatures violated for a disallowed feature structured_outputs",
    ],
)
def test_the_prompt_carries_a_schema_that_the_server_refuses(server, write_eval, refusal):
    server.refuses_schemas, server.script = refusal, lambda request: '```json\n{"label": "no"}\n```'
    trials = attempts(write_eval(app=HAIKU | {"labels": ["No", "Yes"]}), "a", "b")
    assert [(trial.answer, trial.calls) for trial in trials] == [("No", 1)] * 2
    assert '{"label": "No" or "Yes"}' in server.requests[0].system
    assert server.rejected.pop() == refusal


@pytest.mark.parametrize(
    ("model", "region", "input_usd"),
    [
        ("claude-sonnet-5-6", "global", 2),
        ("claude-sonnet-5-6", "us-east5", 2.2),
        ("claude-sonnet-4@20250514", "us-east5", 3),
    ],
)
def test_a_region_of_vertex_costs_a_tenth_more(monkeypatch, model, region, input_usd):
    monkeypatch.setenv("CLOUD_ML_REGION", region)
    cost = cost_usd(model, Usage(input_tokens=1000), {}, "vertex")
    assert cost == pytest.approx(input_usd / 1000)


@pytest.mark.parametrize(
    ("reason", "outcome"), [("eos", "answered"), ("length", "cut_off"), ("error", "api_error")]
)
def test_an_apps_own_stop_reason_is_read_as_a_servers_is(python_app, reason, outcome):
    code = f"def answer(request): return dict(answer='ok', stop_reason={reason!r})"
    assert attempts(python_app(code, isolation="none"))[0].outcome == outcome


def agent(write_eval, **settings):
    tools = [{"python": "shop.py:stock", "description": "stock.md"}]
    files = {"shop.py": TOOLS, "stock.md": "Counts stock."}
    return write_eval(app=HAIKU | {"tools": tools, **settings}, files=files)


def test_the_tool_loop_runs_tools_afresh_and_passes_thinking_back(server, write_eval):
    def script(request):
        steps = [
            Say(blocks=[THINKING, *use_tool("stock", item="moon").blocks], stop_reason="tool_use"),
            use_tool("stock", item="fern"),
            "We have it.",
        ]
        return steps[len(request.body["messages"]) // 2]

    server.script = script

    trials = attempts(agent(write_eval), "a", "b", files={"stock.md": "Edited."})

    [tool] = server.requests[0].body["tools"]
    assert tool["description"] == "Edited."
    assert tool["input_schema"]["properties"]["size"] == {"enum": ["s", "l"]}
    assert tool["input_schema"]["required"] == ["item"]
    assert server.requests[1].body["messages"][1]["content"][0] == THINKING
    for trial in trials:
        failed, worked = trial.output.tool_calls
        assert (failed.is_error, failed.result) == (True, "LookupError: not sold here")
        assert json.loads(worked.result) == {"calls": 2}
        assert (trial.answer, trial.calls, list(trial.end_state)) == (
            "We have it.",
            3,
            ["asked.txt"],
        )


def test_no_tool_of_a_reply_that_failed_its_schema_is_run(server, write_eval):
    blocks = use_tool("stock", item="fern").blocks
    server.script = lambda request: Say(blocks=blocks, stop_reason="schema_enforcement_failed")
    [trial] = attempts(agent(write_eval))
    assert (trial.transient, trial.end_state, len(server.requests)) == (True, {}, 1)
    assert trial.cost_usd > 0


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("has_tools", [True, False])
def test_a_ragged_conversation_goes_out_as_a_valid_request(server, write_eval, provider, has_tools):
    failed = ToolCall(name="shop.stock", arguments="fig", result="", is_error=True)
    history = (
        Message(role="assistant", text="Hello!"),
        Message(role="user", text=" \n"),
        Message(role="assistant", text=" ", tool_calls=(failed,)),
        Message(role="assistant"),
    )
    address = {"provider": provider, "base_url": server.url + "/v1" * (provider == "openai")}
    path = agent(write_eval, **address) if has_tools else write_eval(app=HAIKU | address)

    [trial] = attempts(path, Case(id="c", input=" ", history=history))

    assert (trial.answer, server.rejected) == ("ok", [])
    assert "Hello!" in server.requests[0].text


def test_a_blank_text_block_is_not_passed_back(server, write_eval):
    blocks = [{"type": "text", "text": "\n"}, *use_tool("stock", item="fern").blocks]
    replies = iter([Say(blocks=blocks, stop_reason="tool_use"), "Yes."])
    server.script = lambda request: next(replies)
    assert attempts(agent(write_eval))[0].answer == "Yes."


def test_a_paused_turn_goes_on_and_an_endless_loop_is_cut_off(server, write_eval):
    server.script = lambda request: Say("working", stop_reason="pause_turn")
    [trial] = attempts(agent(write_eval, max_turns=3))
    assert (trial.outcome, trial.stop_reason, len(server.requests)) == ("cut_off", "max_turns", 3)


def test_earlier_turns_and_scripted_ones_reach_the_model_in_order(server, write_eval):
    server.script = lambda request: f"re {request.user}"
    call = ToolCall(name="stock", arguments={"item": "fig"}, result="3")
    history = (Message(role="user", text="one"), Message(role="assistant", tool_calls=(call,)))
    case = Case(id="c", input="two", history=history, follow_ups=("three", "four"))

    [trial] = attempts(agent(write_eval), case)

    sent = [message["content"] for message in server.requests[-1].body["messages"]]
    assert sent[1][0]["id"] == sent[2][0]["tool_use_id"]
    assert sent[3:] == ["two", "re two", "three", "re three", "four"]
    assert [m.text for m in trial.transcript] == ["re two", "three", "re three", "four", "re four"]
