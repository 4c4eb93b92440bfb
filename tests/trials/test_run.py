import json
import re

import pytest

from tests.conftest import DUMMY_KEY
from tests.evals import number_in, odd_rows, right, table
from tests.scripted import Fail, Say

pytestmark = pytest.mark.usefixtures("prefect")


def test_a_run_scores_train_and_heldout_with_a_call_for_every_repeat(cli, server, write_eval):
    server.script = lambda request: right(request) if number_in(request.user) % 4 else "maybe"
    parts = ["train"] * 8 + ["heldout"] * 4 + ["sealed"] * 4
    path = write_eval(
        [row | {"part": p} for row, p in zip(odd_rows(16), parts, strict=True)], repeats=5
    )

    done = cli("run", path, "--json")

    result = done.json
    assert done.code == 0
    assert (result["score"], result["scored"], result["attempted"]) == (0.75, 60, 60)
    assert result["interval"][0] < 0.6 < 0.75 < result["interval"][1]  # 12 cases, not 60 trials
    assert {name: part["attempted"] for name, part in result["splits"].items()} == {
        "train": 40,
        "heldout": 20,
    }
    assert len(server.requests) == 60
    assert max(number_in(request.user) for request in server.requests) == 11
    trials = table(path, "trials")
    assert result["cost_usd"] == pytest.approx(
        (trials.input_tokens.sum() * 0.10 + trials.output_tokens.sum() * 0.50) / 1e6
    )
    assert json.loads(trials.transcript[0])[0]["role"] == "assistant"
    assert len(list((path.parent / ".evalclimb/trials").rglob("*.parquet"))) == 1
    assert cli("plan", path, "--json").json["run"]["cost_usd"] == pytest.approx(result["cost_usd"])
    assert len(server.requests) == 60


def test_resuming_calls_only_what_failed_and_refuses_a_changed_harness(cli, server, write_eval):
    server.script = lambda request: Fail(500) if number_in(request.user) < 3 else "wrong"
    path = write_eval(odd_rows(100, part="train"), faults={"retries": 1, "backoff_s": 0})
    first = cli("run", path, "--json").json
    assert (first["scored"], first["unscored"]) == (97, {"api_error": 3})

    prompt = path.parent / "prompt.md"
    original = prompt.read_text()
    prompt.write_text("Changed.")
    refused = cli("run", path, "--resume")
    assert refused.code == 2
    assert "prompt.md" in refused.err

    prompt.write_text(original)
    server.script, server.requests = right, []
    second = cli("run", path, "--resume", "--json").json
    assert len(server.requests) == 3
    assert (second["run"], second["scored"], second["score"]) == (first["run"], 100, 0.03)
    assert "no unfinished run" in cli("run", path, "--resume").err


def test_each_outcome_is_classed_and_too_many_unscored_is_inconclusive(cli, server, write_eval):
    odd_ones = {
        0: Say("", stop_reason="refusal"),
        1: Say("ye", stop_reason="max_tokens"),
        2: Say("no", model="claude-haiku-4-5"),
        3: Fail(413),
        5: Fail(500, {"x-should-retry": "false"}),
        4: Say("no", model="claude-haiku-5-5-20261001"),
    }
    server.script = lambda request: odd_ones.get(number_in(request.user)) or right(request)

    done = cli("run", write_eval(odd_rows(10, part="train")), "--json")

    assert done.code == 3
    assert done.json["unscored"] == {"wrong_model": 1, "api_error": 1}
    assert done.json["app_failures"] == {"cut_off": 1, "bad_request": 1}
    assert (done.json["refused"], done.json["score"]) == (1, pytest.approx(5 / 8))
    assert len(server.requests) == 10
    assert "claude-haiku-4-5 answered" in done.err


def test_a_bad_key_stops_the_run_at_once_and_is_never_shown(cli, server, write_eval):
    server.script = lambda request: Fail(401, code=str(request.headers.get("authorization")))

    done = cli("run", write_eval(odd_rows(300), concurrency=4), "--json")

    assert done.code == 4
    assert "ANTHROPIC_API_KEY" in done.json["error"]
    assert DUMMY_KEY not in done.out + done.err
    assert len(server.requests) <= 4


def test_a_missing_answer_and_a_mistyped_label_are_named_by_their_rows(prefect, cli, write_eval):
    rows = odd_rows(8)
    rows[2]["answer"], rows[5]["answer"] = "", "yse"
    app = {"model": "claude-haiku-5-5", "labels": ["yes", "no"]}

    said = " ".join(cli("plan", write_eval(rows, app=app)).err.split())

    assert re.search(r"1 case with no expected answer: cases\.csv\W+(\w+ )?4\b", said), said
    assert re.search(r"not one of app.labels in 1 case: cases\.csv\W+(\w+ )?7\b", said), said
