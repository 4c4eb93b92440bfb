"""What a climb checks and fixes before its first round."""

import logging
from statistics import fmean

from evalclimb.climb.budget import Budget, Rates, affordable_trials
from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.plan import workload
from evalclimb.climb.preflight import check_splits, needs_cost
from evalclimb.climb.stored import START, Start, baseline_of, empty_boards, rungs_of
from evalclimb.errors import EvalclimbError, InconclusiveError, InputError
from evalclimb.figures import dollars
from evalclimb.graders.roster import judge_calls_per_trial
from evalclimb.models.spend import SPEND, spent
from evalclimb.project import Amount, RunRef
from evalclimb.store.runs import save_result, save_variant
from evalclimb.tasks.approval import approve
from evalclimb.tasks.step import step
from evalclimb.trials.plan import estimate
from evalclimb.trials.stored import counted_trials, run_cases

log = logging.getLogger("evalclimb")

# An unmeasured cost may be this many times too high, and a guess should not refuse a budget.
_GUESS_ERROR = 5


class Gates:
    """Stops at the first gate that fails, or with `force` notes it and goes on."""

    def __init__(self, ref: RunRef, force: bool) -> None:
        self._run, self._force = ref.run, force
        self.forced: dict[str, str] = {}

    def check(
        self, gate: str, problems: list[str], error: type[EvalclimbError], **details: object
    ) -> None:
        if problems and not self._force:
            advice = "To climb all the same, add --resume --force; the result will say so."
            stopped = {"run": self._run, "stop": gate, "rounds": [], "recommend": False}
            raise error("\n".join([*problems, advice]), details | stopped)
        if problems:
            self.forced[gate] = problems[0]


@step
async def check_budget(ref: RunRef) -> None:
    """Refuses, before any call, a budget that cannot be enough."""
    project, boards = ref.project, empty_boards(ref)
    check_splits(project, boards)
    usd = None
    if project.spec.budget_usd:
        plan = estimate(project, list(run_cases(ref).values()))
        doubt = 1 if plan.measured else _GUESS_ERROR
        usd = plan.run.cost_usd and plan.run.cost_usd / plan.run.trials / doubt
    rates = Rates(1 + sum(judge_calls_per_trial(project).values()), usd)
    work = workload(boards, project.spec.climb, project.spec.repeats)
    affordable_trials(project, work, rates, Amount())


async def approve_spend(ref: RunRef) -> None:
    plan = estimate(ref.project, list(run_cases(ref).values()))
    least, most = plan.shortest_climb, plan.longest_climb
    caps = [
        *([dollars(plan.budget_usd)] if plan.budget_usd else []),
        *([f"{plan.budget_calls:,} calls"] if plan.budget_calls else []),
    ]
    question = (
        f"# Start this climb?\n\n- Calls: about {least.calls:,} to {most.calls:,}\n"
        f"- Cost: about {dollars(least.cost_usd)} to {dollars(most.cost_usd)}\n"
        f"- Hard cap: {' and '.join(caps) or 'none'}"
    )
    if not await approve(question):
        raise InconclusiveError("The spend was not approved.", {"run": ref.run, "stop": "declined"})


@step
async def fix_start(ref: RunRef, noise: NoiseResult, forced: dict[str, str]) -> None:
    """Stores the budget as the baseline has measured it, and the ladder's variants."""
    rungs = [save_variant(ref.store, ref.run, rung) for rung in rungs_of(ref.project)]
    start = Start(noise=noise, budget=_measured_budget(ref), rungs=tuple(rungs), forced=forced)
    save_result(ref.store, ref.run, start, START)
    log.info(noise.advice[0])


def _measured_budget(ref: RunRef) -> Budget:
    project, store, spec = ref.project, ref.store, ref.project.spec
    baseline = baseline_of(ref)
    counted = counted_trials(store, ref.run).values()
    trials = [trial for trial in counted if trial.variant == baseline and trial.is_graded]
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    if needs_cost(project) and not any(costs):
        raise InputError(
            f"{project.path}: climb: costs are compared, but the app's cost is zero or unknown. "
            "Give its model a price under `prices`, and have your own app return its `usage`."
        )
    judging = [row for row in store.read(SPEND, ref.run) if row.role == "judge"]
    judged = sum(row.calls for row in judging)
    per_judge_call = sum(row.cost_usd or 0 for row in judging) / max(judged, 1)
    judge_calls = sum(judge_calls_per_trial(project).values())
    rates = Rates(
        calls=fmean(max(trial.calls, 1) for trial in trials) + judge_calls,
        usd=fmean(costs) + judge_calls * per_judge_call if costs else None,
    )
    work = workload(empty_boards(ref), spec.climb, spec.repeats)
    validating = max(judged - judge_calls * len(trials), 0)
    paid = Amount(calls=validating, usd=validating * per_judge_call)
    allowance = work.allowance(affordable_trials(project, work, rates, paid))
    by_model = not (spec.climb.proposer and spec.climb.proposer.python)
    return Budget(
        allowance=allowance if allowance < float("inf") else None,
        draft_trials=by_model / rates.calls,
        reserved_trials=work.reserved,
        calls_per_trial=rates.calls,
        usd_per_trial=rates.usd,
        judge_usd_per_trial=judge_calls * per_judge_call,
        spent_usd=spent(store, ref.run).usd,
    )
