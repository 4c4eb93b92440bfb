"""Labels and scenarios that a model drafts for real cases."""

import json

import pytest
import yaml

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.stages.cases.review.queue import ReviewQueue
from tests.evals import number_in, odd_rows, parity

MODEL = "claude-haiku-5-5"


@pytest.fixture
def half_labelled(write_eval):
    rows = [row | ({"answer": ""} if n >= 16 else {}) for n, row in enumerate(odd_rows(28))]
    return write_eval(rows=rows, build={"suggest_labels": {"model": MODEL}})


def test_a_checked_model_labels_the_rest_outside_sealed(prefect, server, cli, half_labelled):
    server.script = lambda request: {
        "label": parity(number_in(request.user)),
        "sure": number_in(request.user) != 20,
    }
    found = cli("build", half_labelled, "--json").json["labelling"]
    assert (found["agreed"], found["suggested"], found["doubtful"]) == (12, 12, 1)

    context = open_context(half_labelled)
    cases = {number_in(case.input): case for case in latest_cases(context.history)}
    assert all(case.expected == parity(n) for n, case in cases.items())
    assert {n for n, case in cases.items() if "model-labelled" in case.tags} == set(range(16, 28))
    sealed = [n for n, case in cases.items() if case.split == "sealed"]
    assert len(sealed) == 4 and max(sealed) < 16
    for request in server.requests:
        assert request.text.count(cases[number_in(request.user)].input) == 1
        assert not any(cases[n].input in request.text for n in sealed)
    assert ReviewQueue(context).in_order()[0].case_id == cases[20].id

    assert "agreed with 12 of 12" in cli("build", half_labelled).out
    assert len(server.requests) == 24


def test_a_model_that_fails_its_check_labels_nothing(prefect, server, cli, half_labelled):
    server.script = lambda _: {"label": "yes", "sure": True}
    assert "agreed with 6 of 12 known labels, which is under" in cli("build", half_labelled).out
    assert len(server.requests) == 12


def test_a_logged_conversation_becomes_a_marked_scenario(
    prefect, server, cli, write_eval, tmp_path
):
    def chat(*texts):
        roles = ["user", "assistant"] * 2
        return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}

    chats = [chat("Cancel it", "Which?", "A104, I am kim@example.org"), chat("Hours?", "9 to 5")]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    server.script = lambda _: {"scenario": "You want to cancel A104."}
    keys = {"cases": [{"path": "chats.jsonl"}], "app": {"model": MODEL, "user": {"model": MODEL}}}
    cli("build", path := write_eval(**keys))
    ids = [case.id for case in latest_cases(open_context(path).history)]

    cli("build", write_eval(**keys, build={"draft_scenarios": {"model": MODEL}}))
    cases = list(latest_cases(open_context(path).history))
    assert [case.id for case in cases] == ids
    assert {case.input: (case.scenario, case.tags) for case in cases} == {
        "Cancel it": ("You want to cancel A104.", ("model-written",)),
        "Hours?": ("", ()),
    }
    (request,) = server.requests
    assert "A104, I am [EMAIL_" in request.user


def test_a_models_labels_follow_cases_that_are_redacted_anew(prefect, server, cli, half_labelled):
    server.script = lambda request: {"label": parity(number_in(request.user)), "sure": False}
    cli("build", half_labelled)
    spec = yaml.safe_load(half_labelled.read_text())
    spec["cases"][0]["redact"] = True
    spec["build"]["redact_patterns"] = {"word": "odd"}
    half_labelled.write_text(json.dumps(spec))

    assert cli("build", half_labelled).code == 0

    queue = ReviewQueue(open_context(half_labelled))
    labelled = {case.id for case in queue.cases.values() if "model-labelled" in case.tags}
    assert len(labelled) == 12 and all("[WORD_" in case.input for case in queue.cases.values())
    assert {question.case_id for question in queue.in_order()[:12]} == labelled
    assert len(server.requests) == 24
