"""Lets people review cases and outputs, on a page or in a CSV file."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from evalclimb.api.runtime import EvalPath, open_project, run_async, run_flow
from evalclimb.flows.build import build
from evalclimb.review.desk import Desk
from evalclimb.review.server import serving
from evalclimb.review.sheet import export_sheet, import_sheet
from evalclimb.review.status import ReviewStatus, review_status


def review(
    eval_file: EvalPath,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    settle: bool = False,
    on_ready: Callable[[str], None] = print,
) -> ReviewStatus:
    """Serves the review page until Ctrl-C. `on_ready` is given its link."""
    desk = _open_desk(eval_file, settle)

    async def serve() -> None:
        async with serving(desk, host, port) as link:
            on_ready(link)
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        run_async(serve())
    return review_status(desk)


def exchange_reviews(
    eval_file: EvalPath,
    *,
    import_from: Path | None = None,
    export_to: Path | None = None,
    reviewer: str | None = None,
) -> ReviewStatus:
    """Imports and exports reviews as CSV. With neither, it only says where the review stands."""
    desk = _open_desk(eval_file)
    imported = import_sheet(desk, import_from, reviewer) if import_from else None
    exported = export_sheet(desk, export_to, reviewer) if export_to else None
    return review_status(desk).model_copy(update={"imported": imported, "exported": exported})


def _open_desk(eval_file: EvalPath, settling: bool = False) -> Desk:
    project = open_project(eval_file)
    run_flow(build, project)
    return Desk(project, settling)
