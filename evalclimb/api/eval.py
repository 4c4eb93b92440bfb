"""The Python API: one object for an eval file, with a method for each step.

Flows and the report are imported late: Prefect and matplotlib take seconds, and not all need them.
"""

from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pandas as pd

from evalclimb.api.confirm import as_confirmed, open_confirmation, report_confirmation
from evalclimb.api.lookup import RunList, ShownCase, list_runs, show_case
from evalclimb.api.runtime import EvalPath, open_context, run_flow
from evalclimb.api.values import Function, ValuesFolder, values_folder
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import EvalclimbError, InputError
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.exports import export
from evalclimb.ground.store.runs import CLIMBS
from evalclimb.presentation.advice import Reader, advice
from evalclimb.presentation.presenter import worded
from evalclimb.presentation.pull_request import description
from evalclimb.presentation.runs import write_comparison
from evalclimb.stages.cases.audit import BuildResult
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.climb.apply import Applied, apply_winner
from evalclimb.stages.climb.confirm.confirmation import refuse_while_blind
from evalclimb.stages.climb.confirm.result import ConfirmResult, result_of_climb
from evalclimb.stages.climb.estimate import Plan, plan_ahead
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.result import ClimbResult, finished_climb
from evalclimb.stages.climb.turns import Turn
from evalclimb.stages.monitor.case_filter import case_filter
from evalclimb.stages.monitor.compare import RunComparison, check_margin, compare_runs
from evalclimb.stages.monitor.pins import runs_to_compare
from evalclimb.stages.monitor.regrade import RegradeResult
from evalclimb.stages.monitor.side_by_side import SideBySide, named_variants
from evalclimb.stages.monitor.summary import GatedRun, RunResult
from evalclimb.stages.validation.findings import Validation

if TYPE_CHECKING:
    from prefect import Flow

Returned = TypeVar("Returned", bound=Result)


@contextmanager
def _advising(command: str) -> Iterator[None]:
    """Adds an error's next step to it as a note, which a traceback shows."""
    try:
        yield
    except EvalclimbError as error:
        if error.next_step:
            reader = Reader("python", command)
            error.add_note(advice(error.next_step, reader, error.details.get("run")))
        raise


class ReportResult(Result):
    run: str
    report: str
    """The file's path, or its address in a remote store."""


class Eval:
    """An eval file. Each call reads it afresh.

    Methods take their command's flags as keywords, and return what its `--json` prints. Bad input,
    a gate that refuses and an unusable service raise `EvalclimbError`.
    """

    def __init__(self, path: EvalPath = "eval.yaml") -> None:
        self.path: Path = EvalFile.load(path).path
        self._values: ValuesFolder | None = None

    @classmethod
    def from_values(
        cls,
        name: str,
        *,
        app: Function | str | Mapping[str, Any],
        cases: Iterable[Mapping[str, Any]] | pd.DataFrame,
        graders: Iterable[Function | str | Mapping[str, Any]],
        prompt: str | None = None,
        folder: str | Path | None = None,
        redact: bool = True,
        **settings: Any,
    ) -> Self:
        """Makes an eval with no eval file. `settings` are that file's other top-level keys.

        `app` is a function, a model's name or an `app` section, and a grader is a function, a
        type or a section. Functions run in this process. Runs are stored under `folder`, by
        default `evalclimb-evals/<name>`. With `redact=False`, personal data in the cases is kept.
        """
        values = values_folder(name, app, cases, graders, prompt, folder, redact, settings)
        made = cls(values.write())
        made._values = values
        return made

    @_advising("build")
    def build(self) -> BuildResult:
        """Reads the sources, then redacts, collapses, splits, audits and stores their cases."""
        from evalclimb.flows.build import build

        return self._run_flow(build, self._context())

    @_advising("validate")
    def validate(self, *, resume: bool = False, accept_drift: bool = False) -> Validation:
        """Checks the graders on known answers, on repeats, against people, and for drift.

        `accept_drift` replaces the kept set of graded outputs with today's, if all else passes.
        """
        from evalclimb.flows.graders import validate

        context = self._context()
        result = self._run_flow(validate, context, resume=resume, accept_drift=accept_drift)
        return self._with_frame(result)

    @_advising("noise")
    def noise(
        self,
        *,
        resume: bool = False,
        sample: int | None = None,
        repeats: int | None = None,
        min_gain: float | None = None,
    ) -> NoiseResult:
        """Runs the baseline on train and held-out, and says what gain the cases can show."""
        from evalclimb.flows.noise import noise

        context = self._context().with_settings(repeats=repeats)
        context = context.with_settings("climb", min_gain=min_gain)
        return self._with_frame(self._run_flow(noise, context, resume=resume, sample=sample))

    def plan(self, *, sample: int | None = None) -> Plan:
        """Estimates the calls, cost and time of a run and of a climb, with no model call."""
        context = self._context()
        built = build_case_set(Sources(context.eval_file, context.history))
        return plan_ahead(context, built.case_set, sample)

    @_advising("run")
    def run(
        self,
        *,
        resume: bool = False,
        sample: int | None = None,
        sealed: bool = False,
        case: str | Sequence[str] = (),
        tag: str | Sequence[str] = (),
        failed: bool = False,
        repeats: int | None = None,
        budget_usd: float | None = None,
        budget_calls: int | None = None,
        batch: bool = False,
        against: str | None = None,
        margin: float | None = None,
        junit: str | Path | None = None,
        markdown: str | Path | None = None,
    ) -> RunResult:
        """Scores the app on train and held-out, or on those cases that match a filter.

        With `against` (a run, a pinned name or a git ref) the result also has a `comparison`.
        """
        from evalclimb.flows.run import run

        check_margin(margin)
        if against is None and (margin or junit or markdown):
            raise InputError(
                "--margin, --junit and --markdown are for a comparison. Add --against."
            )
        context = self._context().with_settings(
            repeats=repeats, budget_usd=budget_usd, budget_calls=budget_calls, batch=batch or None
        )
        result = self._run_flow(
            run,
            context,
            resume=resume,
            sample=sample,
            sealed=sealed,
            against=against,
            margin=margin,
            only=case_filter(context.history, case, tag, failed),
        )
        if isinstance(result, GatedRun):
            write_comparison(result.comparison, context, junit, markdown)
        return self._with_frame(result)

    @_advising("side-by-side")
    def side_by_side(
        self,
        *,
        model: Sequence[str] = (),
        prompt: Sequence[str | Path] = (),
        without: str | None = None,
        resume: bool = False,
        sample: int | None = None,
        repeats: int | None = None,
        budget_usd: float | None = None,
        budget_calls: int | None = None,
    ) -> SideBySide:
        """Scores each prompt file on each model, on the same cases, paired with the first.

        `without` names an editable file or folder, such as a skill. The app without it comes first.
        """
        from evalclimb.flows.run import side_by_side

        context = self._context().with_settings(
            repeats=repeats, budget_usd=budget_usd, budget_calls=budget_calls
        )
        variants = named_variants(context, model, prompt, without)
        return self._with_frame(
            self._run_flow(side_by_side, context, variants=variants, resume=resume, sample=sample)
        )

    @_advising("climb")
    def climb(
        self,
        *,
        judge: str | None = None,
        resume: bool = False,
        force: bool = False,
        sample: int | None = None,
        objective: str | None = None,
        min_gain: float | None = None,
        max_rounds: int | None = None,
        budget_usd: float | None = None,
        budget_calls: int | None = None,
    ) -> ClimbResult:
        """Tries one change a round, and reports the winner's gain on the sealed cases.

        The last five arguments replace keys of the eval file's `climb` section, and a resumed
        climb remembers them. Your files change only on `apply`. With `judge`, the name of a
        criterion, it improves that criterion's wording against people's labels instead.
        """
        from evalclimb.flows.climb import climb

        given = _given(
            objective=objective,
            min_gain=min_gain,
            max_rounds=max_rounds,
            budget_usd=budget_usd,
            budget_calls=budget_calls,
        )
        context = self._context().with_settings("climb", **given)
        return self._with_frame(
            self._run_flow(
                climb,
                context,
                resume=resume,
                force=force,
                sample=sample,
                overrides=given,
                judge=judge,
            )
        )

    @_advising("climb")
    def workspace(
        self,
        folder: str | Path,
        *,
        why: str | None = None,
        finish: bool = False,
        resume: bool = False,
        force: bool = False,
        sample: int | None = None,
        **settings: Any,
    ) -> Turn | ClimbResult:
        """Takes one turn of a climb that you play yourself, by editing the files in a folder.

        The first call writes the folder. `try_on` runs the edits in its `files` on the train cases
        with these ids, or if True on a few, and uses no round. With `why`, they are played as the
        next round, and `finish` ends with the sealed result. Other keywords are those of `climb`.
        """
        from evalclimb.flows.workspace import climb_in_workspace

        judge, try_on = settings.pop("judge", None), settings.pop("try_on", None)
        given = _given(**settings)
        context = self._context().with_settings("climb", **given)
        turn = {"folder": Path(folder), "why": why, "finish": finish, "judge": judge}
        if try_on:
            named = [] if try_on is True else try_on
            turn["try_on"] = [named] if isinstance(named, str) else list(named)
        start = {"resume": resume, "force": force, "sample": sample, "overrides": given}
        return self._with_frame(self._run_flow(climb_in_workspace, context, **turn, **start))

    @_advising("confirm")
    def confirm(
        self,
        run: str | None = None,
        *,
        export_to: str | Path | None = None,
        import_from: str | Path | None = None,
        reviewer: str | None = None,
        status: bool = False,
        more: bool = False,
        afresh: bool = False,
        add_cases: bool = False,
        budget_usd: float | None = None,
        budget_calls: int | None = None,
    ) -> ConfirmResult:
        """Compares a climb's baseline and winner on fresh traffic; by default the latest climb's.

        It opens no page. `export_to` writes the pairs for people to label, and `import_from` reads
        their sheet. The result has a gain once every pair has a label.
        """
        context = self._context().with_settings(budget_usd=budget_usd, budget_calls=budget_calls)
        runs_trials = not (import_from or status or add_cases)
        with self._running():
            confirmation = open_confirmation(context, run, runs_trials, more=more, afresh=afresh)
        return self._with_frame(
            report_confirmation(confirmation, export_to, import_from, reviewer, add_cases)
        )

    @_advising("apply")
    def apply(
        self,
        run: str | None = None,
        *,
        patch: bool = False,
        force: bool = False,
        markdown: str | Path | None = None,
    ) -> Applied:
        """Writes the files, model and effort of a climb's winner; by default the latest finished.

        With `patch`, nothing is written. `force` accepts a winner that is not recommended. Nothing
        overwrites files that have changed since the climb began. `markdown` is a file for the
        description of a pull request.
        """
        context = self._context()
        result = as_confirmed(context, finished_climb(context.history, run, CLIMBS))
        applied = apply_winner(context, result, patch=patch, force=force)
        text = description(context.spec.name, result, result_of_climb(context, result.run))
        if markdown:
            export(context.store, {Path(markdown): text}, "Apply again, and name another file.")
        return self._with_frame(applied.model_copy(update={"description": text}))

    def compare(
        self,
        before: str | None = None,
        after: str | None = None,
        *,
        margin: float | None = None,
        junit: str | Path | None = None,
        markdown: str | Path | None = None,
    ) -> RunComparison:
        """Says whether two runs differ beyond noise, paired on the cases that they share.

        Each is a run's id, a part of one, or a pinned name. They default to the last two runs.
        """
        check_margin(margin)
        context = self._context()
        comparison = worded(compare_runs(*runs_to_compare(context, before, after), margin))
        write_comparison(comparison, context, junit, markdown)
        return comparison

    @_advising("regrade")
    def regrade(self, *, runs: Sequence[str] = (), resume: bool = False) -> RegradeResult:
        """Applies today's graders to stored trials, with no call to the app.

        Without `runs` it takes the latest, and earlier ones that tried other variants.
        """
        from evalclimb.flows.graders import regrade

        context = self._context()
        return self._with_frame(self._run_flow(regrade, context, runs=list(runs), resume=resume))

    def report(
        self, run: str | None = None, *, output: str | Path | None = None, sealed: bool = False
    ) -> ReportResult:
        """Writes one HTML page to `output`, or else into the store. It calls no model.

        `run` is an id, a part of one, a pinned name, or `run`, `climb` or `nightly` for the latest
        of that kind; by default the latest of any. `sealed` adds the sealed cases' transcripts.
        """
        from evalclimb.presentation.report.write import export_report, reported_run, store_report

        found = reported_run(self._context(), run)
        page = export_report(found, output, sealed) if output else store_report(found, sealed)
        return self._with_frame(ReportResult(run=found.id, report=page))

    def runs(self, *, limit: int | None = None) -> RunList:
        """Lists the stored runs, the latest first."""
        return list_runs(self._context(), limit)

    @_advising("show")
    def show(self, case: str, run: str | None = None, *, sealed: bool = False) -> ShownCase:
        """Returns one case with its trials, in the named run or the latest that tried it."""
        return show_case(self._context(), case, run, sealed)

    def cases(self) -> pd.DataFrame:
        """Returns the latest case set, one row a case."""
        cases = latest_cases(self._context().history)
        return pd.DataFrame([case.model_dump() for case in cases])

    def trials(self, run: str | None = None) -> pd.DataFrame:
        """Returns the trials of a run or climb, by default the latest, with cases and scores."""
        context = self._context()
        found = context.history.find_run(run, *(() if run else ("run", *CLIMBS)))
        loaded = LoadedRun(context, found.id)
        refuse_while_blind(loaded)
        return loaded.frame()

    def _context(self) -> RunContext:
        return open_context(self._values.write() if self._values else self.path)

    def _run_flow(
        self, flow: "Flow[..., Coroutine[Any, Any, Returned]]", context: RunContext, **given: Any
    ) -> Returned:
        with self._running():
            return run_flow(flow, context, **given)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._values:
                self._values.after_run()

    def _with_frame(self, result: Returned) -> Returned:
        """Lets `result.frame()` find the trials of the run that the result names."""
        if run := getattr(result, "run", None):
            result._frame = partial(self.trials, run)
        return result

    def __repr__(self) -> str:
        return f"Eval({str(self.path)!r})"


def _given(**settings: object) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value is not None}
