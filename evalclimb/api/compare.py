"""The paired verdict on two stored runs."""

from pathlib import Path

from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.errors import InputError
from evalclimb.graders.roster import panel_fingerprint
from evalclimb.monitor.comparison import Comparison, check_margin, compare_scorecards
from evalclimb.monitor.junit import junit_xml
from evalclimb.monitor.stored import load_scorecard, named_run, panel_of, scoring_runs
from evalclimb.monitor.wording import comparison_markdown
from evalclimb.project import Project, RunRef


def compare(
    eval_file: EvalPath,
    before: str | None = None,
    after: str | None = None,
    *,
    margin: float | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
) -> Comparison:
    """Each is a run's id, a part of one, or a pinned name. They default to the last two runs."""
    check_margin(margin)
    project = open_project(eval_file)
    runs = [named_run(project, name).id for name in (before, after) if name]
    latest = [run.id for run in scoring_runs(project.store) if run.id not in runs]
    if len(runs) + len(latest) < 2:
        raise InputError("There are not two runs to compare yet. `evalclimb run` makes one.")
    after_id = runs[-1] if after else latest.pop()
    before_id = runs[0] if before else latest.pop()
    return compare_runs(project, before_id, after_id, margin, junit, markdown)


def compare_runs(
    project: Project,
    before: str,
    after: str,
    margin: float | None,
    junit: str | Path | None,
    markdown: str | Path | None,
) -> Comparison:
    panels = {panel_of(RunRef(project=project, run=run)) for run in (before, after)}
    panel = panels.pop() if len(panels) == 1 else panel_fingerprint(project)
    comparison = compare_scorecards(
        load_scorecard(project, before, panel),
        load_scorecard(project, after, panel),
        max_unscored=project.spec.faults.max_unscored,
        margin=margin,
        logged=project.spec.app.logged,
    )
    if junit:
        _write(Path(junit), junit_xml(comparison, project.spec.name))
    if markdown:
        _write(Path(markdown), comparison_markdown(comparison))
    return comparison


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. The runs are stored, so "
            "`evalclimb compare` can write it elsewhere."
        ) from None
