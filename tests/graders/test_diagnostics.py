from evalclimb.engine.graders.grader import GraderResult
from evalclimb.engine.trials.score_table import CaseFacts, CaseIndex, ScoreTable
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.engine.verdicts.diagnostics import diagnose_scores
from evalclimb.ground.base.variant import Variant
from tests.climb.dry import CRASH, trial


def scores(variant, **repeats):
    return [
        trial(TrialKey(variant, case_id, repeat), passed)
        for case_id, passes in repeats.items()
        for repeat, passed in enumerate(passes)
    ]


def passing(variant, count, of=40):
    return scores(variant, **{f"c{n}": [n < count] for n in range(of)})


def kinds(trials, *arguments):
    cases = CaseIndex(map(CaseFacts, {score.key.case_id for score in trials}))
    found = diagnose_scores(ScoreTable(cases, trials), *arguments)
    return {diagnostic.kind: diagnostic for diagnostic in found}


def test_a_baseline_above_95_percent_is_advised_a_cost_objective():
    assert "objective: cost" in kinds(passing("v", 39), {}, "v")["ceiling"].message
    assert not kinds(passing("v", 38), {}, "v")


def test_failing_and_flaky_cases_are_named_and_errors_are_neither():
    found = kinds(
        scores("v", a=[False] * 2, b=[True, False], c=[True, None], d=[None] * 2), {}, "v"
    )

    assert (found["always_fails"].cases, found["flaky"].cases) == (["a"], ["b"])


def test_a_case_that_crashes_is_not_called_unclear():
    assert not kinds(scores("v", a=[CRASH] * 2, b=[CRASH, False]), {}, "v")


def test_a_criterion_that_never_varies_is_named():
    grades = [
        GraderResult(passed=True, criteria={"same": True, "varies": n > 0}) for n in range(10)
    ]

    (found,) = kinds([], {}, "v", grades).values()

    assert "'same' never varies" in found.message


def test_a_weaker_model_that_clearly_wins_is_suspect():
    variants = {"small": Variant(model="claude-haiku-5-5"), "big": Variant(model="claude-opus-5-6")}

    assert "weaker_wins" in kinds(passing("small", 35) + passing("big", 20), variants, "big")
    assert not kinds(passing("small", 21) + passing("big", 20), variants, "big")
    assert not kinds(passing("small", 20) + passing("big", 35), variants, "big")
