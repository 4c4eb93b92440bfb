"""Runs and grades the trials of one step. Its shards share it, and so share one pace."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from evalclimb.engine.apps.app import CodeTimeoutError
from evalclimb.engine.apps.choose import AppUnderTest, open_app
from evalclimb.engine.graders.grader import GraderResult
from evalclimb.engine.graders.panel import Panel
from evalclimb.engine.graders.specs import judges, panel_fingerprint
from evalclimb.engine.models.batches import BatchQueue, NotYetError, can_batch
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.names import ServedModels
from evalclimb.engine.models.session import open_models
from evalclimb.engine.models.spend import Role
from evalclimb.engine.trials.attempt import attempt
from evalclimb.engine.trials.pace import OutageWatch, Pace, RefusalWatch
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import with_attempt, with_verdicts
from evalclimb.engine.trials.secrets import hide, secrets_of, without_secrets
from evalclimb.engine.trials.trial import GRADES, TRIALS, Grade, Trial, TrialKey
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import (
    CallError,
    EvalclimbError,
    InputError,
    ServiceError,
    TransientError,
)
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.ground.store.recorder import Recorder, flushing
from evalclimb.ground.store.table import rows_of

CODE_TIMEOUTS_PER_TRIAL = 2


@dataclass(frozen=True)
class Work:
    """The trials that one step has to run, or to grade where the app has already answered."""

    label: str
    keys: Sequence[TrialKey]
    round: int = 0
    grade: bool = True
    partly_scored: bool = False
    """Some of the step's trials were scored earlier, so failures alone prove no outage."""
    batches: BatchQueue | None = None


def batched_roles(eval_file: EvalFile) -> set[Role]:
    """Returns the roles that can wait for a batch. A tool loop or a simulated user cannot."""
    app = eval_file.spec.app
    is_plain = not (app.is_users_own or app.logged or app.tools or app.user)
    models: list[tuple[Role, ModelSpec | None]] = [("app", app.model_spec if is_plain else None)]
    models += [("judge", judge.model_spec) for judge in judges(eval_file.spec.graders)]
    if roles := {role for role, spec in models if spec and can_batch(spec)}:
        return roles
    raise InputError(
        f"{eval_file.path}: batch: neither the app nor a judge can use Message Batches. They need "
        "`provider: anthropic`, and an app must be a model with no tools and no simulated user."
    )


@asynccontextmanager
async def open_runner(
    run: LoadedRun, work: Work, advance: Callable[[int], None]
) -> AsyncIterator["Runner"]:
    recorder = Recorder(run.store, run.id)
    async with (
        open_models(run.context, work.batches) as models,
        flushing(recorder.flush),
        AsyncExitStack() as stack,
    ):
        logged = run.spec.app.logged
        app = None if logged else await stack.enter_async_context(open_app(run.context, models))
        panel = Panel(run.context, models, run.id) if work.grade else None
        yield Runner(run, work, app, panel, recorder, advance)


class Runner:
    def __init__(
        self,
        run: LoadedRun,
        work: Work,
        app: AppUnderTest | None,
        panel: Panel | None,
        recorder: Recorder,
        advance: Callable[[int], None],
    ) -> None:
        self.faults = run.spec.faults
        self.pace = Pace(run.spec.concurrency)
        self.stopped_by: Exception | None = None
        self._run, self._work, self._app, self._panel = run, work, app, panel
        self._recorder, self._advance = recorder, advance
        self._panel_id = panel_fingerprint(run.eval_file, run.context.snapshot)
        self._secrets = secrets_of(run.spec.app, run.context.credentials)
        self._queued: dict[TrialKey, asyncio.Task[TransientError | None]] = {}
        self._code_timeouts: Counter[TrialKey] = Counter()
        self._served = _served_so_far(run)
        self._unstarted = set(work.keys)
        answered = [key for key in work.keys if key in run.scores and run.scores[key].is_answered]
        self._ungraded = run.trials(answered) if answered else {}
        cases = len({key.case_id for key in work.keys})
        self.watch = OutageWatch(self.faults.silence_s, cases, any_success=work.partly_scored)
        self._refusals = RefusalWatch(cases, any(it.is_answered for it in run.scores.values()))

    async def run(self, keys: Sequence[TrialKey]) -> dict[TrialKey, TransientError]:
        """Tries each key once, and returns those that another try may complete."""
        tasks = {key: asyncio.create_task(self._guarded(key)) for key in keys}
        self._queued |= tasks
        ends = await asyncio.gather(*tasks.values(), return_exceptions=True)
        if self.stopped_by:
            raise self.stopped_by
        pairs = zip(tasks, ends, strict=True)
        return {key: end for key, end in pairs if isinstance(end, TransientError)}

    async def _guarded(self, key: TrialKey) -> TransientError | None:
        try:
            async with self.pace:
                del self._queued[key]
                if not self.stopped_by:
                    self._unstarted.discard(key)
                    return await self._complete(key)
        except Exception as error:
            self.stop(error)
        return None

    def stop(self, error: Exception) -> None:
        """Starts no further trial. Those under way are paid for, so they finish and are stored."""
        if isinstance(error, EvalclimbError):
            error.args = (hide(str(error), self._secrets),)
            error.details.setdefault("run", self._run.id)
        self.stopped_by = self.stopped_by or error
        for task in self._queued.values():
            task.cancel()

    async def _complete(self, key: TrialKey) -> TransientError | None:
        try:
            case = self._run.cases[key.case_id]
            trial = self._ungraded.pop(key, None) or await self._attempt(key, case)
            if trial.is_graded:
                await self._grade(trial, case)
                self.watch.succeeded()
                self.pace.succeeded()
        except TransientError as error:
            error.args = (hide(str(error), self._secrets),)
            if self._is_worth_retrying(key, error):
                return error
        except NotYetError:
            pass
        self._advance(1)
        return None

    async def _attempt(self, key: TrialKey, case: Case) -> Trial:
        run, work = self._run, self._work
        place = {"run": run.id, "step": work.label, "round": work.round, **key._asdict()}
        self._refusals.began(key.case_id)
        variant, earlier = run.variants[key.variant], run.scores.get(key)
        meter = Meter(key, earlier.tokens if earlier else 0)
        trial, failure = await attempt(self._app, case, variant, place, self._served, meter)
        trial = without_secrets(trial, self._secrets)
        self._recorder.add(TRIALS, [trial])
        run.scores[key] = with_attempt(earlier, trial)
        self._refusals.ended(key.case_id, failure)
        if isinstance(failure, TransientError):
            raise failure
        return trial

    async def _grade(self, trial: Trial, case: Case) -> None:
        if self._panel is None:
            return
        key, score = trial.key, self._run.scores[trial.key]
        try:
            meter = Meter(key, score.gradings)
            verdicts = await self._panel.grade(case, trial.output, meter=meter)
        except TransientError:
            self._ungraded[key] = trial
            raise
        except CallError as error:
            verdicts = [GraderResult(grader="judge", passed=None, reason=str(error))]
        place = {"run": trial.run, "panel": self._panel_id, "grading": score.gradings}
        place |= key._asdict()
        grades = [
            Grade(**vars(verdict) | place | {"reason": hide(verdict.reason, self._secrets)})
            for verdict in verdicts
        ]
        self._recorder.add(GRADES, grades)
        self._run.scores[key] = with_verdicts(score, verdicts, score.gradings)

    def _is_worth_retrying(self, key: TrialKey, error: TransientError) -> bool:
        if isinstance(error, CodeTimeoutError):
            self._code_timeouts[key] += 1
            return self._code_timeouts[key] < CODE_TIMEOUTS_PER_TRIAL
        if (error.retry_after_s or 0) > self.faults.silence_s:
            wait = f"It asks for a wait of {error.retry_after_s:.0f} s; add --resume after that."
            raise ServiceError(f"{error}\n{wait}")
        self.watch.failed(key.case_id, str(error))
        if self.watch.has_lasted and (self._unstarted or self.watch.is_total):
            raise self.watch.error()
        if error.rate_limited:
            self.pace.slow_down(error.retry_after_s)
        return not self.watch.has_lasted


def _served_so_far(run: LoadedRun) -> ServedModels:
    """Starts from the name that first answered for each model that the run has asked."""
    rows = run.store.arrow(TRIALS, run.id, ["variant", "outcome", "served_model"])
    first: dict[str | None, str] = {}
    for variant, outcome, served in dict.fromkeys(rows_of(rows)):
        if served and outcome != "wrong_model":
            first.setdefault(run.variants[variant].model, served)
    return ServedModels(first)
