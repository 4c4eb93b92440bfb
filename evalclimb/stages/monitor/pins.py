"""Runs that a person, or the first night, pinned under a name."""

from datetime import datetime

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.verdicts.decide import decide_alone
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Result, now
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.spec.service import NightlySpec
from evalclimb.ground.store.history import History
from evalclimb.ground.store.runs import NIGHTLY, is_finished
from evalclimb.ground.store.table import Table
from evalclimb.stages.monitor.case_filter import filter_of, require_whole
from evalclimb.stages.monitor.run_scores import load_run_scores


class Pin(Result):
    name: str
    run: str
    pinned_at: datetime
    eval: str
    eval_file: str
    """The eval that pinned it."""


PINS = Table("pins", Pin)


def nightly_spec(spec: EvalSpec) -> NightlySpec:
    return spec.nightly or NightlySpec()


def pin_run(run: LoadedRun, name: str | None = None) -> Pin:
    """Pins a run, by default as the baseline that nights are held against."""
    require_whole(run.record)
    scores = load_run_scores(run).scores
    if not decide_alone(scores, run.spec.faults.max_unscored).passed:
        answered = scores.scored - scores.app_failures.sum()
        raise InputError(
            f"{run.id} has a scored answer in only {answered} of {scores.attempted} trials. "
            "Pin another run."
        )
    pin = Pin(
        name=name or nightly_spec(run.spec).baseline,
        run=run.id,
        pinned_at=now(),
        eval=run.spec.name,
        eval_file=run.eval_file.path.name,
    )
    run.store.append(PINS, [pin])
    return pin


def pins(history: History) -> dict[str, Pin]:
    """Returns this eval's latest pin of each name. Earlier ones stay in the table."""
    stored = history.store.read(PINS)
    return {pin.name: pin for pin in stored if history.owns(pin.eval, pin.eval_file)}


def named_run(context: RunContext, name: str) -> LoadedRun:
    """Returns the run that is pinned under `name`, or whose id is or holds it."""
    pinned = pins(context.history)
    try:
        return LoadedRun(
            context, context.history.find_run(pinned[name].run if name in pinned else name).id
        )
    except InputError as error:
        raise InputError(f"{error} Pinned names: {', '.join(pinned) or 'none'}.") from None


def run_to_pin(context: RunContext, name: str | None) -> LoadedRun:
    """Returns the named run, or else the latest finished run or night."""
    if not (name or (latest := _scoring_runs(context.history))):
        raise InputError("There is no run to pin yet. `evalclimb run` makes one.")
    return named_run(context, name) if name else LoadedRun(context, latest[-1])


def runs_to_compare(
    context: RunContext, before: str | None, after: str | None
) -> tuple[LoadedRun, LoadedRun]:
    """Returns the named runs, with the latest finished runs or nights for those not named."""
    old, new = (named_run(context, name) if name else None for name in (before, after))
    named = [run.id for run in (old, new) if run]
    latest = [run for run in _scoring_runs(context.history) if run not in named]
    if len(named) + len(latest) < 2:
        raise InputError("There are not two runs to compare yet. `evalclimb run` makes one.")
    new = new or LoadedRun(context, latest.pop())
    return old or LoadedRun(context, latest.pop()), new


def _scoring_runs(history: History) -> list[str]:
    whole = (run for run in history.runs("run", NIGHTLY) if not filter_of(run))
    return [run.id for run in whole if is_finished(history.store, run.id)]
