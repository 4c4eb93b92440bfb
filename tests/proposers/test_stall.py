"""Failures of each cause are planted in a scripted app; the sorting model is scripted too."""

import asyncio
from collections import Counter

import pytest
from prefect import flow

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import FLAGS
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.flows.build import ingest
from evalclimb.tasks.runs import start_run
from evalclimb.tasks.score import score
from evalclimb.tasks.stall import analyse_stall
from tests.scripted import Fail, Say

OPUS = "claude-opus-5-6"
CUT_OFF = Say("yes", stop_reason="max_tokens")
BY_CODE = {
    "the app is down": "infrastructure",
    "a coin toss": "variance",
    "always cut off": "app_failure",
    "right, and at times cut off": "variance",
    "a full stop after the answer": "grader_error",
}
BY_MODEL = {
    "a policy that nobody wrote down": "missing_guidance",
    "a rule that the prompt states": "guidance_not_followed",
    "could mean anything": "ambiguous_case",
    "right in other words": "grader_error",
}


@pytest.fixture
def analyse(prefect, server, write_eval):
    def run(proposer, sorter=lambda text: BY_MODEL[text], by_code=BY_CODE, **sections):
        calls = Counter()

        def script(request):
            if request.model == OPUS:
                return sorter(request.user.splitlines()[0].removeprefix("input: "))
            calls[request.user] += 1
            return {
                "the app is down": Fail(500, {"x-should-retry": "false"}),
                "a coin toss": "yes" if calls[request.user] % 2 else "no",
                "a full stop after the answer": "Yes.",
                "always cut off": CUT_OFF,
                "right, and at times cut off": "yes" if calls[request.user] % 2 else CUT_OFF,
                "easy": "yes",
            }.get(request.user, "no")

        server.script = script
        rows = [
            {"text": t, "answer": "yes", "part": "train"} for t in [*by_code, *BY_MODEL, "easy"]
        ]
        rows += [
            {"text": f"a {p} failure", "answer": "yes", "part": p} for p in ("heldout", "sealed")
        ]
        context = open_context(write_eval(rows, climb={"proposer": proposer}, **sections))

        @flow
        async def stalled():
            await ingest(context)
            started = start_run(context, "climb")
            cases, baseline = started.cases, started.baseline
            await score(started, "all", [TrialKey(baseline, c, r) for r in range(2) for c in cases])
            return cases, [await analyse_stall(started, baseline, "stall") for _ in range(2)]

        cases, (analysis, again) = asyncio.run(stalled())
        assert analysis == again
        run.flagged = {cases[flag.case_id].input for flag in context.store.read(FLAGS)}
        run.causes = {cases[c].input: group.cause for group in analysis.causes for c in group.cases}
        return analysis

    return run


def test_planted_failures_are_sorted_by_cause_and_suspects_go_to_review(analyse, server):
    analysis = analyse({"model": OPUS})
    planted = BY_CODE | BY_MODEL
    assert analyse.causes == planted
    assert analyse.flagged == {
        t for t, c in planted.items() if c in ("grader_error", "ambiguous_case")
    }
    assert analysis.fixable
    assert analysis.describe()[1].startswith("- grader error: 2, such as ")
    assert sum(request.model == OPUS for request in server.requests) == len(BY_MODEL)


def test_with_no_model_the_causes_are_those_that_code_can_tell(analyse):
    analysis = analyse({"python": "p.py:propose"})
    assert analyse.causes == BY_CODE | dict.fromkeys(BY_MODEL, "unsorted")
    assert analysis.model is None and "name a model as the proposer" in analysis.describe()[1]


def test_a_model_whose_replies_are_rejected_is_named_and_no_other_is_asked_for(analyse):
    unsorted = analyse({"model": OPUS}, lambda _: "I cannot tell.").causes[0]
    assert unsorted.cause == "unsorted" and f"{OPUS}, which was shown" in unsorted.next_step
    assert "name a model" not in unsorted.next_step


def test_a_spent_budget_leaves_cases_unsorted_and_no_error(analyse):
    analyse({"model": OPUS}, budget_calls=25)
    assert list(analyse.causes.values()).count("unsorted") == len(BY_MODEL) - 1


def test_nothing_is_fixable_when_only_the_eval_is_at_fault(analyse):
    by_code = [text for text, cause in BY_CODE.items() if cause != "app_failure"]
    assert not analyse({"model": OPUS}, lambda _: "ambiguous_case", by_code).fixable


def test_a_patch_may_fix_an_answer_that_is_always_cut_off(analyse):
    assert analyse({"model": OPUS}, lambda _: "ambiguous_case").fixable
