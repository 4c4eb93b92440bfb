"""One self-contained HTML page for a stored run, climb or night."""

from pathlib import Path

from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.errors import InputError
from evalclimb.frozen import Result
from evalclimb.monitor.stored import named_run
from evalclimb.project import RunRef
from evalclimb.store.runs import find_run


class ReportResult(Result):
    run: str
    report: str
    """The file's path, or its address in a remote store."""


def report(
    eval_file: EvalPath,
    run: str | None = None,
    *,
    output: str | Path | None = None,
    sealed: bool = False,
) -> ReportResult:
    """Writes the page to `output`, or else into the store. It calls no model.

    `run` is an id, a part of one, a pinned name, or `run`, `climb` or `nightly` for the latest
    of that kind; by default the latest of any. `sealed` adds the sealed cases' transcripts.
    """
    from evalclimb.report.write import PAGES, render, store_report

    project = open_project(eval_file)
    if run is None or run in PAGES:
        found = find_run(project.store, None, *([run] if run else PAGES))
    else:
        found = named_run(project, run)
    ref = RunRef(project=project, run=found.id)
    if output is None:
        return ReportResult(run=found.id, report=store_report(ref, sealed))
    path = Path(output).expanduser().resolve()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"output: {str(output)!r} must end in .html, as in report.html.")
    page = render(ref, sealed)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page.encode())
    except OSError as error:
        raise InputError(f"output: cannot write {path}: {error.strerror}.") from None
    return ReportResult(run=found.id, report=str(path))
