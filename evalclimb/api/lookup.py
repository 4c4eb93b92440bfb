"""Looks things up in the store: the list of runs, and one case's trials. No model is called."""

from datetime import datetime

from pydantic import JsonValue

from evalclimb.api.confirm import as_confirmed
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.case_sets import CASES
from evalclimb.engine.graders.grader import GraderResult
from evalclimb.engine.models.gateway.record import ModelCall
from evalclimb.engine.models.spend import spent
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.trial import TRIALS
from evalclimb.ground.base.case import Split
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.store.runs import CLIMBS, NIGHTLY, Run, is_finished, load_result
from evalclimb.presentation.runs import ending
from evalclimb.stages.climb.canary import is_canary
from evalclimb.stages.climb.confirm.confirmation import CONFIRM, Confirmation, refuse_while_blind
from evalclimb.stages.climb.confirm.result import confirm_result
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.rounds import ROUNDS
from evalclimb.stages.monitor.case_filter import filter_of, whole_id
from evalclimb.stages.monitor.compare import AGAINST
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.monitor.pins import named_run, pins
from evalclimb.stages.monitor.side_by_side import SIDE_BY_SIDE, variant_names
from evalclimb.stages.monitor.summary import RunResult

_VERDICTS = {True: "recommended", False: "not_recommended"}


class ListedRun(Frozen):
    run: str
    command: str
    started_at: datetime
    finished: bool
    score: float | None = None
    """Of a run or a night."""
    gain: float | None = None
    """Of a climb or a confirmation."""
    verdict: str | None = None
    filter: str | None
    """Which cases it was limited to."""
    sample: JsonValue
    pinned_as: list[str]
    calls: int
    cost_usd: float | None


class RunList(Result):
    runs: list[ListedRun]
    """The latest first."""
    total: int


def list_runs(context: RunContext, limit: int | None = None) -> RunList:
    runs, pinned = context.history.runs()[::-1], pins(context.history).values()
    return RunList(
        runs=[
            _listed(context, run, [pin.name for pin in pinned if pin.run == run.id])
            for run in runs[:limit]
        ],
        total=len(runs),
    )


def _listed(context: RunContext, run: Run, pinned_as: list[str]) -> ListedRun:
    store, only = context.store, filter_of(run)
    spend, found = spent(store, run.id), dict[str, object]()
    if run.command == "run" and (result := load_result(store, run.id, RunResult)):
        found = {"score": result.score, "verdict": "inconclusive" if result.inconclusive else None}
    elif run.command == NIGHTLY and (night := load_result(store, run.id, NightResult)):
        found = {"score": night.score, "verdict": night.verdict}
    elif run.command in CLIMBS and (climb := load_result(store, run.id, ClimbResult)):
        verdict = _VERDICTS[as_confirmed(context, climb).recommend]
        found = {"gain": climb.sealed.gain, "verdict": verdict}
    elif run.command == AGAINST:
        found = {"verdict": "reference"}
    elif run.command == CONFIRM:
        proof = confirm_result(Confirmation(context, run.id))
        found = {"gain": proof.gain, "finished": proof.is_settled}
        found["verdict"] = _VERDICTS[proof.recommend] if proof.is_settled else None
    return ListedRun(
        run=run.id,
        command=run.command,
        started_at=run.started_at,
        finished=is_finished(store, run.id),
        filter=str(only) if only else None,
        sample=run.options.get("sample"),
        pinned_as=pinned_as,
        calls=spend.calls,
        cost_usd=spend.usd,
    ).model_copy(update=found)


class ShownTrial(Frozen):
    variant: str
    name: str
    """What the variant is, such as `baseline` or `round 2`."""
    repeat: int
    outcome: str
    score: float | None
    passed: bool | None
    answer: str
    transcript: tuple[Message, ...]
    context: tuple[str, ...]
    diff: str
    error: str | None
    ending: str | None = None
    """Why the conversation stopped, unless the app simply gave its answer."""
    grades: list[GraderResult]
    calls: list[ModelCall]
    """The model calls of your own code, in every attempt."""
    cost_usd: float | None
    latency_s: float | None


class ShownCase(Result):
    run: str
    case: str
    split: Split
    tags: tuple[str, ...]
    scenario: str
    history: tuple[Message, ...]
    input: str
    attachments: tuple[Attachment, ...]
    expected: str | None
    trials: list[ShownTrial]


def show_case(context: RunContext, start: str, run_name: str | None, sealed: bool) -> ShownCase:
    """Returns a case's trials in the named run, or else in the latest run that tried it."""
    case_id = whole_id(start, set(context.store.arrow(CASES, "", ["id"])["id"].to_pylist()))
    run = named_run(context, run_name) if run_name else _latest_with(context, case_id)
    refuse_while_blind(run)
    canaries = {name for name, variant in run.variants.items() if is_canary(variant)}
    keys = sorted(it for it in run.scores if it.case_id == case_id and it.variant not in canaries)
    if not keys:
        raise InputError(f"{run.id} has no trial of {case_id}. Leave the run out to find one.")
    case = run.cases[case_id]
    if case.split == "sealed" and not sealed:
        raise InputError(f"{case_id} is sealed.", next_step="allow_sealed")
    trials, grades, names = run.trials(keys, files=False), run.grades(keys), _names(run)
    calls = run.calls(keys)
    shown = [
        ShownTrial(
            variant=key.variant,
            name=names.get(key.variant, "a draft"),
            repeat=key.repeat,
            outcome=score.outcome,
            score=score.value,
            passed=score.passed,
            **trials[key].model_dump(include={"answer", "transcript", "context", "diff", "error"}),
            ending=ending(trials[key]),
            grades=[
                GraderResult.model_validate(dict(g), extra="ignore") for g in grades.get(key, ())
            ],
            calls=calls.get(key, []),
            cost_usd=score.cost_usd,
            latency_s=score.latency_s,
        )
        for key, score in ((key, run.scores[key]) for key in keys)
    ]
    order = {variant: place for place, variant in enumerate(names)}
    return ShownCase(
        run=run.id,
        case=case_id,
        attachments=case.attachments,
        **case.model_dump(include={"split", "tags", "scenario", "history", "input", "expected"}),
        trials=sorted(shown, key=lambda trial: order.get(trial.variant, len(order))),
    )


def _latest_with(context: RunContext, case_id: str) -> LoadedRun:
    # A gate's run of an earlier commit comes last, and is not of today's app.
    for run in reversed([run for run in context.history.runs() if run.command != AGAINST]):
        if case_id in context.store.arrow(TRIALS, run.id, ["case_id"])["case_id"].to_pylist():
            return LoadedRun(context, run.id)
    raise InputError(f"{case_id} has not been run yet. Try `evalclimb run --case {case_id}`.")


def _names(run: LoadedRun) -> dict[str, str]:
    if run.record.command == SIDE_BY_SIDE:
        return variant_names(run)
    if run.record.command == CONFIRM:
        return {run.baseline: "baseline", Confirmation(run.context, run.id).design.winner: "winner"}
    rounds = [played for played in run.store.read(ROUNDS, run.id) if played.variant]
    tried = {played.variant or "": f"round {played.number}" for played in rounds}
    return {run.baseline: "baseline"} | tried
