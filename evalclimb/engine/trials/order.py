"""Finds results that depend on the order of the cases, which means that state leaks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.trial import Trial, TrialKey
from evalclimb.ground.base.errors import CheckFailedError, InconclusiveError
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.stats.interval import sign_test

PASSES = ("forward", "backward", "forward again", "backward again")
CHANCE_LEVEL = 0.05


class OrderCheck(Result):
    run: str
    cases: int
    contaminated: bool
    order_dependent: list[str]
    """Cases with one result in both forward passes, and another in both backward ones."""
    first_time_only: list[str]
    """Cases whose first result never came back, as when the app remembers them."""
    varying: int
    """Cases that vary in any other way."""

    @property
    def exit_code(self) -> int:
        return CheckFailedError.exit_code if self.contaminated else 0


def judge_order(run: str, scores: Sequence[Score], trials: Mapping[TrialKey, Trial]) -> OrderCheck:
    """Looks at the answers, and at the scores too, since a model seldom repeats its words."""
    passes: dict[str, list[Score]] = defaultdict(list)
    for score in scores:
        passes[score.key.case_id].append(score)
    whole = {case: its for case, its in passes.items() if None not in (s.passed for s in its)}
    if not whole:
        raise InconclusiveError("No case was scored in all four passes; `run` shows why.")
    answers = _check(run, {c: [trials[s.key].answer for s in its] for c, its in whole.items()})
    values = _check(run, {c: [s.value for s in its] for c, its in whole.items()})
    return answers if answers.contaminated else values


def _check(run: str, results: Mapping[str, Sequence[object]]) -> OrderCheck:
    varied = {case: seen for case, seen in results.items() if any(r != seen[0] for r in seen)}
    by_order = [case for case, (a, b, c, d) in varied.items() if a == c and b == d]
    by_time = [case for case, (_, b, c, d) in varied.items() if b == c == d]
    others = len(varied) - len(by_order) - len(by_time)
    # By chance, a pattern is one of three ways to pair four results, or of four to single one out.
    beyond_chance = _is_unlikely(len(by_order), len(varied), 1 / 3) or _is_unlikely(
        len(by_time), len(varied), 1 / 4
    )
    return OrderCheck(
        run=run,
        cases=len(results),
        contaminated=beyond_chance,
        order_dependent=by_order,
        first_time_only=by_time,
        varying=others,
    )


def _is_unlikely(hits: int, of: int, chance: float) -> bool:
    return sign_test(hits, of - hits, chance) < CHANCE_LEVEL
