"""What earlier nights mean for tonight: the references, and which answers are new."""

import random
from collections.abc import Iterator

from evalclimb.cases.case import UNSEALED
from evalclimb.errors import InconclusiveError
from evalclimb.graders.roster import require_graders
from evalclimb.monitor.baselines import pins
from evalclimb.monitor.night import NightResult, Watch
from evalclimb.monitor.stored import NIGHTLY, load_scorecard, panel_of, run_of
from evalclimb.project import Project, RunRef
from evalclimb.spec.service import NightlySpec
from evalclimb.store.runs import RUNS, Run, load_result
from evalclimb.trials.harness import GRADERS
from evalclimb.trials.stored import RUN_CASES, run_cases
from evalclimb.trials.trial import TrialKey


def nightly_spec(project: Project) -> NightlySpec:
    return project.spec.nightly or NightlySpec()


def load_watch(ref: RunRef) -> Watch:
    """Pinning a run accepts its score, so no night from before the pin is the last good one."""
    project, panel = ref.project, panel_of(ref)
    pin = pins(ref.store).get(nightly_spec(project).baseline)
    good = (
        run.id
        for run, night in _earlier_nights(ref)
        if pin and run.started_at > pin.pinned_at and night.is_good
        if run.harness[GRADERS] == panel
    )
    last_good = next(good, None)
    return Watch(
        baseline=load_scorecard(project, pin.run, panel) if pin else None,
        last_good=load_scorecard(project, last_good) if last_good else None,
        max_unscored=project.spec.faults.max_unscored,
        logged=project.spec.app.logged,
    )


def night_keys(ref: RunRef) -> tuple[list[TrialKey], list[TrialKey]]:
    """The trials of a night's first run, and those of its rerun. Sealed cases stay sealed."""
    spec, variant = ref.project.spec, run_of(ref).baseline
    cases = list(run_cases(ref, UNSEALED).values())
    require_graders(ref.project, cases)
    first = second = [case.id for case in cases]
    repeats = 1 if spec.app.logged else spec.repeats
    if spec.app.logged:
        first, second = _two_samples(ref, [case.id for case in cases if case.logged])

    def keys(ids: list[str], start: int) -> list[TrialKey]:
        return [TrialKey(variant, id_, start + n) for n in range(repeats) for id_ in ids]

    return keys(first, 0), keys(second, repeats)


def _two_samples(ref: RunRef, answered: list[str]) -> tuple[list[str], list[str]]:
    """Of the answers since the last conclusive night. They overlap only if there are too few."""
    nights = (run.id for run, night in _earlier_nights(ref) if night.verdict != "inconclusive")
    previous = next(nights, None)
    old = {row.case_id for row in ref.store.read(RUN_CASES, previous)} if previous else set()
    new = [id_ for id_ in answered if id_ not in old]
    if not new:
        since = f" since {previous}" if previous else ""
        raise InconclusiveError(f"No production answer has come{since}. Check the sources.")
    random.Random(ref.project.spec.seed).shuffle(new)
    size = min(nightly_spec(ref.project).sample, len(new))
    return new[:size], (new[size:] + new)[:size]


def _earlier_nights(ref: RunRef) -> Iterator[tuple[Run, NightResult]]:
    """The finished ones, latest first."""
    for run in reversed(ref.store.read(RUNS)):
        if run.command == NIGHTLY and (night := load_result(ref.store, run.id, NightResult)):
            yield run, night
