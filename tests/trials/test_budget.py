import asyncio

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.context.budget import Amount
from evalclimb.engine.models.ledger import Ledger, budget_left
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.model import Prompt
from evalclimb.engine.models.session import open_models
from evalclimb.engine.models.spend import spent
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import BudgetError
from evalclimb.ground.spec.section import ModelSpec
from tests.evals import odd_rows, right
from tests.scripted import DROP, Say

SONNET = {"model": "claude-sonnet-5-6", "max_tokens": 100}
USAGE = {"input_tokens": 50, "output_tokens": 100}
CALL_USD = (50 * 2 + 100 * 10) / 1e6


@pytest.mark.slow
def test_spend_stays_under_the_cap_with_64_at_once_and_across_a_resume(
    prefect, cli, server, write_eval
):
    server.script = lambda request: Say(right(request), usage=USAGE, delay_s=0.02)
    path = write_eval(odd_rows(600, part="train"), app=SONNET, concurrency=64, budget_usd=0.3)

    for flags, cap in ([], 0.3), (["--resume"], 0.3), (["--resume", "--budget-usd", 0.5], 0.5):
        done = cli("run", path, "--json", *flags)
        assert (done.code, done.json["stop"]) == (3, "budget")
        assert 0.98 * cap < len(server.requests) * CALL_USD <= cap

    assert len({request.user for request in server.requests}) == len(server.requests)


def test_a_users_app_is_capped_by_the_cost_that_it_reports(prefect, cli, write_eval):
    files = {"app.py": "def answer(request): return {'answer': 'no', 'cost_usd': 0.01}"}
    app = {"python": "app.py:answer", "isolation": "none", "max_call_usd": 0.02}
    path = write_eval(odd_rows(100), files=files, app=app, budget_usd=0.2, concurrency=64)
    done = cli("run", path, "--json")
    assert 0.17 < spent(open_context(path).store, done.json["run"]).usd <= 0.2


def calls_until_stopped(context, roles):
    async def spend():
        async with open_models(context) as models:
            prompt = Prompt(messages=(Message(role="user", text="hi"),), max_tokens=100)
            spec = ModelSpec(model=SONNET["model"])
            calls = [models.get(spec, role).complete(prompt) for role in roles * 20]
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(spend())


def test_app_judge_and_proposer_share_one_cap_and_leave_the_reserve(server, write_eval):
    context = open_context(write_eval(budget_calls=25))
    limited = context.for_run("r").with_reserve(Amount(calls=10))
    ends = calls_until_stopped(limited, ["app", "judge", "proposer"])
    assert (len(server.requests), sum(isinstance(end, BudgetError) for end in ends)) == (15, 45)
    assert set(spent(context.store, "r").by_role) == {"app", "judge", "proposer"}
    assert budget_left(context.for_run("r"))[1] == 10


def test_a_call_that_got_no_answer_counts_at_its_worst_case(server, write_eval):
    server.script = lambda request: DROP
    context = open_context(write_eval(budget_usd=0.02)).for_run("r")
    calls_until_stopped(context, ["app"])
    assert 0 < len(server.requests) < 0.02 / CALL_USD
    assert spent(context.store, "r").held_usd > 0.015


def test_calls_in_flight_at_a_crash_count_after_it(write_eval):
    context = open_context(write_eval(budget_usd=1, budget_calls=100)).for_run("r")

    async def look_from_another_process():
        async with Ledger(context).charge("app", "m", lambda: 0.25, Meter()):
            return budget_left(context)

    usd, calls = asyncio.run(look_from_another_process())
    assert usd <= 0.75
    assert calls <= 99


def test_a_cap_with_an_unpriced_model_is_refused(prefect, cli, server, write_eval):
    done = cli("run", write_eval(app={"model": "house-model"}, budget_usd=5))
    assert (done.code, server.requests) == (2, [])
    assert "prices: {house-model:" in done.err
