"""Reads a run back: its cases, its counted trials and their scores."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evalclimb.cases.case import SPLITS, Case, Split
from evalclimb.cases.packed import PackedCases
from evalclimb.cases.stored import load_cases
from evalclimb.frozen import Frozen
from evalclimb.project import RunRef
from evalclimb.store.runs import RUNS
from evalclimb.store.store import Store
from evalclimb.store.table import BATCH_ROWS, Table
from evalclimb.trials.trial import (
    GRADED_OUTCOMES,
    GRADER_ERROR,
    GRADES,
    TRIALS,
    Score,
    Trial,
    TrialKey,
    all_passed,
)


class RunCase(Frozen):
    """A case that a run uses, with its answer as the reviews left it when the run began."""

    run: str
    case_id: str
    expected: str | None
    also_accepted: tuple[str, ...]


RUN_CASES = Table("run_cases", RunCase)


def save_run_cases(store: Store, run: str, cases: Iterable[Case]) -> None:
    rows = (
        RunCase(run=run, case_id=case.id, expected=case.expected, also_accepted=case.also_accepted)
        for case in cases
    )
    store.append(RUN_CASES, rows, run)


def run_cases(ref: RunRef, splits: Collection[Split] = SPLITS) -> Mapping[str, Case]:
    store = ref.store
    used = store.arrow(RUN_CASES, ref.run, ["case_id", "expected", "also_accepted"])
    answers = {case_id: (expected, tuple(others)) for case_id, expected, others in _rows(used)}
    return PackedCases(
        _as_used(case, *answers[case.id])
        for case in load_cases(store, store.read(RUNS, ref.run)[0].case_set)
        if case.id in answers and case.split in splits
    )


def _as_used(case: Case, expected: str | None, also_accepted: tuple[str, ...]) -> Case:
    if (case.expected, case.also_accepted) == (expected, also_accepted):
        return case
    return case.model_copy(update={"expected": expected, "also_accepted": also_accepted})


def sample_cases(cases: Iterable[Case], size: int | None, seed: int) -> Iterable[Case]:
    """Keeps the splits in proportion. With no size, keeps all."""
    if not size:
        return cases
    packed = PackedCases(cases)
    splits = {case.id: case.split for case in packed.values()}
    ranked: list[tuple[float, str]] = []
    for split in SPLITS:
        members = sorted(case_id for case_id in splits if splits[case_id] == split)
        random.Random(seed).shuffle(members)
        ranked += [(place / len(members), case_id) for place, case_id in enumerate(members)]
    return [packed[case_id] for _, case_id in sorted(ranked, key=lambda pair: pair[0])[:size]]


def _rows(table: Any) -> Any:
    for batch in table.to_batches(max_chunksize=BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def load_scores(store: Store, run: str) -> dict[TrialKey, Score]:
    """A score for each key attempted: by its first graded outcome, or else its last failure."""
    verdicts = _verdicts(store, run)
    scores: dict[TrialKey, Score] = {}
    counted: set[TrialKey] = set()
    columns = [*TrialKey._fields, "outcome", "transient", "cost_usd", "latency_s"]
    for *parts, outcome, transient, cost, latency in _rows(store.arrow(TRIALS, run, columns)):
        key = TrialKey(*parts)
        if key in counted:
            continue
        if outcome not in GRADED_OUTCOMES:
            scores[key] = Score(key, None, outcome, {}, cost, latency, transient)
            continue
        counted.add(key)
        scores[key] = graded_score(key, outcome, cost, latency, verdicts.pop(key, {}))
    return scores


Verdicts = dict[str, tuple[bool, bool | None]]
"""By grader: whether it is required, and whether it passed."""


def graded_score(
    key: TrialKey, outcome: str, cost_usd: float | None, latency_s: float, verdicts: Verdicts
) -> Score:
    passed = all_passed([passed for required, passed in verdicts.values() if required])
    metrics = {name: verdict for name, (_, verdict) in verdicts.items() if verdict is not None}
    outcome = GRADER_ERROR if passed is None else outcome
    return Score(key, passed, outcome, metrics, cost_usd, latency_s, pending=not verdicts)


def _verdicts(store: Store, run: str) -> dict[TrialKey, Verdicts]:
    """Those of the run's own panel, which is the first that graded it."""
    grades = store.arrow(GRADES, run, [*TrialKey._fields, "grader", "required", "passed", "panel"])
    verdicts: dict[TrialKey, Verdicts] = defaultdict(dict)
    if len(grades):
        grades = grades.filter(pc.equal(grades["panel"], grades["panel"][0]))
    for *parts, grader, required, passed, _ in _rows(grades):
        verdicts[TrialKey(*parts)].setdefault(grader, (required, passed))
    return verdicts


def counted_trials(
    store: Store, run: str, keys: Collection[TrialKey] | None = None
) -> dict[TrialKey, Trial]:
    """The attempt behind each score, with its transcript."""
    table = store.arrow(TRIALS, run)
    wanted = None if keys is None else set(keys)
    if wanted is not None:
        ids = pa.array({key.case_id for key in wanted}, pa.string())
        table = table.filter(pc.is_in(table["case_id"], ids))
    trials: dict[TrialKey, Trial] = {}
    for trial in TRIALS.decode(table):
        known = trials.get(trial.key)
        if (wanted is None or trial.key in wanted) and not (known and known.is_graded):
            trials[trial.key] = trial
    return trials
