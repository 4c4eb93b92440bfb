"""What a climb checks before its first round."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from evalclimb.engine.graders.specs import judge_calls_per_trial, require_graders
from evalclimb.engine.models.ledger import spent_beside
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import by_outcome
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.errors import (
    CheckFailedError,
    EvalclimbError,
    InconclusiveError,
    InputError,
    quoting_no_case,
)
from evalclimb.ground.base.figures import size
from evalclimb.ground.base.next_step import NextStep
from evalclimb.ground.store.runs import JUDGE_CLIMB, NOISE
from evalclimb.presentation import climb as wording
from evalclimb.presentation import steps
from evalclimb.presentation.noise import advise
from evalclimb.stages.climb.budget import Rates, affordable_trials, is_sampled, workload
from evalclimb.stages.climb.confirm.design import traffic_for
from evalclimb.stages.climb.estimate import estimate
from evalclimb.stages.climb.noise import NoiseResult, assess, baseline_trials, with_traffic
from evalclimb.stages.climb.preflight import check_splits
from evalclimb.stages.climb.reuse import (
    FRESH_TRIALS,
    REUSED,
    Reused,
    StoredBaseline,
    copy_baseline,
    has_same_models,
    reused_keys,
    stored_baseline,
)
from evalclimb.stages.climb.rounds import ROUNDS
from evalclimb.stages.climb.sealed import earlier_openings, level_after
from evalclimb.stages.climb.start import FAILED_CHECK, FailedCheck, save_start
from evalclimb.stages.climb.state import Splits
from evalclimb.tasks.approval import approve
from evalclimb.tasks.build import gather_traffic
from evalclimb.tasks.canary import prove_check_passes, prove_edits_reach
from evalclimb.tasks.publisher import publish
from evalclimb.tasks.score import score
from evalclimb.tasks.step import StepResult, step

log = logging.getLogger("evalclimb")
# An unmeasured cost may be this many times too high, and a guess should not refuse a budget.
_GUESS_ERROR = 5


class Gates:
    """Stops at the first gate that fails, or with `force` notes it and goes on."""

    def __init__(self, run: LoadedRun, force: bool) -> None:
        self._run, self.force = run, force
        self.forced: dict[str, str] = {}

    @cached_property
    def reusable(self) -> StoredBaseline | None:
        """The earlier run whose trials can serve as this climb's baseline."""
        return stored_baseline(self._run)

    def check(
        self,
        gate: str,
        problems: list[str],
        kind: type[EvalclimbError],
        summary: str | None = None,
        /,
        **details: object,
    ) -> None:
        """`summary` stands in for the problems in Prefect, if they may quote a case."""
        if problems and not self.force:
            stopped = {"run": self._run.id, "stop": gate, "rounds": [], "recommend": False}
            error = kind("\n".join(problems), details | stopped, "force_gate")
            error.summary = summary or str(error)
            raise error
        if problems:
            self.forced[gate] = problems[0]
            log.warning("The %s gate is forced. %s", gate, problems[0])


@contextmanager
def recording_failure(run: LoadedRun) -> Iterator[None]:
    """Stores the check that stops a climb, so that later commands and its report can name it."""
    try:
        yield
    except (CheckFailedError, InconclusiveError, InputError) as error:
        if error.summary:
            gate = error.details["stop"] if error.next_step == "force_gate" else None
            run.save(FailedCheck(reason=error.summary.splitlines()[0], gate=gate), FAILED_CHECK)
        raise


@step("preflight")
async def preflight(run: LoadedRun, cases: StepResult[object], gates: Gates) -> StepResult[None]:
    """Checks what can be checked without calling a model."""
    _check_budget(run, gates.reusable)
    await prove_check_passes(run)
    return StepResult(None)


@step("canary")
async def canary(run: LoadedRun, after: StepResult[object], gates: Gates) -> StepResult[None]:
    unreached = await prove_edits_reach(run)
    gates.check("canary", [unreached] if unreached else [], CheckFailedError)
    return StepResult(None)


@quoting_no_case()
def _check_budget(run: LoadedRun, stored: StoredBaseline | None) -> None:
    """Refuses, before any call, a budget that cannot be enough."""
    splits = Splits.of(run.facts.values())
    check_splits(run.eval_file, splits)
    usd = None
    if run.spec.budget_usd:
        plan = estimate(run.context, list(run.cases.values()))
        doubt = 1 if plan.measured else _GUESS_ERROR
        usd = plan.run.cost_usd and plan.run.cost_usd / plan.run.trials / doubt
    rates = Rates(1 + sum(judge_calls_per_trial(run.spec.graders).values()), usd)
    work = workload(splits, run.spec.climb, run.spec.repeats, is_sampled(run.spec, splits))
    if stored:
        work = work._replace(baseline=max(work.baseline - len(stored.keys), FRESH_TRIALS))
    affordable_trials(run.eval_file, work, rates, spent_beside(run.context))


async def approve_spend(run: LoadedRun) -> None:
    plan = estimate(run.context, list(run.cases.values()))
    if not await approve(steps.spend_question(plan)):
        with quoting_no_case():
            details = {"run": run.id, "stop": "declined"}
            raise InconclusiveError("The spend was not approved.", details)


@step("noise floor")
async def noise_floor(
    run: LoadedRun, after: StepResult[object], gates: Gates | None = None
) -> StepResult[NoiseResult]:
    """With `gates` it is a climb's last gate, and stores what the rounds start from."""
    inputs = run.spec.confirm.inputs
    if run.spec.climb.proof == "confirm":  # traffic that will not do is refused before any trial
        inputs = len((await gather_traffic(run.context)).inputs)
    if gates and gates.reusable and not run.result(Reused, REUSED):
        await _reuse_baseline(run, gates.reusable)
    sampled = gates is not None and is_sampled(run.spec, Splits.of(run.facts.values()))
    noise = await _measure_noise(run, inputs, sampled)
    if gates and sampled and noise.is_in_doubt and not gates.force:
        noise = await _measure_noise(run, inputs, sampled=False)
    publish(steps.trials(run, f"Noise floor: {size(noise.floor)}", *noise.advice))
    if gates:
        run.save(noise, NOISE)
        if noise.ready:
            log.info(noise.advice[0])
        gates.check("noise", [] if noise.ready else noise.advice, InconclusiveError, **dict(noise))
        save_start(run, noise, gates.forced)
    return StepResult(noise)


async def _reuse_baseline(run: LoadedRun, stored: StoredBaseline) -> None:
    if not run.scores:  # else the canary has run the baseline
        first = list(dict.fromkeys(key._replace(repeat=0) for key in stored.keys))
        await score(run, "baseline", first[:FRESH_TRIALS])
    if has_same_models(run, stored):
        log.info(wording.reused(copy_baseline(run, stored)))


async def _measure_noise(run: LoadedRun, inputs: int, sampled: bool) -> NoiseResult:
    """Scores the baseline, and weighs its noise against the gain that is sought."""
    spec, splits, proof = run.spec, Splits.of(run.facts.values()), run.spec.climb.proof
    await _score_baseline(run, splits, sampled)
    level = level_after(len(earlier_openings(run.store, run.id, splits.sealed.cases.ids)))
    is_of_judge = run.record.command == JUDGE_CLIMB
    climbs = {climb.id for climb in run.history.runs(JUDGE_CLIMB if is_of_judge else "climb")}
    earlier = [played for played in run.store.read(ROUNDS) if played.run in climbs]
    found = assess(splits, run.baseline, spec.climb, spec.repeats, earlier, level)
    if proof == "confirm" or not found.ready:
        found = with_traffic(found, await traffic_for(run, inputs), proof)
    usd, paid = run.spend.usd, found.attempted - len(reused_keys(run))
    advice = advise(found, usd and usd / max(paid, FRESH_TRIALS), is_of_judge)
    return found.model_copy(update={"run": run.id, "advice": advice})


async def _score_baseline(run: LoadedRun, splits: Splits, sampled: bool) -> None:
    """A split that lacks too many scores here would make every round inconclusive."""
    spec = run.spec
    check_splits(run.eval_file, splits)
    require_graders(run.eval_file, run.cases.values())
    planned = baseline_trials(splits, spec.repeats, spec.seed, sampled)
    wanted = [(table, counts) for table, counts in planned if counts.any()]
    keys = [key for table, counts in wanted for key in table.next_keys({run.baseline: counts})]
    scores = await score(run, "baseline", sorted(reused_keys(run).difference(keys)) + keys)
    for table, _ in planned:
        table.record(scores)
    if any(table[run.baseline].lacks_scores(spec.faults.max_unscored) for table, _ in wanted):
        raise _unusable(run, by_outcome(scores, "infrastructure"), "are unscored", "resume")
    # A patch can shorten an answer that was cut off, but not start an app that never runs.
    if not any(score.is_answered or score.ended == "cut_off" for score in scores):
        raise _unusable(run, by_outcome(scores, "app"), "failed, and none was answered", None)


def _unusable(
    run: LoadedRun, failed: dict[str, list[TrialKey]], problem: str, next_step: NextStep | None
) -> InconclusiveError:
    counts, errors = {name: len(keys) for name, keys in failed.items()}, run.errors(failed)
    summary = f"{sum(counts.values()):,} of the baseline's trials {problem}. Fix the cause."
    classes = [f"{count:,} {name}: {errors[name]}" for name, count in counts.items()]
    details = {"run": run.id, "stop": "unscored", "unscored": counts}
    error = InconclusiveError("\n".join([summary, *classes]), details, next_step)
    error.summary = summary
    return error
