"""Reads what a variant did on train: the only way from the store to a proposer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from evalclimb.cases.case import Case
from evalclimb.project import RunRef
from evalclimb.proposers.brief import Example
from evalclimb.trials.stored import counted_trials, load_scores
from evalclimb.trials.trial import GRADES, Score, Trial, TrialKey

CASES_PER_LABEL = 3


class Observed(NamedTuple):
    trial: Trial
    score: Score
    reasons: tuple[str, ...] = ()
    """Of the required graders that failed it."""
    flipped: bool = False
    """One of those changed its mind when asked again."""


class Evidence(NamedTuple):
    """A train case, and each of its trials."""

    case: Case
    trials: Sequence[Observed]

    @property
    def scored(self) -> list[Observed]:
        return [seen for seen in self.trials if seen.score.passed is not None]

    def example(self) -> Example:
        """Needs a scored trial: an infrastructure error is no failure."""
        case, scored = self.case, self.scored
        trial, _, reasons, _ = min(scored, key=lambda seen: bool(seen.score.passed))
        return Example(
            id=case.id,
            input=case.input,
            history=case.history,
            expected=case.expected,
            tags=case.tags,
            answer=trial.answer,
            transcript=trial.transcript,
            context=trial.context,
            reasons=reasons,
            pass_rate=fmean(bool(seen.score.passed) for seen in scored),
        )


def train_evidence(ref: RunRef, cases: Iterable[Case], variant: str) -> list[Evidence]:
    train = {case.id: case for case in cases if case.split == "train"}
    scores = {
        key: score
        for key, score in load_scores(ref.store, ref.run).items()
        if key.variant == variant and key.case_id in train
    }
    reasons: dict[TrialKey, dict[str, str]] = defaultdict(dict)
    flipped = set()
    columns = [*TrialKey._fields, "grader", "required", "passed", "reason", "flipped"]
    for row in ref.store.arrow(GRADES, ref.run, columns).to_pylist():
        key = TrialKey(row["variant"], row["case_id"], row["repeat"])
        if key in scores and row["required"] and row["passed"] is False:
            reasons[key].setdefault(row["grader"], f"{row['grader']}: {row['reason']}")
            if row["flipped"]:
                flipped.add(key)
    by_case = defaultdict(list)
    for key, trial in sorted(counted_trials(ref.store, ref.run, scores).items()):
        seen = Observed(trial, scores[key], tuple(reasons[key].values()), key in flipped)
        by_case[key.case_id].append(seen)
    return [Evidence(train[case_id], trials) for case_id, trials in by_case.items()]


def labels_of(declared: Sequence[str], examples: Sequence[Example]) -> tuple[str, ...]:
    """The app's labels; else train's expected answers, if a few short ones keep recurring."""
    answers = [example.expected for example in examples if example.expected]
    distinct = sorted(set(answers))
    recur = len(distinct) > 1 and len(distinct) * CASES_PER_LABEL <= len(answers)
    inferred = distinct if recur and max(len(answer.split()) for answer in distinct) <= 4 else ()
    return tuple(declared or inferred)
