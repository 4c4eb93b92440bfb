"""The commands on one eval that `Eval` does not offer, and that may therefore change."""

from collections.abc import Callable
from pathlib import Path

from evalclimb.api.runtime import EvalPath, open_context, run_flow, serve_page
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.engine.trials.order import OrderCheck
from evalclimb.flows import graders
from evalclimb.flows.build import build
from evalclimb.flows.nightly import nightly as nightly_flow
from evalclimb.flows.run import check_order as check_order_flow
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.presentation.review.server import ReviewApi
from evalclimb.stages.cases.review.queue import ReviewQueue
from evalclimb.stages.cases.review.sheet import export_sheet, import_sheet
from evalclimb.stages.cases.review.status import ReviewStatus, review_status
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.validation.drafting import DraftResult, drafting_model
from evalclimb.stages.validation.prompts import JudgePrompts, example_prompts


def review(
    eval_file: EvalPath,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    settle: bool = False,
    on_ready: Callable[[str], None] = print,
) -> ReviewStatus:
    """Serves the review page until Ctrl-C. `on_ready` is given its link."""
    queue = ReviewQueue(_built(eval_file), settle)
    serve_page(ReviewApi(queue), host, port, on_ready)
    return review_status(queue)


def exchange_reviews(
    eval_file: EvalPath,
    *,
    import_from: Path | None = None,
    export_to: Path | None = None,
    reviewer: str | None = None,
) -> ReviewStatus:
    """Imports and exports reviews as CSV. With neither, it only says where the review stands."""
    queue = ReviewQueue(_built(eval_file), settling=False)
    imported = import_sheet(queue, import_from, reviewer) if import_from else None
    exported = export_sheet(queue, export_to, reviewer) if export_to else None
    return review_status(queue).model_copy(update={"imported": imported, "exported": exported})


def judge_prompts(eval_file: EvalPath) -> JudgePrompts:
    """Returns what each judge is sent for one of the eval's cases. No model is called."""
    context = _built(eval_file)
    return example_prompts(context.eval_file, context.snapshot, list(latest_cases(context.history)))


def draft(
    eval_file: EvalPath, *, model: str | None = None, sample: int = 20, output: Path | None = None
) -> DraftResult:
    """Writes `output`, by default `graders.draft.yaml` beside the eval file, and no other file."""
    context = open_context(eval_file)
    file = (output or context.eval_file.root / "graders.draft.yaml").resolve()
    if file.exists() or not file.parent.is_dir():
        problem = "it exists already" if file.exists() else "its folder does not exist"
        raise InputError(f"{file}: {problem}. Name a new file with --output.")
    author = ModelSpec(model=model) if model else drafting_model(context.eval_file)
    return run_flow(graders.draft, context, model=author, sample=sample, file=file)


def check_order(eval_file: EvalPath, *, sample: int = 40) -> OrderCheck:
    """Reruns cases in another order, and flags results that depend on it."""
    return run_flow(check_order_flow, open_context(eval_file), sample=sample)


def nightly(eval_file: EvalPath, *, resume: bool = False, batch: bool = False) -> NightResult:
    """Does what the schedule does, events and notifications included."""
    context = open_context(eval_file).with_settings(batch=batch or None)
    return run_flow(nightly_flow, context, resume=resume)


def _built(eval_file: EvalPath) -> RunContext:
    context = open_context(eval_file)
    run_flow(build, context)
    return context
