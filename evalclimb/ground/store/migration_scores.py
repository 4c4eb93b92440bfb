"""Works out again the scores in results of format 1, which left out the app's own failures."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from statistics import fmean
from typing import Any

from evalclimb.ground.stats.interval import mean_score, paired

Row = dict[str, Any]
Rows = Callable[[str], Iterable[Row]]
"""Gives the rows in a folder of the store."""

_ANSWERED = ("answered", "refused")
_DEMANDS = ("expected", "also_accepted", "expects_refusal", "graders", "fixtures", "follow_ups")


def fault_of(trial: Row) -> str | None:
    """57a2306 named no fault, and 58e7b6f had another word for the infrastructure."""
    if trial.get("fault") is None and trial["outcome"] not in _ANSWERED:
        return "app" if trial["outcome"] in ("cut_off", "app_crash") else "infrastructure"
    return "infrastructure" if trial.get("fault") == "surroundings" else trial.get("fault")


class _Trials:
    """One variant's trials in a run."""

    def __init__(self, rows: Rows, run: Row, variant: str) -> None:
        self._rows, self._run, self._variant = rows, run, variant
        self._ends: dict[tuple[str, int], tuple[str, str | None]] = {}
        for key, row in self._of_variant("trials"):
            if self._ends.get(key, ("",))[0] not in _ANSWERED:
                self._ends[key] = row["outcome"], fault_of(row)
        self.failures = Counter(end for end, fault in self._ends.values() if fault == "app")

    def _of_variant(self, table: str) -> Iterable[tuple[tuple[str, int], Row]]:
        rows = self._rows(f"{table}/{self._run['id']}")
        return (((r["case_id"], r["repeat"]), r) for r in rows if r["variant"] == self._variant)

    def cases(self) -> list[Row]:
        """Returns the cases that were tried, each with its trials' `values` by grader.

        The value under None is the score. A trial that the app failed has only that: 0.
        """
        gradings: dict[Any, Any] = defaultdict(lambda: defaultdict(dict))
        for key, row in self._of_variant("grades"):
            gradings[key][row.get("grading") or 0].setdefault(row["grader"], row)
        values = defaultdict(list)
        for key, (_, fault) in self._ends.items():
            grades = gradings[key][max(gradings[key], default=0)]
            values[key[0]].append({None: 0.0} if fault == "app" else _values(grades.values()))
        answers = {row["case_id"]: row for row in self._rows(f"run_cases/{self._run['id']}")}
        cases = {row["id"]: row for row in self._rows(f"cases/{self._run['case_set']}")}
        return [
            cases[id_] | answers[id_] | {"values": values[id_]}
            for id_ in values
            if id_ in cases and id_ in answers
        ]


def count_app_failures(result: Row, run: Row, runs: dict[str, Row], rows: Rows) -> None:
    """Changes the scores of a run, a night or a side-by-side. Verdicts on a change stand."""
    if run["command"] == "side-by-side":
        _in_side_by_side(result, [_Trials(rows, run, it["variant"]) for it in result["variants"]])
        return
    trials = _Trials(rows, run, run["baseline"])
    if trials.failures and run["command"] == "run":
        _in_run(result, trials)
    elif trials.failures and result.get("attempted"):
        rate = _rate(trials.cases())
        result.update(score=rate["score"], scored=rate["scored"])
    for found in filter(None, map(result.get, ("comparison", "baseline", "last_good"))):
        earlier = runs.get(found["before"])
        if earlier and _panel(earlier) == _panel(run):  # or else a regrade gave its scores
            before = _Trials(rows, earlier, earlier["baseline"])
            if before.failures or trials.failures:
                found.update(_difference(before.cases(), trials.cases()))


def _panel(run: Row) -> str:
    return str(json.loads(run["harness"])["the graders"].partition("+")[0])


def _in_run(result: Row, trials: _Trials) -> None:
    real = _real(cases := trials.cases())
    result.update(_rate(real))
    for split in result["splits"]:
        result["splits"][split] = _rate([case for case in real if case["split"] == split])
    for kind in result["kinds"]:
        result["kinds"][kind] = _rate([case for case in cases if case["kind"] == kind])
    for grader in result["metrics"]:
        own = [case for case in real if any(grader in trial for trial in case["values"])]
        graded = [case for case in real if any(len(trial) > 1 for trial in case["values"])]
        result["metrics"][grader] = _rate(real if len(own) == len(graded) else own, grader)
    unscored = Counter[str](result["unscored"]) - trials.failures
    result.update(unscored=unscored, app_failures=trials.failures)
    result["score_with_app_failures"] = result["score"]
    result["inconclusive"] &= bool(unscored) or trials.failures.total() >= result["scored"]


def _in_side_by_side(result: Row, sides: list[_Trials]) -> None:
    if any(side.failures for side in sides):
        tried = [_real(side.cases()) for side in sides]
        for row, cases in zip(result["variants"], tried, strict=True):
            rate, found = _rate(cases), _difference(tried[0], cases)
            row.update(score=rate["score"], scored=rate["scored"])
            if found and cases is not tried[0]:
                row.update(change=found["change"], interval=found["interval"])


def _values(grades: Collection[Row]) -> dict[str | None, float | None]:
    values = {g["grader"]: g["passed"] if g.get("score") is None else g["score"] for g in grades}
    required = [grade for grade in grades if grade["required"]]
    if not required or any(grade["passed"] is None for grade in required):
        return values | {None: None}
    passed = all(grade["passed"] for grade in required if grade.get("score") is None)
    numbers = [grade["score"] for grade in required if grade.get("score") is not None]
    return values | {None: fmean(numbers or [1]) if passed else 0.0}


def _real(cases: list[Row]) -> list[Row]:
    return [case for case in cases if case["kind"] != "synthetic"] or cases


def _known(case: Row, grader: str | None = None) -> list[float]:
    values = (trial.get(grader, trial[None]) for trial in case["values"])
    return [value for value in values if value is not None]


def _by_unit(cases: Iterable[Row], grader: str | None = None) -> list[float]:
    units = defaultdict(list)
    for case in cases:
        if known := _known(case, grader):
            units[case["group"] or case["id"]].append(fmean(known))
    return [fmean(means) for means in units.values()]


def _rate(cases: list[Row], grader: str | None = None) -> Row:
    estimate = mean_score(_by_unit(cases, grader))
    return {
        "score": estimate.mean if estimate.n else None,
        "interval": estimate.interval if estimate.n else None,
        "cases": len(cases),
        "scored": sum(len(_known(case, grader)) for case in cases),
        "attempted": sum(len(case["values"]) for case in cases),
    }


def _difference(before: list[Row], after: list[Row]) -> Row:
    earlier = {case["id"]: case for case in before if _known(case)}
    shared = [
        case
        for case in after
        if case["id"] in earlier and _known(case)
        if all(case[name] == earlier[case["id"]][name] for name in _DEMANDS)
    ]
    if not shared:
        return {}
    old = _by_unit(case | {"values": earlier[case["id"]]["values"]} for case in shared)
    new = _by_unit(shared)
    change = paired(now - then for then, now in zip(old, new, strict=True))
    scores = {"before_score": fmean(old), "after_score": fmean(new), "cases": len(shared)}
    return scores | {"change": change.mean, "interval": change.interval}
