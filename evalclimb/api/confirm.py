"""The parts of `confirm`: its trials, its sheets, its page and its report."""

import logging
from collections.abc import Callable
from pathlib import Path

from evalclimb.api.runtime import EvalPath, open_context, run_async, run_flow, serve_page
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.presentation.presenter import worded
from evalclimb.presentation.review.pairs import PairsApi
from evalclimb.stages.cases.builder import add_unsealed_cases
from evalclimb.stages.climb.confirm.confirmation import Confirmation
from evalclimb.stages.climb.confirm.design import Forecast
from evalclimb.stages.climb.confirm.labelling import export_pairs, import_labels
from evalclimb.stages.climb.confirm.result import (
    ConfirmResult,
    confirm_result,
    labelled_cases,
    pair_comments,
    result_of_climb,
    save_conclusion,
)
from evalclimb.stages.climb.result import ClimbResult, finished_climb

log = logging.getLogger("evalclimb")


def open_confirmation(
    context: RunContext, run: str | None, runs_trials: bool, *, more: bool, afresh: bool
) -> Confirmation:
    """Returns the climb's confirmation, once its trials have run if they are to."""
    if (more or afresh) and (not runs_trials or more == afresh):
        raise InputError(
            "--more and --afresh each draw new pairs. Use one of them, and without --import, "
            "--status or --add-cases."
        )
    climb = finished_climb(context.history, run).run
    found = None if afresh else Confirmation.of_climb(context, climb)
    if runs_trials and (more or not (found and found.is_ready)):
        from evalclimb.flows.confirm import confirm

        result = run_flow(confirm, context, climb=climb, afresh=afresh, more=more)
        return Confirmation(context, result.run)
    if found is None:
        raise InputError(f"{climb} has no confirmation yet. `evalclimb confirm` begins one.")
    return found


def conclude(confirmation: Confirmation) -> ConfirmResult:
    """Returns the result. A new verdict also replaces the one that Prefect shows for the climb."""
    result = worded(confirm_result(confirmation))
    if save_conclusion(confirmation, result):
        from evalclimb.api.server import prefect_server
        from evalclimb.tasks.artifacts import restate

        try:
            with prefect_server():
                run_async(restate(confirmation.context, result))
        except ServiceError as error:
            log.warning("Prefect still shows the climb's earlier verdict. %s", error)
    return result


def as_confirmed(context: RunContext, climb: ClimbResult) -> ClimbResult:
    """Returns a climb's result with the verdict of its confirmation, if one has been begun."""
    found = result_of_climb(context, climb.run)
    if found is None:
        return climb
    advised = worded(found).recommendation
    return climb.model_copy(update={"recommend": found.recommend, "recommendation": advised})


def report_confirmation(
    confirmation: Confirmation,
    export_to: str | Path | None = None,
    import_from: str | Path | None = None,
    reviewer: str | None = None,
    joins_cases: bool = False,
) -> ConfirmResult:
    """Exchanges sheets, and returns the result after writing it into the climb's report."""
    from evalclimb.presentation.report.write import store_report  # matplotlib is slow to import

    done: dict[str, object] = {"comments": pair_comments(confirmation)}
    if import_from:
        done["imported"] = import_labels(confirmation, Path(import_from), reviewer)
    if export_to and confirmation.is_ready:
        done["exported"] = export_pairs(confirmation, Path(export_to))
    result = conclude(confirmation)
    if joins_cases:
        cases = labelled_cases(confirmation)
        done["added"] = add_unsealed_cases(confirmation.context.history, cases)
    done["report"] = store_report(LoadedRun(confirmation.context, result.climb))
    return result.model_copy(update=done)


def label_on_page(
    eval_file: EvalPath, run: str, host: str, port: int, on_ready: Callable[[str], None]
) -> ConfirmResult:
    """Serves a confirmation's pairs until Ctrl-C. `on_ready` is given the page's link."""
    confirmation = Confirmation(open_context(eval_file), run)
    serve_page(PairsApi(confirmation), host, port, on_ready)
    return report_confirmation(confirmation)


def plan_confirmation(eval_file: EvalPath, run: str | None) -> Forecast:
    """Returns what a confirmation would cost and could show. The app is not called."""
    from evalclimb.flows import confirm

    context = open_context(eval_file)
    return run_flow(
        confirm.plan_confirmation, context, climb=finished_climb(context.history, run).run
    )
