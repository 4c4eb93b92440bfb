import asyncio
import random
import time
from collections import Counter

import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from evalclimb.engine.models.faults import http_fault
from tests.evals import number_in, odd_rows, right, table
from tests.scripted import DROP, END_EARLY, HANG, Fail, Say

pytestmark = pytest.mark.usefixtures("prefect")
STREAMED = {"model": "claude-haiku-5-5", "max_tokens": 8000}


def recorded_retries(path, patience_s=60):
    flow_run = table(path, "runs").flow_run.iloc[-1]
    wanted = FlowRunFilter(id={"any_": [flow_run]})
    deadline = time.monotonic() + patience_s
    with get_client(sync_client=True) as client:
        while True:
            tasks = client.read_task_runs(flow_run_filter=wanted)
            retried = {task.name for task in tasks if task.run_count > 1}
            if retried or time.monotonic() > deadline:
                return retried
            time.sleep(0.2)


@pytest.mark.slow
def test_with_30_percent_of_requests_failing_the_score_is_that_of_a_clean_run(
    cli, server, write_eval
):
    def clean(request):
        return right(request) if number_in(request.user) % 7 else "unsure"

    faults = [Fail(429, {"retry-after-ms": "5"}), Fail(500), Fail(529), DROP, HANG, END_EARLY]
    tries = Counter()

    def faulty(request):
        tries[request.user] += 1
        dice = random.Random(f"{request.user} {tries[request.user]}")
        return dice.choice(faults) if dice.random() < 0.3 else clean(request)

    settings = {"backoff_s": 0.01, "silence_s": 1.5}
    path = write_eval(odd_rows(1000, part="train"), app=STREAMED, concurrency=64, faults=settings)
    server.script = faulty

    result = cli("run", path, "--json").json

    assert (result["scored"], result["attempted"]) == (1000, 1000)
    assert result["score"] == pytest.approx(sum(n % 7 > 0 for n in range(1000)) / 1000)
    assert result["calls"] >= tries.total() > 1350
    assert set(table(path, "trials").outcome) == {"answered", "api_error", "timed_out"}
    assert any(name.startswith("trials (") for name in recorded_retries(path))


def test_two_429s_give_one_scored_trial_after_the_wait_that_was_asked_for(cli, server, write_eval):
    times = []

    def script(request):
        times.append(time.monotonic())
        return Fail(429, {"retry-after": "0.3"}) if len(times) < 3 else right(request)

    server.script = script
    result = cli("run", write_eval(odd_rows(1, part="train")), "--json").json
    assert (result["score"], result["scored"], result["calls"]) == (1, 1, 3)
    assert min(times[1] - times[0], times[2] - times[1]) >= 0.3


def test_retry_after_may_be_a_date_or_nonsense():
    assert http_fault("x", 429, "", {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}).retry_after_s
    assert http_fault("x", 429, "", {"retry-after": "soon"}).retry_after_s is None


def test_concurrency_falls_under_a_rate_limit_and_recovers(cli, server, write_eval):
    answered, busy = [], []

    async def script(request):
        limited = len(answered) < 100
        busy.append((limited, server.in_flight))
        if limited and server.in_flight > 4:
            return Fail(429)
        answered.append(request)
        return Say(right(request), delay_s=0.03 if limited else 0.1)

    server.script = script
    result = cli("run", write_eval(odd_rows(260, part="train"), concurrency=16), "--json").json

    assert result["scored"] == 260
    assert result["calls"] < 260 + 60  # at a steady 16, three of four early calls would fail
    assert max(count for limited, count in busy if not limited) > 10


def test_one_slow_trial_holds_up_no_other(cli, server, write_eval):
    async def script(request):
        while request is server.requests[0] and len(server.requests) < 350:
            await asyncio.sleep(0.01)
        return right(request)

    server.script = script
    path = write_eval(odd_rows(350, part="train"), concurrency=4, faults={"silence_s": 60})
    assert cli("run", path, "--json").json["calls"] == 350
    assert server.most_in_flight <= 4


@pytest.mark.parametrize("fault", [Fail(503), HANG], ids=["errors", "hangs"])
def test_a_total_outage_ends_the_run(cli, server, write_eval, fault):
    server.script = lambda request: fault
    path = write_eval(odd_rows(60), faults={"backoff_s": 0.01, "silence_s": 0.5, "retries": 2})
    done = cli("run", path, "--json")
    assert done.code == 4
    assert "The service is down" in done.json["error"]
