"""A few cents' worth of calls to the hosted Claude API. Only a person with a key runs this.

EVALCLIMB_LIVE_KEY=sk-ant-... pytest tests/models/test_live.py --live
"""

import os

import pytest

from tests.apps.conftest import attempts
from tests.apps.test_claude import agent
from tests.evals import odd_rows, table

HOSTED = "https://api.anthropic.com"
JUDGE = {"type": "rubric", "model": "claude-sonnet-5-6", "effort": "low", "votes": 1}


@pytest.fixture(autouse=True)
def hosted(request, monkeypatch):
    key = os.environ.get("EVALCLIMB_LIVE_KEY")
    if not (request.config.getoption("--live") and key) or os.environ.get("CI"):
        pytest.skip("live: needs --live and EVALCLIMB_LIVE_KEY, and never runs in CI")
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", HOSTED)


def test_a_judged_run_with_labels_reads_the_cache(prefect, cli, write_eval):
    path = write_eval(
        odd_rows(3, part="train"),
        {"prompt.md": "Say whether the number is odd. " * 200},
        app={"model": "claude-haiku-5-5", "system": "prompt.md", "labels": ["yes", "no"]},
        graders=[{"type": "exact"}, JUDGE | {"criteria": ["The answer is yes or no."]}],
        budget_usd=0.25,
    )
    assert cli("doctor", path).code == 0

    result = cli("run", path, "--json").json

    assert (result["score"], result["scored"]) == (1, 3)
    assert (table(path, "trials").cache_read_tokens > 0).sum() >= 2


def test_a_tool_loop_is_accepted(write_eval):
    [trial] = attempts(agent(write_eval), "Use your tool to look up the stock of ferns.")
    assert trial.outcome == "answered"
    assert [call.name for call in trial.output.tool_calls][:1] == ["stock"]
