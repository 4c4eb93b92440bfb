"""What a provider's faults do to whole commands."""

import pytest

from evalclimb.blocks import AnthropicKey, OpenAIKey
from tests.climb.shop import rows
from tests.evals import number_in, odd_rows, right, table
from tests.graders.doubles import vote
from tests.scripted import PINGS, Fail, Say
from tests.service.saving import saved

pytestmark = pytest.mark.usefixtures("prefect")
JUDGE = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": ["It is right."]}


def test_a_stream_of_nothing_but_pings_ends_at_the_deadline(cli, server, write_eval):
    server.script = lambda request: PINGS if number_in(request.user) == 3 else right(request)
    app = {"model": "claude-haiku-5-5", "max_tokens": 5000}
    path = write_eval(odd_rows(12, part="train"), app=app, faults={"silence_s": 0.6, "retries": 0})

    result = cli("run", path, "--json").json

    assert (result["scored"], result["attempted"]) == (11, 12)
    assert "timed_out" in set(table(path, "trials").outcome)


def test_a_400_for_every_call_stops_the_run_with_its_cause(cli, server, write_eval):
    app = {"model": "claude-haiku-4-5", "effort": "low"}
    done = cli("run", write_eval(odd_rows(400), app=app))
    assert (done.code, len(server.rejected) < 40) == (4, True)
    assert "lacks the effort low" in done.err
    server.rejected.clear()


@pytest.mark.parametrize(("command", "role"), [("run", "judge"), ("climb", "proposer")])
def test_a_role_that_cannot_be_called_is_found_before_any_trial(
    cli, server, write_eval, command, role
):
    server.probe_script = lambda request: Fail(400, message="retention is off")
    sections = {"graders": [JUDGE]} if role == "judge" else {}
    done = cli(command, write_eval(**sections))
    assert (done.code, server.requests, len(server.probes)) == (4, [], 1)
    assert f"The {role} cannot be called" in done.err
    assert "retention is off" in done.err


def test_a_gateways_alias_is_accepted_and_a_change_behind_it_is_caught(cli, server, write_eval):
    def script(request):
        model = "claude-haiku-5-5" if len(server.requests) < 4 else "claude-haiku-4-5"
        return Say(right(request), model=model)

    server.script = script
    path = write_eval(odd_rows(5, part="train"), app={"model": "support-bot"}, concurrency=1)
    for flags in [], ["--resume"]:
        result = cli("run", path, "--json", *flags).json
        assert (result["scored"], result["unscored"]) == (3, {"wrong_model": 2})


def test_the_plan_covers_default_thinking(cli, server, write_eval):
    server.script, server.thinking_tokens = right, 2000
    path = write_eval(odd_rows(5, part="train"))
    planned = cli("plan", path, "--json").json["run"]["cost_usd"]
    assert planned / 2 < cli("run", path, "--json").json["cost_usd"] <= planned


def test_parameters_are_part_of_the_harness(cli, server, write_eval):
    server.script = lambda request: Fail(400)
    cases, app = odd_rows(1, part="train"), {"model": "house", "temperature": 0}
    cli("run", write_eval(cases, app=app))
    done = cli("run", write_eval(cases, app=app | {"temperature": 1}), "--resume", "--json")
    assert done.json["changed"] == ["app.temperature"]


@pytest.mark.parametrize("began", ["warm", pytest.param("cold", marks=pytest.mark.slow)])
def test_a_cost_climb_finds_the_model_at_half_the_price(cli, server, write_eval, began):
    server.script = lambda request: Say("right", delay_s=0.02)
    path = write_eval(
        rows(12, 10, 10),
        {"prompt.md": "word " * 4800},
        app={"model": "claude-opus-5-6", "system": "prompt.md"},
        climb={"objective": "cost", "ladder": ["claude-sonnet-5-6"], "max_rounds": 1},
    )
    if began == "warm":
        cli("run", path, "--sample", 1)

    result = cli("climb", path, "--json").json

    assert result["model"] == "claude-sonnet-5-6"
    assert 0.45 < result["sealed"]["saving"]["mean"] < 0.55
    assert 0.45 < result["rounds"][0]["train"]["saving"]["mean"] < 0.55
    assert (table(path, "trials").cache_write_tokens > 0).sum() == 2


def test_each_credentials_block_serves_its_own_provider_and_address(cli, server, write_eval):
    def script(request):
        return vote(True) if request.schema else request.headers["authorization"]

    server.script, address = script, f"{server.url}/v1"
    blocks = [
        OpenAIKey(api_key="key-for-elsewhere", base_url="http://127.0.0.1:9/v1"),
        OpenAIKey(api_key="key-for-the-app", base_url=address),
        AnthropicKey(api_key="key-for-the-judge"),
    ]
    path = write_eval(
        odd_rows(1, part="train"),
        app={"model": "house", "provider": "openai", "base_url": address},
        graders=[JUDGE],
        credentials=[saved(block) for block in blocks],
    )

    assert cli("run", path, "--json").json["score"] == 1

    assert {(request.path, request.headers["authorization"]) for request in server.requests} == {
        ("/v1/chat/completions", "Bearer key-for-the-app"),
        ("/v1/messages", "Bearer key-for-the-judge"),
    }
    assert "key-for" not in table(path, "trials").to_csv()


def test_doctor_makes_one_call_for_each_role_and_says_what_is_wrong(cli, server, write_eval):
    app = {"model": "claude-haiku-5-5", "system": "prompt.md", "user": {"model": "house"}}
    path = write_eval(app=app, graders=[JUDGE])

    well = cli("doctor", path, "--json")

    parts = [check["part"].split()[0] for check in well.json["checks"]]
    assert parts == ["store", "sandbox", "source", "app", "judge", "user", "proposer"]
    assert (well.code, well.json["calls"], len(server.requests + server.probes)) == (0, 4, 4)

    server.probe_script = lambda request: "Ready when you are!"
    server.script = lambda request: Fail(401)
    ill = cli("doctor", write_eval(app=app, graders=[JUDGE], store="cases.csv/store"))

    failed = [line.split()[1].strip(":") for line in ill.out.splitlines() if "FAILED" in line]
    assert (ill.code, failed) == (1, ["store", "app", "judge", "proposer"])
    assert "must answer in a JSON schema" in ill.out
