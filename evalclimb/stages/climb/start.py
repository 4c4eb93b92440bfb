"""What a climb fixes before its first round, and its state as the store holds it after that."""

from collections.abc import Collection, Iterable

from evalclimb.engine.context.budget import Amount
from evalclimb.engine.graders.specs import guardrails
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.trial import TRIALS, TrialKey
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.store.runs import load_result
from evalclimb.ground.store.store import Store
from evalclimb.stages.climb.budget import TrialBudget, allowance_after, measured_budget
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.preflight import can_patch
from evalclimb.stages.climb.proposers.choose import can_revise
from evalclimb.stages.climb.proposers.stall import StallAnalysis
from evalclimb.stages.climb.rounds import ROUNDS
from evalclimb.stages.climb.state import Climb, Splits, in_fold

START = "start"
FAILED_CHECK = "failed check"
AWAITING_APPROVAL = "awaiting approval"
"""The step under which a round is stored while a person decides on its patch."""


class Start(Frozen):
    """What the gates found. It is stored before the first round, and a resume skips them."""

    noise: NoiseResult
    budget: TrialBudget
    model_options: tuple[str, ...]
    """The ids of the baseline with each other model or effort in `climb.ladder`."""
    forced: dict[str, str]
    """What each forced gate objected to."""


class FailedCheck(Frozen):
    """Why a climb last stopped before its first round."""

    reason: str
    """It quotes no case."""
    gate: str | None
    """The check's name, if it is one that `force` overrules."""


def failed_check(store: Store, run: str) -> FailedCheck | None:
    """Returns the check that stopped a climb, unless a resume has since passed them all."""
    has_started = load_result(store, run, Start, START)
    return None if has_started else load_result(store, run, FailedCheck, FAILED_CHECK)


def save_start(run: LoadedRun, noise: NoiseResult, forced: dict[str, str]) -> None:
    """Stores the budget as the baseline has measured it, and a variant for each model option."""
    climb, baseline = run.spec.climb, run.variants[run.baseline]
    ladder = [
        Variant(files=baseline.files, model=option.model or baseline.model, effort=option.effort)
        for option in (climb.ladder if climb.objective != "quality" else ())
    ]
    options = dict.fromkeys(run.save_variant(option) for option in ladder if option != baseline)
    start = Start(
        noise=noise, budget=measured_budget(run), model_options=tuple(options), forced=forced
    )
    run.save(start, START)


def load_start(run: LoadedRun) -> Start:
    start = run.result(Start, START)
    assert start, "a round follows the gates"
    return start


def stall_step(rounds: int) -> str:
    """Returns the name under which the analysis of a stall after so many rounds is stored."""
    return f"stall after round {rounds}"


def load_climb(run: LoadedRun, asked: Collection[TrialKey] = ()) -> Climb:
    """Returns the climb as of its last recorded round, so that an interrupted one is replayed.

    `asked` are the trials of the open round's finished phases, which count as well.
    """
    spec, start, rounds = run.spec, load_start(run), run.store.read(ROUNDS, run.id)
    settled = [it for key, it in run.scores.items() if it.round <= len(rounds) or key in asked]
    cases = list(run.facts.values())
    # Whoever plays by hand remembers earlier rounds, so there the held-out cases stay put.
    if spec.climb.proof == "confirm" and not run.context.by_hand:
        cases = in_fold(cases, spec.seed, len(rounds) + 1)
    splits = Splits.of(cases, settled)
    stall = run.result(StallAnalysis, stall_step(len(rounds)))
    unrepaired = spec.climb.model_copy(update={"repair_rounds": 0})
    return Climb(
        spec.climb if can_patch(run.context) else unrepaired,
        run.baseline,
        splits.train,
        splits.heldout,
        repeats=spec.repeats,
        within=start.noise.within,
        seed=spec.seed,
        allowance=allowance_after(run, start.budget, len(rounds)),
        draft_trials=start.budget.draft_trials,
        revisions=spec.climb.revisions if can_revise(run.context) else 0,
        model_options=start.model_options,
        guardrails=tuple(guardrails(run.spec.graders)),
        max_unscored=spec.faults.max_unscored,
        rounds=rounds,
        fixable_stalls={len(rounds): stall.fixable} if stall else {},
    )


def sealed_reserve(run: LoadedRun, climb: Climb, candidates: Iterable[str] = ()) -> Amount:
    """Returns what must stay unspent so that the sealed result can be paid for, whoever wins."""
    if not (run.spec.budget_usd or run.spec.budget_calls):
        return Amount()
    attempts_per_trial = len(run.store.arrow(TRIALS, run.id, ["repeat"])) / len(run.scores)
    rivals = [climb.incumbent, *candidates]
    return load_start(run).budget.reserve(climb.train, rivals, attempts_per_trial)
