"""Estimates calls, cost and time with no model call."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from evalclimb.engine.apps.model_app import model_of, prompt_for
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.admit import admit, gradable
from evalclimb.engine.dataset.case_sets import load_cases
from evalclimb.engine.graders.probes import known_probe_count
from evalclimb.engine.graders.specs import judge_calls_per_trial
from evalclimb.engine.models.model import Usage
from evalclimb.engine.models.names import thinks
from evalclimb.engine.models.prices import Tier, cost_usd
from evalclimb.engine.models.spend import total_usd
from evalclimb.engine.trials.run import sample_cases
from evalclimb.engine.trials.score_table import CaseFacts
from evalclimb.engine.trials.trial import TRIALS
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.stages.climb.budget import is_sampled, workload
from evalclimb.stages.climb.ladder import PROBE_CASES
from evalclimb.stages.climb.state import MOST_ROUNDS, Splits

# Assumptions, until a run has measured the app.
PAGE_TOKENS = 2500  # of an image, or of a PDF's page
CHARS_PER_TOKEN = 4
ANSWER_TOKENS, LABEL_TOKENS = 300, 15
THINKING_TOKENS = {
    "minimal": 50,
    "low": 300,
    "medium": 1000,
    "high": 2500,
    "xhigh": 6000,
    "max": 12_000,
}
CALLS_PER_TOOL_LOOP = 3
CALL_S, LOCAL_CALL_S = 3.0, 0.5
JUDGE_CALL = Usage(input_tokens=1000, output_tokens=200)
PROPOSER_CALL = Usage(input_tokens=8000, output_tokens=2000)
PROPOSER_CALL_S = 40


class Outlay(Frozen):
    trials: int
    calls: int
    cost_usd: float | None
    seconds: int


class Plan(Result):
    cases: int
    measured: bool
    """The app's figures come from its latest run, not from assumptions."""
    run: Outlay
    shortest_climb: Outlay
    longest_climb: Outlay
    budget_usd: float | None
    budget_calls: int | None


class _Rate(NamedTuple):
    """What one trial, or one round's drafting, takes."""

    calls: float
    usd: float | None
    seconds: float

    def plus(self, other: "_Rate", times: float = 1) -> "_Rate":
        usd = total_usd(self.usd, None if other.usd is None else other.usd * times)
        return _Rate(self.calls + other.calls * times, usd, self.seconds + other.seconds * times)


_FREE = _Rate(0, 0, 0)


def plan_ahead(context: RunContext, case_set: str, sample: int | None) -> Plan:
    """Returns the estimate for a case set, or for a sample of it."""
    admitted = admit(context.eval_file, context.history, load_cases(context.store, case_set))
    everything = list(gradable(context.eval_file, admitted))

    def of_sample(among: list[Case]) -> Plan:
        return estimate(context, list(sample_cases(among, sample, context.spec.seed)))

    # A run draws its sample from the cases that it runs, and a climb from all.
    unsealed = [case for case in everything if case.split != "sealed"]
    run = {"run": of_sample(unsealed).run} if sample and unsealed else {}
    return of_sample(everything).model_copy(update=run)


def estimate(context: RunContext, cases: Sequence[Case]) -> Plan:
    spec = context.spec
    measured = _measured(context)
    judging = _FREE
    for judge, calls in judge_calls_per_trial(spec.graders).items():
        judging = judging.plus(_call(spec, judge, JUDGE_CALL), calls)
    trial = (measured or _assumed(spec, context.baseline(), cases)).plus(judging)

    def outlay(trials: int, rounds: int = 0) -> Outlay:
        at_once = 1 if spec.app.is_local else min(spec.concurrency, max(trials, 1))
        total = _FREE.plus(trial._replace(seconds=trial.seconds / at_once), trials)
        if rounds:
            validating = judging._replace(seconds=judging.seconds / at_once)
            total = total.plus(validating, known_probe_count(spec))
            total = total.plus(_drafting(spec), rounds)
        calls, seconds = math.ceil(total.calls), math.ceil(total.seconds)
        return Outlay(trials=trials, calls=calls, cost_usd=total.usd, seconds=seconds)

    fewest, most = _planned_trials(spec, cases)
    climb, longest = spec.climb, outlay(most, spec.climb.max_rounds)
    usd, cap = climb.budget_usd or spec.budget_usd, climb.budget_calls or spec.budget_calls
    if (cap or (usd and longest.cost_usd)) and not climb.states("max_rounds"):
        by_usd = usd / longest.cost_usd if usd and longest.cost_usd else math.inf
        times = min((cap or math.inf) / longest.calls, by_usd, MOST_ROUNDS / climb.max_rounds)
        if times > 1:
            longest = outlay(math.floor(most * times), max(math.floor(climb.max_rounds * times), 1))
    open_cases = sum(case.split != "sealed" for case in cases)
    return Plan(
        cases=len(cases),
        measured=measured is not None,
        run=outlay(open_cases * (1 if spec.app.logged else spec.repeats)),
        shortest_climb=outlay(fewest, min(1 + spec.climb.stall_rounds, spec.climb.max_rounds)),
        longest_climb=longest,
        budget_usd=usd,
        budget_calls=cap,
    )


def _planned_trials(settings: EvalSpec, cases: Iterable[Case]) -> tuple[int, int]:
    """Returns the trials of a climb that keeps one patch and then stalls, and of a long one.

    In that, every round screens each draft on all of train and then spends every repeat.
    """
    spec, repeats = settings.climb, settings.repeats
    splits = Splits.of(map(CaseFacts.of, cases))
    work = workload(splits, spec, repeats, is_sampled(settings, splits))
    train, full = len(splits.train), (len(splits.train) + len(splits.heldout)) * repeats
    stalled = min(spec.stall_rounds, spec.max_rounds - 1) * train
    screening = (spec.drafts - 1) * train
    probes = len(spec.ladder) * PROBE_CASES if spec.objective != "quality" else 0
    fewest = work.baseline + work.round + stalled + work.sealed
    most = max(work.baseline, full) + probes + spec.max_rounds * (full + screening) + work.sealed
    return fewest, most


def _measured(context: RunContext) -> _Rate | None:
    store, baseline = context.store, context.baseline().id
    for run in reversed([run for run in context.history.runs() if run.baseline == baseline]):
        columns = ["variant", "outcome", "calls", "cost_usd", "latency_s"]
        trials = store.frame(TRIALS, run.id, columns)
        trials = trials[(trials.variant == baseline) & (trials.outcome == "answered")]
        if len(trials):
            usd = None if trials.cost_usd.isna().any() else float(trials.cost_usd.mean())
            # A local model's latency is mostly the wait for the trials ahead.
            timed = trials.latency_s.fillna(CALL_S)  # a batched trial has no latency
            seconds = LOCAL_CALL_S if context.spec.app.is_local else timed.mean()
            return _Rate(float(trials.calls.mean()), usd, float(seconds))
    return None


def _assumed(spec: EvalSpec, variant: Variant, cases: Sequence[Case]) -> _Rate:
    app = spec.app
    if app.logged:
        return _FREE
    turns = fmean(1 + len(case.follow_ups) for case in cases)
    if app.is_users_own:
        return _Rate(turns, None, turns * CALL_S)
    prompts = [prompt_for(app, variant, case.history, case.asked) for case in cases[:1000]]
    size = fmean(len(p.system) + sum(len(m.text) for m in p.messages) for p in prompts)
    pages = fmean(sum(attachment.pages for attachment in p.attachments) for p in prompts)
    usage = Usage(
        input_tokens=math.ceil(size / CHARS_PER_TOKEN + pages * PAGE_TOKENS),
        output_tokens=LABEL_TOKENS if app.labels else ANSWER_TOKENS,
    )
    calls = turns * (CALLS_PER_TOOL_LOOP if app.tools else 1)
    return _FREE.plus(_call(spec, model_of(app, variant), usage), calls)


def _drafting(spec: EvalSpec) -> _Rate:
    climb = spec.climb
    model = (climb.proposer or spec.app).model_spec
    if model is None:
        return _FREE
    drafting = _FREE.plus(_call(spec, model, PROPOSER_CALL), climb.drafts)
    return drafting._replace(seconds=PROPOSER_CALL_S)


def _call(spec: EvalSpec, model: ModelSpec, usage: Usage) -> _Rate:
    if thinks(model):  # most models' default effort is high
        usage += Usage(output_tokens=THINKING_TOKENS[model.effort or "high"])
    usd = cost_usd(model.model, usage, spec.prices, model.provider, Tier.of(model.parameters))
    return _Rate(1, usd, LOCAL_CALL_S if model.is_local else CALL_S)
