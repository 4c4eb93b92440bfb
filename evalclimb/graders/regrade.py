"""Applies today's graders to stored trials, with no call to the app."""

import logging
from collections.abc import Mapping, Sequence
from statistics import fmean

from evalclimb.cases.case import Case, Split
from evalclimb.errors import InconclusiveError, InputError
from evalclimb.frozen import Frozen, Result
from evalclimb.graders.batch import work_through
from evalclimb.graders.panel import Panel
from evalclimb.graders.ranking import Passes, case_means, rank_both
from evalclimb.graders.roster import panel_fingerprint, require_graders
from evalclimb.graders.spare import spare_of
from evalclimb.models.session import open_models
from evalclimb.models.spend import spent
from evalclimb.project import RunRef
from evalclimb.store.recorder import Recorder, flushing
from evalclimb.store.runs import RUNS, find_run, load_variants
from evalclimb.store.store import Store
from evalclimb.trials.stored import counted_trials, load_scores
from evalclimb.trials.trial import GRADED_OUTCOMES, GRADES, Grade, Trial, TrialKey, combined

log = logging.getLogger("evalclimb")
SCORING_COMMANDS = ("run", "climb", "nightly")
MOST_RUNS = 5


class Standing(Frozen):
    variant: str
    run: str
    scored: int
    attempted: int
    score: float | None
    """Under today's graders, on all of its own unsealed trials."""
    rank_before: int | None
    rank: int | None
    """On the cases that the ranked variants share. Null if it did not run on them."""


class RegradeResult(Result):
    run: str
    regraded: list[str]
    """The runs whose trials were graded again. Their own grades stay as they were."""
    variants: list[Standing]
    ranked_on: Split
    ranked_cases: int
    ranking_changed: bool | None
    """Null with fewer than two variants to rank."""
    cost_usd: float | None
    inconclusive: bool
    """Today's graders leave more than `faults.max_unscored` of the trials unscored."""

    @property
    def exit_code(self) -> int:
        return InconclusiveError.exit_code if self.inconclusive else 0


def choose_runs(store: Store, named: Sequence[str]) -> list[str]:
    """Newest first. By default the latest run, and earlier ones that tried other variants."""
    if named:
        runs = [find_run(store, name).id for name in named]
        if len({_panel(store, run) for run in runs}) > 1:
            raise InputError(
                f"The runs {', '.join(runs)} had different graders, so they share no ranking. "
                "Regrade them one at a time."
            )
        return runs
    runs = [find_run(store, None, *SCORING_COMMANDS).id]
    seen, panel = set(load_variants(store, runs[0])), _panel(store, runs[0])
    for run in reversed(store.read(RUNS)):
        is_new = run.command in SCORING_COMMANDS and run.baseline not in seen
        if is_new and len(runs) < MOST_RUNS and _panel(store, run.id) == panel:
            runs.append(run.id)
            seen |= set(load_variants(store, run.id))
    return runs


def _panel(store: Store, run: str) -> str | None:
    panels = store.arrow(GRADES, run, ["panel"])["panel"]
    return panels[0].as_py() if len(panels) else None


async def regrade_runs(
    ref: RunRef, cases: Mapping[str, Case], runs: Sequence[str]
) -> RegradeResult:
    """Each variant is taken from the first of `runs` that has it. Sealed trials are left alone."""
    unsealed = {case.id: case for case in cases.values() if case.split != "sealed"}
    require_graders(ref.project, unsealed.values())
    source: dict[str, str] = {}
    trials: dict[TrialKey, Trial] = {}
    before: dict[TrialKey, bool | None] = {}
    for run in runs:
        scores = load_scores(ref.store, run)
        for key, trial in counted_trials(ref.store, run).items():
            if key.case_id in unsealed and source.setdefault(key.variant, run) == run:
                trials[key], before[key] = trial, scores[key].passed if key in scores else None
    if not trials:
        raise InputError(f"{', '.join(runs)}: no stored trial is of one of today's cases.")
    after = await _grade(ref, unsealed, trials)
    means, unscored = case_means(after), list(after.values()).count(None)
    split, shared, old, new = rank_both(case_means(before), means, unsealed)
    standings = [
        Standing(
            variant=variant,
            run=run,
            scored=sum(key.variant == variant and after[key] is not None for key in trials),
            attempted=sum(key.variant == variant for key in trials),
            score=fmean(means[variant].values()) if variant in means else None,
            rank_before=old.get(variant),
            rank=new.get(variant),
        )
        for variant, run in source.items()
    ]
    return RegradeResult(
        run=ref.run,
        regraded=list(runs),
        variants=sorted(standings, key=lambda standing: standing.rank or len(standings) + 1),
        ranked_on=split,
        ranked_cases=shared,
        ranking_changed=old != new if len(new) > 1 else None,
        cost_usd=spent(ref.store, ref.run).usd,
        inconclusive=unscored > ref.project.spec.faults.max_unscored * len(trials),
    )


async def _grade(
    ref: RunRef, cases: Mapping[str, Case], trials: Mapping[TrialKey, Trial]
) -> Passes:
    grades: dict[TrialKey, list[Grade]] = {}
    for grade in ref.store.read(GRADES, ref.run):
        grades.setdefault(TrialKey(grade.variant, grade.case_id, grade.repeat), []).append(grade)
    recorder = Recorder(ref.store, ref.run)
    stamp = {"run": ref.run, "panel": panel_fingerprint(ref.project)}

    async def grade_trial(key: TrialKey) -> None:
        verdicts = await panel.grade(cases[key.case_id], trials[key].output)
        grades[key] = [Grade(**dict(verdict), **key._asdict(), **stamp) for verdict in verdicts]
        recorder.add(GRADES, grades[key])

    missing = [k for k, t in trials.items() if t.outcome in GRADED_OUTCOMES and k not in grades]
    async with open_models(ref) as models, flushing(recorder.flush):
        panel = Panel(ref.project, models, spare_of(ref.run))
        await work_through("Regrading", missing, grade_trial, ref.project.spec.concurrency)
    if errors := [g for found in grades.values() for g in found if g.passed is None]:
        first = errors[0]
        log.warning("%d grades are errors, such as %s: %s", len(errors), first.grader, first.reason)
    return {key: combined(grades.get(key, [])) for key in trials}
