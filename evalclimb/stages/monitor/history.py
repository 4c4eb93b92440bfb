"""What earlier nights mean for tonight: the references, and which answers are new."""

import random
from collections.abc import Iterator

from evalclimb.engine.dataset.case_sets import arrived_between, successors
from evalclimb.engine.graders.specs import GRADERS, require_graders
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.case import UNSEALED
from evalclimb.ground.base.errors import InconclusiveError
from evalclimb.ground.store.runs import NIGHTLY, Run, load_result
from evalclimb.ground.store.store import Store
from evalclimb.stages.monitor.changed import what_changed
from evalclimb.stages.monitor.compare import app_errors
from evalclimb.stages.monitor.night import FAILURE, NightResult, Watch
from evalclimb.stages.monitor.pins import nightly_spec, pins
from evalclimb.stages.monitor.run_scores import Pairing, RunScores, load_run_scores


def load_watch(run: LoadedRun) -> Watch:
    """Pinning a run accepts its score, so no night from before the pin is the last good one."""
    pin = pins(run.history).get(nightly_spec(run.spec).baseline)
    good = (
        earlier.id
        for earlier, night in _earlier_nights(run)
        if pin and earlier.started_at > pin.pinned_at and night.decided_by.passed
        if earlier.harness[GRADERS] == run.panel
    )

    def scores_of(run_id: str | None) -> RunScores | None:
        return load_run_scores(LoadedRun(run.context, run_id), run.panel) if run_id else None

    return Watch(
        scores_of(pin.run if pin else None), scores_of(next(good, None)), Pairing.of(run.spec)
    )


def night_keys(run: LoadedRun) -> tuple[list[TrialKey], list[TrialKey]]:
    """Returns the trials of a night's first run, and those of its rerun. None is sealed."""
    spec, variant = run.spec, run.baseline
    cases = [run.cases[case.id] for case in run.in_splits(*UNSEALED)]
    require_graders(run.eval_file, cases)
    first = second = [case.id for case in cases]
    repeats = 1 if spec.app.logged else spec.repeats
    if spec.app.logged:
        first, second = _two_samples(run, [case.id for case in cases if case.logged])

    def keys(ids: list[str], start: int) -> list[TrialKey]:
        return [TrialKey(variant, id_, start + n) for n in range(repeats) for id_ in ids]

    return keys(first, 0), keys(second, repeats)


def _two_samples(run: LoadedRun, answered: list[str]) -> tuple[list[str], list[str]]:
    """Of the answers since the last conclusive night. They overlap only if there are too few."""
    unsettled = ("inconclusive", "judge_drift")
    nights = (earlier for earlier, night in _earlier_nights(run) if night.verdict not in unsettled)
    previous = next(nights, None)
    old = _answered_by(previous, run) if previous else set()
    new = [id_ for id_ in answered if id_ not in old]
    if not new:
        since = f" since {previous.id}" if previous else ""
        raise InconclusiveError(f"No production answer has come{since}. Check the sources.")
    random.Random(run.spec.seed).shuffle(new)
    size = min(nightly_spec(run.spec).sample, len(new))
    return new[:size], (new[size:] + new)[:size]


def _answered_by(night: Run, run: LoadedRun) -> set[str]:
    """Returns the cases that an earlier night had, and that no record has answered since."""
    today = successors(run.history, run.cases)
    had = LoadedRun(run.context, night.id).cases
    arrived = arrived_between(run.history, night.started_at, run.record.started_at)
    return {today.get(id_, id_) for id_ in had} - {today.get(id_, id_) for id_ in arrived}


def with_details(night: NightResult, run: LoadedRun) -> NightResult:
    """Adds what the scores do not hold: the cost, the app's errors and what changed in it."""
    details: dict[str, object] = {
        name: found.model_copy(
            update={"changed": what_changed(LoadedRun(run.context, found.before), run)}
        )
        for name, found in night.differences.items()
    }
    details |= {"cost_usd": run.spend.usd, "errors": app_errors(run, night.app_failures)}
    return night.model_copy(update=details)


def stored_night(store: Store, run: str) -> NightResult | None:
    """Returns what a night found or failed with, or None if it was killed or is still running."""
    return load_result(store, run, NightResult) or load_result(store, run, NightResult, FAILURE)


def _earlier_nights(run: LoadedRun) -> Iterator[tuple[Run, NightResult]]:
    """The finished ones, latest first."""
    for earlier in reversed(run.history.runs(NIGHTLY)):
        if night := load_result(run.store, earlier.id, NightResult):
            yield earlier, night
