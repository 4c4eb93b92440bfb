"""What a climb returns, with everything that should weaken a reader's trust in it."""

from collections.abc import Iterator, Sequence

from evalclimb.engine.apps.sandbox import answers_within_reach
from evalclimb.engine.dataset.admit import unreviewed
from evalclimb.engine.dataset.shared_wordings import shared_wordings
from evalclimb.engine.graders.specs import judge_warnings
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.engine.verdicts.diagnostics import diagnose_run
from evalclimb.ground.base.case import UNSEALED
from evalclimb.ground.base.errors import InconclusiveError, InputError
from evalclimb.ground.base.figures import counted, listed
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.spec.climb import Objective
from evalclimb.ground.store.history import History
from evalclimb.ground.store.runs import load_result
from evalclimb.stages.climb.budget import replayed_calls
from evalclimb.stages.climb.judge import JudgeChange, judge_change
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.proposers.choose import cases_within_reach
from evalclimb.stages.climb.proposers.patches import diff
from evalclimb.stages.climb.proposers.stall import StallAnalysis
from evalclimb.stages.climb.proposers.structure import edited_code
from evalclimb.stages.climb.proposers.workspace import BY_HAND, Origin
from evalclimb.stages.climb.reuse import REUSED, Reused
from evalclimb.stages.climb.rounds import ROUNDS, Round, Stop, lineage
from evalclimb.stages.climb.sealed import Opening, Sealed
from evalclimb.stages.climb.start import failed_check, load_start, stall_step


class ClimbResult(Result):
    run: str
    objective: Objective
    rounds: list[Round]
    stop: Stop
    sealed: Sealed
    recommend: bool
    recommendation: str = ""
    """The verdict in words."""
    baseline: str
    winner: str
    """Variant ids. They are equal if nothing was kept."""
    earned_by: list[int]
    """The numbers of the rounds whose changes are in the winner."""
    model: str | None = None
    effort: str | None = None
    diff: str
    judge: JudgeChange | None = None
    """Null unless it was a climb of a judge."""
    edited_code: list[str] = []
    """The files of code that the winner changes. A string constant is no code."""
    trial_cost_usd: tuple[float, float] | None = None
    """The app's mean cost for one trial of the baseline, and of the winner on the same cases."""
    noise: NoiseResult
    stall: StallAnalysis | None = None
    forced: list[str] = []
    """The gates that `--force` passed."""
    answers_in_reach: bool = False
    unreviewed: int = 0
    warnings: list[str] = []
    reused: Reused | None = None
    """The stored run whose trials served as the baseline on train and held-out."""
    calls: int = 0
    replayed_calls: int = 0
    """Calls of the app that got another variant's reply. They are not in `calls` or the cost."""
    cost_usd: float | None = None
    report: str | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.sealed.is_settled else InconclusiveError.exit_code


def finished_climb(
    history: History, run: str | None, commands: Sequence[str] = ("climb",)
) -> ClimbResult:
    """Returns the result of the named climb, or else of the latest that has finished."""
    named = history.find_run(run, *commands)
    for candidate in [named] if run else reversed(history.runs(*commands)):
        if result := load_result(history.store, candidate.id, ClimbResult):
            return result
    if failed := failed_check(history.store, named.id):
        check = f"the {failed.gate} gate" if failed.gate else "a check"
        raise InputError(
            f"{named.id} has no result, because {check} stopped it before its first round. "
            f"{failed.reason}\nFix that, and climb again."
        )
    raise InputError(f"{named.id} has not finished. Resume it first.")


def climb_result(run: LoadedRun, opening: Opening, sealed: Sealed) -> ClimbResult:
    spec, start = run.spec.climb, load_start(run)
    rounds, winner = run.store.read(ROUNDS, run.id), run.variants[opening.winner]
    in_reach, judge = _within_reach(run), judge_change(run, opening.winner)
    unchecked = 0 if judge else unreviewed(run.history, run.facts)
    warnings = [
        *(f"The {gate} gate was forced. {problem}" for gate, problem in start.forced.items()),
        *in_reach,
        *_doubts(run, opening),
    ]
    if unchecked and spec.proof == "sealed":  # a confirmation rests on none of the cases
        warnings.append(f"The result is provisional: {counted(unchecked, 'case')} unreviewed.")
    spend = run.spend
    return ClimbResult(
        run=run.id,
        objective=spec.objective,
        rounds=rounds,
        stop=opening.stop,
        sealed=sealed,
        recommend=sealed.recommend,
        baseline=run.baseline,
        winner=opening.winner,
        earned_by=[played.number for played in lineage(rounds, opening.winner)],
        model=winner.model,
        effort=winner.effort,
        diff=diff(run.variants[run.baseline], winner),
        judge=judge,
        edited_code=edited_code(run.variants[run.baseline], winner),
        trial_cost_usd=_trial_cost(run, opening),
        noise=start.noise,
        stall=run.result(StallAnalysis, stall_step(len(rounds))),
        forced=list(start.forced),
        answers_in_reach=bool(in_reach),
        unreviewed=unchecked,
        warnings=[warning for warning in warnings if warning],
        reused=run.result(Reused, REUSED),
        calls=spend.calls,
        replayed_calls=len(replayed_calls(run)),
        cost_usd=spend.usd,
    )


def _trial_cost(run: LoadedRun, opening: Opening) -> tuple[float, float] | None:
    table = run.table(run.in_splits("sealed") if opening.cases else run.in_splits(*UNSEALED))
    pair = Comparison(table[run.baseline], table[opening.winner])
    before, after = pair.means("cost")
    return None if before is None or after is None or pair.lacks("cost") else (before, after)


def could_have_read_answers(run: LoadedRun, winner: str) -> bool:
    """Returns whether the winner, or the command that wrote it, ran with the answers in reach.

    One who turns the sandbox off has vouched for the app as it is, but not for edits to its code,
    nor for an agent that a prompt can send looking.
    """
    app = run.spec.app
    edits_code = edited_code(run.variants[run.baseline], run.variants[winner])
    is_vouched_for = app.isolation != "auto" and not edits_code and not app.agent
    by_app = answers_within_reach(app) and not is_vouched_for
    return bool(by_app or cases_within_reach(run.context))


def _within_reach(run: LoadedRun) -> list[str]:
    """Returns a warning for each party that could have read answers that it should not know."""
    warnings = [answers_within_reach(run.spec.app), cases_within_reach(run.context)]
    if run.result(Origin, BY_HAND):
        warnings.append(
            "The held-out and sealed cases were within reach of whoever edited the workspace, "
            "since that was outside the sandbox. The gain holds only if they did not read them."
        )
    return list(filter(None, warnings))


def _doubts(run: LoadedRun, opening: Opening) -> Iterator[str]:
    if few := shared_wordings(run.store, run.record.case_set):
        yield few.caveat
    yield from judge_warnings(run.eval_file)
    yield from (s.message for s in diagnose_run(run) if not (s.cases or s.kind == "ceiling"))
    if run.has_other_graders:
        yield "The graders were changed after the rounds. Today's graded every sealed trial."
    if opening.cases and all(run.facts[name].kind == "synthetic" for name in opening.cases):
        yield "Every sealed case is synthetic, so real traffic may gain less."
    searched = run.table(run.in_splits("train", "heldout"))
    results = Comparison(searched[run.baseline], searched[opening.winner]).must_pass()
    if failing := [case for case, passed in results.items() if passed is False]:
        yield f"Cases that must pass still fail, as they did before the climb: {listed(failing)}."
