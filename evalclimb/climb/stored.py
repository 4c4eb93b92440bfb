"""Reads a climb's state back from the store, between any two steps."""

import math
from collections.abc import Iterable

from evalclimb.climb.board import Boards
from evalclimb.climb.budget import Budget
from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.preflight import can_patch
from evalclimb.climb.record import ROUNDS
from evalclimb.climb.state import Climb
from evalclimb.frozen import Frozen
from evalclimb.graders.roster import guardrails
from evalclimb.project import Project, RunRef
from evalclimb.store.runs import RUNS, load_result
from evalclimb.trials.stored import load_scores, run_cases
from evalclimb.trials.trial import TRIALS, TrialKey
from evalclimb.variant import Variant

START = "start"


class Start(Frozen):
    """What the gates found. It is stored before the first round, and a resume skips them."""

    noise: NoiseResult
    budget: Budget
    rungs: tuple[str, ...]
    forced: dict[str, str]
    """What each forced gate objected to."""


def stall_step(rounds: int) -> str:
    return f"stall after round {rounds}"


def has_started(ref: RunRef) -> bool:
    return load_result(ref.store, ref.run, Start, START) is not None


def load_start(ref: RunRef) -> Start:
    start = load_result(ref.store, ref.run, Start, START)
    assert start, "a round follows the gates"
    return start


def baseline_of(ref: RunRef) -> str:
    return ref.store.read(RUNS, ref.run)[0].baseline


def empty_boards(ref: RunRef) -> Boards:
    return Boards.of(run_cases(ref).values())


def rungs_of(project: Project) -> list[Variant]:
    """The baseline on each rung of the ladder, but for the rung that it is on."""
    climb, baseline = project.spec.climb, project.baseline()
    rungs = [
        Variant(files=baseline.files, model=rung.model or baseline.model, effort=rung.effort)
        for rung in (climb.ladder if climb.objective != "quality" else ())
    ]
    return list({rung.id: rung for rung in rungs if rung != baseline}.values())


def load_climb(ref: RunRef, *, with_open_round: bool = False) -> Climb:
    """As it stood after the last recorded round, so that an interrupted one is played again."""
    spec, store, start = ref.project.spec, ref.store, load_start(ref)
    rounds, boards = store.read(ROUNDS, ref.run), empty_boards(ref)
    scores = load_scores(store, ref.run)
    if not with_open_round:
        trials = store.frame(TRIALS, ref.run, [*TrialKey._fields, "step"])
        unfinished = trials[trials.step.str.startswith(f"round {len(rounds) + 1}:")]
        for *key, _ in unfinished.itertuples(index=False):
            scores.pop(TrialKey(*key), None)
    boards.record(scores.values())
    unrepaired = spec.climb.model_copy(update={"repair_rounds": 0})
    return Climb(
        spec.climb if can_patch(ref.project) else unrepaired,
        baseline_of(ref),
        boards.train,
        boards.heldout,
        repeats=spec.repeats,
        within=start.noise.within,
        seed=spec.seed,
        allowance=math.inf if start.budget.allowance is None else start.budget.allowance,
        draft_trials=start.budget.draft_trials,
        rungs=start.rungs,
        guardrails=tuple(guardrails(ref.project)),
        max_unscored=spec.faults.max_unscored,
        rounds=rounds,
    )


def reserving(ref: RunRef, climb: Climb, candidates: Iterable[str] = ()) -> RunRef:
    """The same run, capped so that the sealed result can be paid for, whoever wins."""
    if not (ref.project.spec.budget_usd or ref.project.spec.budget_calls):
        return ref
    trials = ref.store.frame(TRIALS, ref.run, TrialKey._fields)
    attempts_per_trial = len(trials) / len(trials.drop_duplicates())
    rivals = [climb.incumbent, *candidates]
    reserve = load_start(ref).budget.reserve(climb.train, rivals, attempts_per_trial)
    return ref.model_copy(update={"reserve": reserve})
