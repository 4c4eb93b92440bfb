"""The verdict on two runs, as `compare` and the CI gate give it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import JsonValue

from evalclimb.engine.graders.specs import panel_fingerprint
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import by_outcome
from evalclimb.engine.trials.score_table import Metric
from evalclimb.engine.verdicts.decide import verdicts
from evalclimb.engine.verdicts.verdict import Outcome, Verdict
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.stats.interval import Estimate, paired
from evalclimb.ground.store.history import History
from evalclimb.ground.store.runs import Unstored, is_finished
from evalclimb.stages.monitor.case_filter import require_whole
from evalclimb.stages.monitor.changed import what_changed
from evalclimb.stages.monitor.pins import pins
from evalclimb.stages.monitor.run_scores import Pairing, RunScores, load_run_scores

ComparisonVerdict = Literal["regression", "improvement", "no_change", "inconclusive"]
_IN_SHORT: dict[Outcome, ComparisonVerdict] = {
    "pass": "no_change",
    "fail": "regression",
    "inconclusive": "inconclusive",
}
AGAINST, RERUN = "against", "rerun"
RERUNS = ("changed", "other")
"""The cases of a gate's first and second rerun."""
RERUN_REPEATS = 3
_UNSETTLED = ("large_drop", "loss_not_ruled_out")


class Difference(Frozen):
    """From one run to another, on the cases that they share."""

    before: str
    after: str
    before_name: str | None = None
    """The git ref or the pinned name of the earlier run."""
    changed: list[str] | None = None
    """The files and settings of the app that differ between the runs."""
    paired: bool
    cases: int
    before_score: float | None
    after_score: float | None
    change: float | None
    interval: tuple[float, float]
    smallest_drop: float | None
    """It would be seen about half the time. Null if too few cases are shared to see any."""
    worse: list[str] = []
    """The ids of the shared cases whose score fell, after those behind a guardrail's fall."""
    better: list[str] = []
    app_failures: list[str] = []
    """Those on which the app now crashes, is cut off or times out. That counts as failing."""


class RunComparison(Difference, Result):
    verdict: ComparisonVerdict
    decided_by: Verdict
    also_failed: list[Verdict] = []
    """Each other metric that would have made it a regression."""
    rerun_cases: int = 0
    """How many cases the gate ran again. The figures include those trials."""
    reason: str = ""
    margin: float | None
    must_pass: dict[str, bool | None]
    """Whether each such case passed every repeat; null if it was not scored."""
    errors: Unstored = {}
    """One error for each class of `app_failures`."""

    @property
    def exit_code(self) -> int:
        return self.decided_by.exit_code


def compare_runs(before: LoadedRun, after: LoadedRun, margin: float | None) -> RunComparison:
    """Returns the verdict, with any reruns that a gate made for this pair of runs."""
    return compare_so_far(before, after, margin, len(RERUNS))[0]


def compare_so_far(
    before: LoadedRun, after: LoadedRun, margin: float | None, reruns: int
) -> tuple[RunComparison, set[str]]:
    """Returns the verdict after at most so many reruns, and the cases for the next one.

    Runs of different graders are compared under today's, once `regrade` has applied those.
    """
    require_whole(before.record)
    alike = before.panel == after.panel
    panel = after.panel if alike else panel_fingerprint(after.eval_file, after.context.snapshot)
    old, new = (load_run_scores(run, panel) for run in (before, after))
    require_panel(new, panel)

    def stored(name: str, side: LoadedRun) -> RunScores | None:
        rerun = stored_rerun(name, side, before, after)
        scores = load_run_scores(rerun, panel) if rerun else None
        return scores if scores and scores.panel == panel else None

    pairs = ((stored(name, before), stored(name, after)) for name in RERUNS[:reruns])
    done = [(earlier, today) for earlier, today in pairs if today]
    found, cases = compare_with_reruns(old, new, done, Pairing.of(after.spec, margin))
    names = (name for name, pin in pins(after.history).items() if pin.run == before.id)
    details = {
        "errors": app_errors(after, found.app_failures),
        "before_name": next(names, None),
        "changed": what_changed(before, after),
    }
    return found.model_copy(update=details), cases


def stored_rerun(
    name: str, side: LoadedRun, before: LoadedRun, after: LoadedRun
) -> LoadedRun | None:
    """Returns the finished rerun of one side that a gate made for this pair of runs."""
    wanted = rerun_options(name, side, before, after).items()
    for run in after.history.runs(RERUN):
        if wanted <= run.options.items() and is_finished(side.store, run.id):
            return LoadedRun(side.context, run.id)
    return None


def rerun_options(
    name: str, side: LoadedRun, before: LoadedRun, after: LoadedRun
) -> dict[str, JsonValue]:
    """Returns what marks a run as a rerun of one side. It counts in this comparison alone."""
    return {"cases": name, "beside": side.id, "comparing": [before.id, after.id]}


def side_runs(history: History) -> dict[str, list[str]]:
    """Returns, by a gated run's id, the runs that its gate added: a git ref's, and the reruns."""
    found = defaultdict(list)
    for run in history.runs(AGAINST, RERUN):
        comparing = run.options.get("comparing")
        gated = comparing[-1] if isinstance(comparing, list) else run.options.get("beside")
        found[str(gated)].append(run.id)
    return found


def compare_with_reruns(
    before: RunScores,
    after: RunScores,
    reruns: Sequence[tuple[RunScores | None, RunScores]],
    pairing: Pairing,
) -> tuple[RunComparison, set[str]]:
    """Returns the verdict after these reruns, and the cases to run next if it is not final.

    A large drop that may be noise is settled in two steps. A rerun of the changed cases can confirm
    it. That cannot clear it: if an app errs at random, those cases recover while the lucky ones
    keep their passes. So the other cases run again too. The app's own failures stand as they are.
    """
    first = compare_scores(before, after, pairing)
    if first.decided_by.finding != "large_drop" or pairing.logged:
        return first, set()
    failed = after.scores.cases.named(after.scores.failure_rates > 0)
    runnable = set(pairing.compare(before, after).shared) - set(failed)
    changed = runnable & {*first.worse, *first.better}
    if not reruns:
        return first, changed
    for earlier, today in reruns:
        before, after = before.pooled(earlier) if earlier else before, after.pooled(today)
    left = runnable - changed if len(reruns) < len(RERUNS) else set()
    found = compare_scores(before, after, replace(pairing, has_chosen_reruns=bool(left)))
    if left and (found.decided_by.passed or found.decided_by.finding in _UNSETTLED):
        return first, left
    return found.model_copy(update={"rerun_cases": len(runnable - left)}), set()


def compare_scores(before: RunScores, after: RunScores, pairing: Pairing) -> RunComparison:
    require_panel(before, after.panel)
    comparison = pairing.compare(before, after)
    verdict, *others = verdicts(comparison, pairing.policy)
    return RunComparison(
        **dict(difference(before, after, pairing, verdict)),
        verdict="improvement" if verdict.finding == "improved" else _IN_SHORT[verdict.outcome],
        decided_by=verdict,
        also_failed=[other for other in others if other.outcome == "fail"],
        margin=pairing.policy.margin,
        must_pass=comparison.must_pass(),
    )


def difference(
    before: RunScores, after: RunScores, pairing: Pairing, verdict: Verdict | None
) -> Difference:
    comparison = pairing.compare(before, after)
    change, (old, new) = comparison.change, comparison.means()
    cases = after.scores.scored_cases if pairing.logged else len(comparison.shared)
    worse, better = comparison.worse(), comparison.better()
    if verdict and verdict.is_guardrail and not verdict.is_incomplete:
        worse, better = verdict.cases + worse, comparison.better(Metric(verdict.metric)) + better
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
        worse=[*dict.fromkeys(worse)],
        better=[*dict.fromkeys(better)],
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
    """Returns one error for each way in which the app failed these cases."""
    wanted = set(case_ids)
    scores = (score for key, score in run.scores.items() if key.case_id in wanted)
    return run.errors(by_outcome(scores, "app"))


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
