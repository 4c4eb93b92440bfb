"""What a confirmation fixes before its first call, and its forecast of cost and precision."""

from collections.abc import Sequence
from statistics import fmean

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.panel import Panel
from evalclimb.engine.graders.probes import labels_of
from evalclimb.engine.graders.specs import GraderSpecs, eval_graders
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.verdicts.comparison import RESOURCES, Comparison
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted, dollars, size
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import CustomSpec, JudgeSpec, ProgrammaticSpec, needs_expected
from evalclimb.ground.stats.floor import noise_floor
from evalclimb.ground.stats.strata import stratified_floor
from evalclimb.stages.climb.estimate import estimate
from evalclimb.stages.climb.gaming import answers_of, check_gaming
from evalclimb.stages.climb.noise import Traffic
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.sealed import Earlier, level_after

_REGRADED = 20


class ConfirmDesign(Frozen):
    """It is stored with the run, so that no later edit of the eval file changes the verdict."""

    climb: str
    winner: str
    goal: ClimbSpec
    """The climb's objective, `min_gain` and margin, and the limits that traffic can check."""
    graders: dict[str, tuple[str, ...]]
    """Those that need no expected answer, each with the tags that limit it."""
    needs_answers: bool
    """Some other required grader does need one."""
    judges: tuple[str, ...]
    guardrails: tuple[str, ...]
    unchecked: tuple[str, ...]
    """Guardrails that need an expected answer, and so could be checked in the climb alone."""
    labels: int
    """In each batch. It is 0 if the graders decide alone."""
    choices: tuple[str, ...]
    """The labels of a label task."""
    max_unscored: float
    earlier: tuple[Earlier, ...]

    def grades(self, case: Case) -> bool:
        return any(not tags or set(tags) & set(case.tags) for tags in self.graders.values())

    def narrowed(self, context: RunContext) -> RunContext:
        """Returns the context with only the graders that can grade traffic."""
        graders = tuple(
            spec.model_copy(update={"name": name})
            for name, spec in eval_graders(context.spec.graders).items()
            if name in self.graders
        )
        spec = context.spec.model_copy(update={"graders": graders})
        return context.with_spec(spec)


async def design_for(
    climb: LoadedRun, result: ClimbResult, earlier: Sequence[Earlier], validated: bool
) -> ConfirmDesign:
    """`validated` says whether the climb's graders passed validation."""
    spec, specs = climb.spec, eval_graders(climb.spec.graders)
    usable = await _graders_for_traffic(climb)
    may_decide = validated and not _needs_labels(climb, usable)
    by_graders = may_decide and await _graders_are_sound(climb, result)
    guarded = [name for name in specs if specs[name].guardrail or name in spec.climb.guardrails]
    required = {name: it for name, it in usable.items() if it.is_required and not by_graders}
    # People say whether an answer is right, and may overlook a required format.
    checks = [name for name, it in required.items() if isinstance(it, ProgrammaticSpec)]
    limits = {k: v for k, v in spec.climb.guardrails.items() if k in usable or k in RESOURCES}
    return ConfirmDesign(
        climb=climb.id,
        winner=result.winner,
        goal=ClimbSpec(
            objective=result.objective,
            min_gain=result.noise.min_gain,
            margin=result.noise.margin,
            guardrails=limits,
        ),
        graders={name: it.tags for name, it in usable.items()},
        needs_answers=any(it.is_required and name not in usable for name, it in specs.items()),
        judges=tuple(name for name, it in required.items() if isinstance(it, JudgeSpec)),
        guardrails=(*(name for name, it in usable.items() if it.guardrail), *checks),
        unchecked=tuple(name for name in guarded if name not in usable),
        labels=0 if by_graders else spec.confirm.labels,
        choices=tuple(labels_of(climb.spec.app, climb.cases.values())),
        max_unscored=spec.faults.max_unscored,
        earlier=tuple(earlier),
    )


async def traffic_for(run: LoadedRun, inputs: int) -> Traffic:
    """Returns what a confirmation on so many inputs would work with, for the noise gate."""
    usable = await _graders_for_traffic(run)
    judged = any(isinstance(it, JudgeSpec) and it.is_required for it in usable.values())
    labels = run.spec.confirm.labels if _needs_labels(run, usable) else 0
    return Traffic(inputs=inputs, labels=labels, judged=judged)


async def _graders_for_traffic(climb: LoadedRun) -> GraderSpecs:
    """Returns the graders that need no expected answer.

    A user's own needs none if it grades some of the climb's outputs alike without one.
    """
    specs = {n: it for n, it in eval_graders(climb.spec.graders).items() if not needs_expected(it)}
    if not any(isinstance(spec, CustomSpec) for spec in specs.values()):
        return specs
    answered = [s for s in climb.scores.values() if s.is_answered and s.key.case_id in climb.facts]
    passes_first = sorted(answered, key=lambda score: (not score.passed, score.key))
    half = _REGRADED // 2
    keys = [score.key for score in (*passes_first[:half], *passes_first[-half:])]
    async with open_models(climb.context) as models:
        panel = Panel(climb.context, models)
        for key, trial in climb.trials(keys).items():
            case = climb.cases[key.case_id]
            bare = case.model_copy(update={"expected": None, "also_accepted": (), "metadata": {}})
            if bare == case:
                continue
            own: GraderSpecs = {
                name: it for name, it in specs.items() if isinstance(it, CustomSpec)
            }
            graded = [await panel.grade(each, trial.output, own) for each in (case, bare)]
            for one, other in zip(*graded, strict=True):
                if (one.passed, one.score) != (other.passed, other.score):
                    specs.pop(one.grader, None)
    return specs


def _needs_labels(climb: LoadedRun, usable: GraderSpecs) -> bool:
    """Says whether a score depends on a judge, or on anything that traffic lacks."""
    required = {n: spec for n, spec in eval_graders(climb.spec.graders).items() if spec.is_required}
    return (
        any(name not in usable or isinstance(it, JudgeSpec) for name, it in required.items())
        or all(spec.tags for spec in required.values())
        or any(case.graders for case in climb.cases.values())
    )


async def _graders_are_sound(climb: LoadedRun, result: ClimbResult) -> bool:
    """Says whether today's graders are the climb's, and its winner does not game them."""
    if climb.has_other_graders:
        return False
    gaming = result.sealed.gaming or await check_gaming(
        climb.context, answers_of(climb, result.winner)
    )
    return gaming.outcome == "clear"


class Forecast(Result):
    climb: str
    inputs: int
    calls: int
    cost_usd: float | None
    measured: bool
    """The app's figures come from its trials, not from assumptions."""
    labels: int
    floor: float
    """The expected half-width of the interval."""

    def __str__(self) -> str:
        people = "The graders decide, so no labels are needed."
        if self.labels:
            people = f"People then label up to {counted(self.labels, 'pair')} of answers."
        return (
            f"Confirming {self.climb} on {counted(self.inputs, 'fresh input')} takes about "
            f"{counted(self.calls, 'call')}; cost: {dollars(self.cost_usd)}. {people} Expect to "
            f"know the gain within {size(self.floor)}; a smaller one will seldom be confirmed."
        )


def forecast(climb: LoadedRun, design: ConfirmDesign, inputs: Sequence[Case]) -> Forecast:
    """Returns what confirming will take, and can show if traffic is like the climb's cases."""
    context = design.narrowed(climb.context).with_settings(repeats=2)  # a trial for each side
    plan, level = estimate(context, inputs), level_after(len(design.earlier))
    table = climb.table(climb.facts.values())
    searched = Comparison(table[climb.baseline], table[design.winner])
    floor = noise_floor(len(inputs), searched.variance, level)
    if design.labels:
        gain = design.goal.min_gain if design.goal.objective == "quality" else 0
        differing = fmean(abs(searched.differences()).tolist() or [1])
        if not design.judges:
            differing = max(differing, _share_unequal(climb, design.winner))
        judged = bool(design.judges)
        floor = stratified_floor(gain, differing, len(inputs), design.labels, judged, level)
    drafts = sum(it.needs_scenario for it in inputs) if climb.spec.build.draft_scenarios else 0
    return Forecast(
        climb=climb.id,
        inputs=len(inputs),
        calls=plan.run.calls + drafts,
        cost_usd=plan.run.cost_usd,
        measured=plan.measured,
        labels=design.labels,
        floor=floor,
    )


def _share_unequal(climb: LoadedRun, winner: str) -> float:
    unequal = [it.baseline.answer != it.winner.answer for it in answers_of(climb, winner)]
    return fmean(unequal or [1])


def check_affordable(eval_file: EvalFile, plan: Forecast) -> None:
    spec = eval_file.spec
    if spec.budget_calls and plan.calls > spec.budget_calls:
        key, needed = "budget_calls", f"{plan.calls:,} calls"
    elif spec.budget_usd and plan.measured and (plan.cost_usd or 0) > spec.budget_usd:
        key, needed = "budget_usd", dollars(plan.cost_usd)
    else:
        return
    raise InputError(
        f"{eval_file.path}: {key}: {getattr(spec, key):g} is too small. Running both variants on "
        f"{counted(plan.inputs, 'input')} needs about {needed}. Raise it, or lower confirm.inputs.",
        {"stop": "budget"},
    )
