"""A trial's score: which attempt counts, what it cost, and whether it may be tried again."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evalclimb.engine.graders.grader import GraderResult, combined_score
from evalclimb.engine.trials.trial import (
    ANSWERED_OUTCOMES,
    GRADER_ERROR,
    GRADES,
    TRIALS,
    Fault,
    Trial,
    TrialKey,
    TrialOutcome,
)
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import rows_of


class Score(NamedTuple):
    """One trial, over all of its attempts."""

    key: TrialKey
    ended: TrialOutcome
    """How the attempt that counts ended."""
    value: float | None = None
    """From 0 to 1. It is 0 if the app failed, and None if the infrastructure did."""
    passed: bool | None = None
    fault: Fault | None = None
    metrics: Mapping[str, float | None] = {}
    """Each grader's own score, or None where it gave no result."""
    billed: bool = True
    cost_usd: float | None = None
    latency_s: float | None = None
    tokens: int = 0
    """These three add up every attempt of the app that was billed, scored or not."""
    pending: bool = False
    """The trial is unscored only so far: it awaits its grades, or a passing fault stopped it."""
    gradings: int = 0
    round: int = 0
    above_steady_usd: float = 0
    """What steady traffic would pay less: a cache write adds to it, and a batch takes from it."""

    @property
    def is_answered(self) -> bool:
        return self.ended in ANSWERED_OUTCOMES

    @property
    def outcome(self) -> str:
        return GRADER_ERROR if self.is_answered and self.value is None else self.ended


def retryable(scores: Mapping[TrialKey, Score]) -> set[TrialKey]:
    """Returns the trials of a run that may be run or graded again. This is the only such rule.

    The infrastructure's failures are retried. The app's own never are, since a second try would
    measure the best of two. But while every request has been rejected, a setting is at fault.
    """
    any_answered = any(score.is_answered for score in scores.values())
    return {
        key
        for key, score in scores.items()
        if score.fault == "infrastructure"
        or None in score.metrics.values()
        or (score.ended == "bad_request" and not any_answered)
    }


class _Attempt(NamedTuple):
    """The columns of a `Trial` that its score depends on."""

    key: TrialKey
    outcome: TrialOutcome
    fault: Fault | None
    transient: bool
    round: int
    latency_s: float | None
    cost_usd: float | None
    steady_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None


def with_attempt(earlier: Score | None, attempt: Trial | _Attempt) -> Score:
    """Returns a trial's score after one more attempt. The first attempt that answers counts."""
    if earlier and earlier.is_answered:
        return earlier
    score = earlier or Score(attempt.key, attempt.outcome, billed=False, round=attempt.round)
    # An answer is unscored until it is graded, through no fault of the app.
    answered, fault = attempt.outcome in ANSWERED_OUTCOMES, attempt.fault or "infrastructure"
    cached = (attempt.cache_read_tokens or 0) + (attempt.cache_write_tokens or 0)
    tokens = (attempt.input_tokens or 0) + (attempt.output_tokens or 0) + cached
    # A crash reports no cost, and must not pass for a free call.
    if billed := answered or bool(tokens or attempt.cost_usd):
        before, cost = score.cost_usd if score.billed else 0.0, attempt.cost_usd
        if not answered and fault == "infrastructure":
            cost = cost or 0.0  # a stream that breaks has no known price, and is not the app's
        total = None if before is None or cost is None else before + cost
        score = score._replace(billed=True, cost_usd=total, tokens=score.tokens + tokens)
        if cost and attempt.steady_usd is not None and cost != attempt.steady_usd:
            above = score.above_steady_usd + cost - attempt.steady_usd
            score = score._replace(above_steady_usd=above)
    # A call that the API turned away took time, but says nothing of the variant.
    if (billed or fault == "app") and attempt.latency_s is not None:
        score = score._replace(latency_s=(score.latency_s or 0) + attempt.latency_s)
    score = score._replace(ended=attempt.outcome, fault=fault)
    if fault == "app":
        return score._replace(value=0.0, passed=False, pending=False)
    return score._replace(value=None, passed=None, pending=answered or attempt.transient)


def with_grades(score: Score, grades: Sequence[GraderResult], grading: int) -> Score:
    """Returns an answered trial's score under these grades, which replace any earlier ones."""
    value = combined_score(grades)
    return score._replace(
        value=value,
        passed=None if value is None else all(it.passed for it in grades if it.required),
        fault="infrastructure" if value is None else None,
        metrics={it.grader: it.passed if it.score is None else it.score for it in grades},
        pending=False,
        gradings=grading + 1,
    )


def read_scores(store: Store, run: str) -> dict[TrialKey, Score]:
    """Returns a score for each trial that a run has attempted."""
    scores: dict[TrialKey, Score] = {}
    columns = [*TrialKey._fields, *_Attempt._fields[1:]]
    for variant, case_id, repeat, *rest in rows_of(store.arrow(TRIALS, run, columns)):
        key = TrialKey(variant, case_id, repeat)
        scores[key] = with_attempt(scores.get(key), _Attempt(key, *rest))
    return graded_by(store, run, scores)


def graded_by(store: Store, run: str, scores: Mapping[TrialKey, Score]) -> dict[TrialKey, Score]:
    """Returns the scores under one run's grades. A trial's latest grading counts."""
    gradings: dict[TrialKey, dict[int, dict[str, GraderResult]]] = defaultdict(dict)
    columns = [*TrialKey._fields, "grading", "grader", "required", "passed", "score"]
    # A large run has few distinct grades, once their reasons are left aside.
    distinct: dict[tuple[object, ...], GraderResult] = {}
    for variant, case_id, repeat, grading, *said in rows_of(store.arrow(GRADES, run, columns)):
        if (same := tuple(said)) not in distinct:
            distinct[same] = GraderResult(**dict(zip(columns[4:], said, strict=True)))
        grades = gradings[TrialKey(variant, case_id, repeat)].setdefault(grading, {})
        grades.setdefault(said[0], distinct[same])

    def graded(score: Score) -> Score:
        if not score.is_answered:
            return score
        grading, grades = max(gradings.pop(score.key, {-1: {}}).items())
        found = with_grades(score, list(grades.values()), grading)
        return found if grades else found._replace(pending=True)

    return {key: graded(score) for key, score in scores.items()}


def by_outcome(scores: Iterable[Score], fault: Fault) -> dict[str, list[TrialKey]]:
    """Returns the trials that failed through this fault by their outcome, the commonest first."""
    failed = defaultdict(list)
    for score in scores:
        if score.fault == fault:
            failed[score.outcome].append(score.key)
    return dict(sorted(failed.items(), key=lambda item: -len(item[1])))
