"""Runs and grades the trials of one step. Its shards share it, and so share one pace."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from evalclimb.apps.app import App, CodeTimeoutError
from evalclimb.apps.choose import open_app
from evalclimb.cases.case import Case
from evalclimb.errors import CallError, EvalclimbError, ServiceError, TransientError
from evalclimb.graders.panel import Panel
from evalclimb.graders.roster import panel_fingerprint
from evalclimb.graders.spare import spare_of
from evalclimb.models.session import open_models
from evalclimb.project import RunRef
from evalclimb.store.recorder import Recorder, flushing
from evalclimb.store.runs import load_variants
from evalclimb.trials.attempt import attempt
from evalclimb.trials.outage import OutageWatch
from evalclimb.trials.pace import Pace
from evalclimb.trials.secrets import hide, secrets_of, without_secrets
from evalclimb.trials.stored import counted_trials, graded_score
from evalclimb.trials.trial import (
    GRADER_ERROR,
    GRADES,
    TRIALS,
    Grade,
    Score,
    Trial,
    TrialKey,
    Verdict,
)

CODE_TIMEOUTS_PER_TRIAL = 2


@dataclass(frozen=True)
class Work:
    """What one step has to do."""

    ref: RunRef
    label: str
    keys: Sequence[TrialKey]
    cases: Mapping[str, Case]
    scores: dict[TrialKey, Score]
    """Those stored so far. The runner adds to it."""
    partly_scored: bool
    """Some of the step's trials were scored earlier, so failures alone prove no outage."""
    grade: bool = True


@asynccontextmanager
async def open_runner(work: Work, advance: Callable[[int], None]) -> AsyncIterator["Runner"]:
    project, recorder = work.ref.project, Recorder(work.ref.store, work.ref.run)
    async with open_models(work.ref) as models, flushing(recorder.flush), AsyncExitStack() as stack:
        logged = project.spec.app.logged
        app = None if logged else await stack.enter_async_context(open_app(project, models))
        panel = Panel(project, models, spare_of(work.ref.run)) if work.grade else None
        yield Runner(work, app, panel, recorder, advance)


class Runner:
    def __init__(
        self,
        work: Work,
        app: App | None,
        panel: Panel | None,
        recorder: Recorder,
        advance: Callable[[int], None],
    ) -> None:
        ref, scores = work.ref, work.scores
        self.faults = ref.project.spec.faults
        self.pace = Pace(ref.project.spec.concurrency)
        self.stopped_by: Exception | None = None
        self._work, self._app, self._panel = work, app, panel
        self._recorder, self._advance = recorder, advance
        self._variants = load_variants(ref.store, ref.run)
        self._panel_id = panel_fingerprint(ref.project)
        self._secrets = secrets_of(ref.project)
        self._running: set[asyncio.Task[TransientError | None]] = set()
        self._code_timeouts: Counter[TrialKey] = Counter()
        self._unstarted = set(work.keys)
        ungraded = [k for k in work.keys if k in scores and scores[k].outcome == GRADER_ERROR]
        self._ungraded = counted_trials(ref.store, ref.run, ungraded) if ungraded else {}
        self.watch = OutageWatch(
            self.faults.silence_s,
            cases=len({key.case_id for key in work.keys}),
            any_success=work.partly_scored,
        )

    async def run(self, keys: Sequence[TrialKey]) -> dict[TrialKey, TransientError]:
        """Tries each key once, and gives those that another try may complete."""
        tasks = [asyncio.create_task(self._guarded(key)) for key in keys]
        self._running.update(tasks)
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        self._running.difference_update(tasks)
        if self.stopped_by:
            raise self.stopped_by
        pairs = zip(keys, ends, strict=True)
        return {key: end for key, end in pairs if isinstance(end, TransientError)}

    async def _guarded(self, key: TrialKey) -> TransientError | None:
        try:
            async with self.pace:
                if not self.stopped_by:
                    self._unstarted.discard(key)
                    return await self._complete(key)
        except Exception as error:
            self.stop(error)
        return None

    def stop(self, error: Exception) -> None:
        if isinstance(error, EvalclimbError):
            error.args = (hide(str(error), self._secrets),)
            error.details.setdefault("run", self._work.ref.run)
        self.stopped_by = self.stopped_by or error
        for task in self._running - {asyncio.current_task()}:
            task.cancel()

    async def _complete(self, key: TrialKey) -> TransientError | None:
        try:
            case = self._work.cases[key.case_id]
            trial = self._ungraded.pop(key, None) or await self._attempt(key, case)
            if trial.is_graded:
                await self._grade(trial, case)
                self.watch.succeeded()
                self.pace.succeeded()
        except TransientError as error:
            error.args = (hide(str(error), self._secrets),)
            if self._is_worth_retrying(key, error):
                return error
        self._advance(1)
        return None

    async def _attempt(self, key: TrialKey, case: Case) -> Trial:
        trial, failure = await attempt(
            self._app,
            case,
            self._variants[key.variant],
            {"run": self._work.ref.run, "step": self._work.label, **key._asdict()},
        )
        trial = without_secrets(trial, self._secrets)
        self._recorder.add(TRIALS, [trial])
        outcome = GRADER_ERROR if trial.is_graded else trial.outcome
        pending = trial.is_graded or trial.transient
        self._work.scores[key] = Score(
            key, None, outcome, {}, trial.cost_usd, trial.latency_s, pending
        )
        if isinstance(failure, TransientError):
            raise failure
        return trial

    async def _grade(self, trial: Trial, case: Case) -> None:
        if self._panel is None:
            return
        key = trial.key
        try:
            verdicts = await self._panel.grade(case, trial.output)
        except TransientError:
            self._ungraded[key] = trial
            raise
        except CallError as error:
            verdicts = [Verdict(grader="judge", passed=None, reason=str(error))]
        place = {"run": trial.run, "panel": self._panel_id, **key._asdict()}
        grades = [
            Grade(**vars(verdict) | place | {"reason": hide(verdict.reason, self._secrets)})
            for verdict in verdicts
        ]
        self._recorder.add(GRADES, grades)
        by_grader = {verdict.grader: (verdict.required, verdict.passed) for verdict in verdicts}
        self._work.scores[key] = graded_score(
            key, trial.outcome, trial.cost_usd, trial.latency_s, by_grader
        )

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
