"""The verdict on two runs, as `compare` and the CI gate give it."""

from collections.abc import Collection
from typing import Literal

from evalclimb.engine.graders.specs import panel_fingerprint
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import lost_by_class
from evalclimb.engine.verdicts.comparison import Guardrails, Objection
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.stats.interval import Estimate, paired
from evalclimb.ground.store.runs import Unstored
from evalclimb.stages.monitor.case_filter import require_whole
from evalclimb.stages.monitor.run_scores import Pairing, RunScores, load_run_scores

ComparisonVerdict = Literal["regression", "improvement", "no_change", "inconclusive"]


class Difference(Frozen):
    """From one run to another, on the cases that they share."""

    before: str
    after: str
    paired: bool
    cases: int
    before_score: float | None
    after_score: float | None
    change: float | None
    interval: tuple[float, float]
    smallest_drop: float | None
    """It would be seen about half the time. Null if too few cases are shared to see any."""
    worse: list[str] = []
    """The ids of the shared cases whose score fell."""
    better: list[str] = []
    app_failures: list[str] = []
    """Those on which the app now crashes, is cut off or times out. That counts as failing."""


class RunComparison(Difference, Result):
    verdict: ComparisonVerdict
    reason: str
    margin: float | None
    must_pass: dict[str, bool | None]
    """Whether each such case passed every repeat; null if it was not scored."""
    errors: Unstored = {}
    """One error for each class of `app_failures`."""

    @property
    def exit_code(self) -> int:
        return {"regression": 1, "inconclusive": 3}.get(self.verdict, 0)


def compare_runs(before: LoadedRun, after: LoadedRun, margin: float | None) -> RunComparison:
    """Runs of different graders are compared under today's, once `regrade` has applied those."""
    require_whole(before.record)
    alike = before.panel == after.panel
    panel = after.panel if alike else panel_fingerprint(after.eval_file, after.context.snapshot)
    old, new = (load_run_scores(run, panel) for run in (before, after))
    require_panel(new, panel)
    found = compare_scores(old, new, Pairing.of(after.spec), margin)
    return found.model_copy(update={"errors": app_errors(after, found.app_failures)})


def compare_scores(
    before: RunScores, after: RunScores, pairing: Pairing, margin: float | None = None
) -> RunComparison:
    require_panel(before, after.panel)
    found, comparison = difference(before, after, pairing), pairing.compare(before, after)
    objections = comparison.objections(Guardrails(pairing.guardrails))
    shortfall = pairing.shortfall(before, after) or pairing.shortfall(after, before)
    verdict, reason = _verdict(found, next(iter(objections), None), shortfall, margin)
    return RunComparison(
        **dict(found),
        verdict=verdict,
        reason=reason,
        margin=margin,
        must_pass=comparison.must_pass(),
    )


def difference(before: RunScores, after: RunScores, pairing: Pairing) -> Difference:
    comparison, change = pairing.compare(before, after), pairing.change(before, after)
    old, new = comparison.means()
    cases = len(comparison.shared)
    if pairing.logged:
        old, new, cases = before.scores.mean(), after.scores.mean(), after.scores.scored_cases
    return Difference(
        before=before.run,
        after=after.run,
        paired=not pairing.logged,
        cases=cases,
        before_score=old,
        after_score=new,
        change=change.mean if change.n else None,
        interval=change.interval,
        smallest_drop=smallest_drop(change),
        worse=list(comparison.worse),
        better=list(comparison.better),
        app_failures=list(comparison.newly_failing),
    )


def smallest_drop(change: Estimate) -> float | None:
    """Returns the drop that a comparison would see about half the time, or None if it sees none.

    That is the interval's half-width, but never less than the share of cases that must flip in
    an otherwise identical run: two identical runs have a narrow interval, yet one flip is no drop.
    """
    for flips in range(1, change.n + 1):
        if paired([-1] * flips + [0] * (change.n - flips)).high < 0:
            return max(flips / change.n, (change.high - change.low) / 2)
    return None


def app_errors(run: LoadedRun, case_ids: Collection[str]) -> dict[str, str]:
    """Returns one error for each way in which the app itself lost these cases."""
    wanted = set(case_ids)
    lost = (s for s in run.scores.values() if s.fault == "app" and s.key.case_id in wanted)
    return run.errors(lost_by_class(lost))


def require_panel(scores: RunScores, panel: str) -> None:
    if scores.scores.scored and scores.panel != panel:
        raise InputError(
            f"{scores.run} was graded by other graders, so a difference would mean nothing. "
            f"`evalclimb regrade EVAL {scores.run}` grades it with today's."
        )


def check_margin(margin: float | None) -> None:
    if margin is not None and not 0 < margin < 1:
        raise InputError(
            f"margin: {margin} is not valid: give a fraction, such as 0.05 for 5 points."
        )


def _verdict(
    found: Difference, objection: Objection | None, shortfall: str | None, margin: float | None
) -> tuple[ComparisonVerdict, str]:
    low, high = found.interval
    if objection and objection.kind == "must_pass_failed":
        return "regression", objection.sentence
    if shortfall:
        return "inconclusive", shortfall
    if high < 0:
        return "regression", "The score fell by more than noise explains."
    if objection:
        return "inconclusive" if objection.is_unknown else "regression", objection.sentence
    if not found.cases:
        return "inconclusive", "The runs share no scored case."
    if margin is not None and low < -margin:
        return "inconclusive", (
            f"A loss of up to {-low * 100:.1f} points is not ruled out, and the margin is "
            f"{margin * 100:.1f}. More cases would tell."
        )
    if low > 0:
        return "improvement", "The score rose by more than noise explains."
    return "no_change", "The difference is within noise."
