"""Reads stored runs back as scorecards."""

from collections import defaultdict
from collections.abc import Collection

from evalclimb.cases.case import UNSEALED
from evalclimb.errors import InputError
from evalclimb.graders.regrade import RegradeResult
from evalclimb.monitor.baselines import pins
from evalclimb.monitor.scorecard import Scorecard
from evalclimb.project import Project, RunRef
from evalclimb.store.runs import FINAL, RESULTS, RUNS, Run, find_run, load_result
from evalclimb.store.store import Store
from evalclimb.trials.harness import GRADERS
from evalclimb.trials.stored import load_scores, run_cases
from evalclimb.trials.trial import GRADES, Grade, Score, TrialKey, combined

NIGHTLY = "nightly"


def run_of(ref: RunRef) -> Run:
    return ref.store.read(RUNS, ref.run)[0]


def panel_of(ref: RunRef) -> str:
    return run_of(ref).harness[GRADERS]


def named_run(project: Project, name: str) -> Run:
    """The run that is pinned under `name`, or whose id is or holds it."""
    pinned = pins(project.store)
    try:
        return find_run(project.store, pinned[name].run if name in pinned else name)
    except InputError as error:
        raise InputError(f"{error} Pinned names: {', '.join(pinned) or 'none'}.") from None


def scoring_runs(store: Store) -> list[Run]:
    """The finished plain runs and nights, oldest first."""
    finished = {row.run for row in store.read(RESULTS) if row.step == FINAL}
    return [
        run for run in store.read(RUNS) if run.command in ("run", NIGHTLY) and run.id in finished
    ]


def load_scorecard(project: Project, run: str, panel: str | None = None) -> Scorecard:
    """The app as it was on disk: of a climb, that is the variant which it started from.

    If `panel` is not the run's own and `regrade` has applied it, its grades are taken.
    """
    ref = RunRef(project=project, run=run)
    started = run_of(ref)
    scores = [s for s in load_scores(ref.store, run).values() if s.key.variant == started.baseline]
    if panel and panel != started.harness[GRADERS] and (regrade := _regrade(ref, started, panel)):
        return _regraded(RunRef(project=project, run=regrade), run, scores)
    return scorecard(ref, scores)


def scorecard(ref: RunRef, scores: Collection[Score]) -> Scorecard:
    return Scorecard.of(ref.run, panel_of(ref), run_cases(ref), scores)


def _regrade(ref: RunRef, run: Run, panel: str) -> str | None:
    for later in reversed(ref.store.read(RUNS)):
        if later.command == "regrade" and later.harness[GRADERS] == panel:
            result = load_result(ref.store, later.id, RegradeResult)
            if result and any(
                (v.run, v.variant) == (run.id, run.baseline) for v in result.variants
            ):
                return later.id
    return None


def _regraded(regrade: RunRef, run: str, scores: list[Score]) -> Scorecard:
    grades: dict[TrialKey, list[Grade]] = defaultdict(list)
    for grade in regrade.store.read(GRADES, regrade.run):
        grades[TrialKey(grade.variant, grade.case_id, grade.repeat)].append(grade)
    cases = run_cases(regrade, UNSEALED)
    scores = [score._replace(passed=combined(grades[score.key])) for score in scores]
    return Scorecard.of(run, panel_of(regrade), cases, scores)
