"""Applies today's graders to stored trials, with no call to the app.

Scores under two sets of graders cannot be compared, but the variants' ranks can.
"""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from evalclimb.engine.graders.grader import GraderResult
from evalclimb.engine.graders.panel import Panel
from evalclimb.engine.graders.specs import GRADERS, panel_fingerprint, require_graders
from evalclimb.engine.models.pool import work_through
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score, graded_by
from evalclimb.engine.trials.score_table import CaseIndex, Mask, ScoreTable, per_trial
from evalclimb.engine.trials.trial import GRADES, Grade, Trial, TrialKey
from evalclimb.ground.base.case import UNSEALED, Split
from evalclimb.ground.base.errors import InconclusiveError, InputError
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.store.history import History
from evalclimb.ground.store.recorder import Recorder, flushing
from evalclimb.ground.store.runs import NIGHTLY, Run, load_variants

log = logging.getLogger("evalclimb")
SCORING_COMMANDS = ("run", "climb", NIGHTLY)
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


def choose_runs(history: History, named: Sequence[str]) -> list[str]:
    """Returns the named runs, or else the latest and earlier ones that tried other variants."""
    store = history.store

    def graded_alike(one: Run, other: Run) -> bool:
        return one.harness[GRADERS] == other.harness[GRADERS]

    runs = [history.find_run(name) for name in named] or [history.find_run(None, *SCORING_COMMANDS)]
    if not all(graded_alike(run, runs[0]) for run in runs):
        raise InputError(
            f"The runs {', '.join(run.id for run in runs)} had different graders, so they share "
            "no ranking. Regrade them one at a time."
        )
    seen = set(load_variants(store, runs[0].id))
    for run in () if named else reversed(history.runs(*SCORING_COMMANDS)):
        if run.baseline not in seen and len(runs) < MOST_RUNS and graded_alike(run, runs[0]):
            runs.append(run)
            seen |= set(load_variants(store, run.id))
    return [run.id for run in runs]


async def regrade_runs(regrade: LoadedRun, runs: Sequence[str]) -> RegradeResult:
    """Each variant is taken from the first of `runs` that has it. Sealed trials are left alone."""
    cases = CaseIndex(regrade.in_splits(*UNSEALED))
    require_graders(regrade.eval_file, (regrade.cases[case_id] for case_id in cases.ids))
    source: dict[str, str] = {}
    trials: dict[TrialKey, Trial] = {}
    scores: dict[TrialKey, Score] = {}
    for run in (LoadedRun(regrade.context, run_id) for run_id in runs):
        for key, trial in run.trials().items():
            if key.case_id in cases.position and source.setdefault(key.variant, run.id) == run.id:
                trials[key], scores[key] = trial, run.scores[key]
    if not trials:
        raise InputError(f"{', '.join(runs)}: no stored trial is of one of today's cases.")
    await _grade(regrade, trials, graded_by(regrade.store, regrade.id, scores))
    before = ScoreTable(cases, scores.values())
    after = ScoreTable(cases, graded_by(regrade.store, regrade.id, scores).values())
    split, entrants, shared = _common_ground(before, after)
    old, new = (_ranks(table, entrants, shared) for table in (before, after))
    standings = [
        Standing(
            variant=variant,
            run=run,
            scored=after[variant].scored,
            attempted=after[variant].attempted,
            score=after[variant].mean(),
            rank_before=old.get(variant),
            rank=new.get(variant),
        )
        for variant, run in source.items()
    ]
    unscored = sum(standing.attempted - standing.scored for standing in standings)
    return RegradeResult(
        run=regrade.id,
        regraded=list(runs),
        variants=sorted(standings, key=lambda standing: standing.rank or len(standings) + 1),
        ranked_on=split,
        ranked_cases=int(shared.sum()) if entrants else 0,
        ranking_changed=old != new if len(new) > 1 else None,
        cost_usd=regrade.spend.usd,
        inconclusive=unscored > regrade.spec.faults.max_unscored * len(trials),
    )


async def _grade(
    regrade: LoadedRun, trials: Mapping[TrialKey, Trial], so_far: Mapping[TrialKey, Score]
) -> None:
    recorder = Recorder(regrade.store, regrade.id)
    errors: list[GraderResult] = []
    stamp = {
        "run": regrade.id,
        "panel": panel_fingerprint(regrade.eval_file, regrade.context.snapshot),
    }

    async def grade_trial(key: TrialKey) -> None:
        verdicts = await panel.grade(regrade.cases[key.case_id], trials[key].output)
        recorder.add(GRADES, [Grade(**dict(said), **key._asdict(), **stamp) for said in verdicts])
        errors.extend(verdict for verdict in verdicts if verdict.passed is None)

    missing = [key for key, score in so_far.items() if score.is_answered and score.pending]
    async with open_models(regrade.context) as models, flushing(recorder.flush):
        panel = Panel(regrade.context, models, regrade.id)
        await work_through("Regrading", missing, grade_trial, regrade.spec)
    if errors:
        first = errors[0]
        log.warning("%d grades are errors, such as %s: %s", len(errors), first.grader, first.reason)


def _common_ground(before: ScoreTable, after: ScoreTable) -> tuple[Split, list[str], Mask]:
    """Returns the variants to rank and their shared cases: held-out, unless few got that far."""
    finished = {
        name: before[name].sums().counts * after[name].sums().counts > 0 for name in after.variants
    }
    splits = np.array([case.split for case in after.cases.facts])
    on_heldout = sum(cases[splits == "heldout"].any() for cases in finished.values())
    split: Split = "heldout" if on_heldout > 1 else "train"
    entrants = [name for name, cases in finished.items() if cases[splits == split].any()]
    return split, entrants, np.all([splits == split, *(finished[n] for n in entrants)], axis=0)


def _ranks(table: ScoreTable, entrants: Sequence[str], shared: Mask) -> dict[str, int]:
    totals = {
        name: round(
            per_trial(table[name].sums().totals, table[name].sums().counts)[shared].sum(), 9
        )
        for name in (entrants if shared.any() else ())
    }
    return {name: 1 + sum(other > totals[name] for other in totals.values()) for name in totals}
