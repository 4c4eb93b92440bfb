"""How a flow run ended, for its summary and its state in Prefect, and for a notification.

Each leads with the presenter's headline, and adds only figures and links.
"""

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.verdicts.verdict import MUST_PASS
from evalclimb.ground.base.errors import CallError, EvalclimbError, KeyRefusedError, ServiceError
from evalclimb.ground.base.figures import (
    counted,
    dollars,
    fenced,
    listed,
    percent,
    percent_range,
    points,
    points_range,
)
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.runs import CLIMBS, NIGHTLY
from evalclimb.presentation import climb as wording
from evalclimb.presentation import runs, steps
from evalclimb.presentation.advice import Reader, advice
from evalclimb.presentation.presenter import Headline, present
from evalclimb.presentation.steps import Page, failure, table
from evalclimb.presentation.verdicts import deciding_figure
from evalclimb.stages.cases.audit import BuildResult, tally
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.result import ClimbResult, finished_climb
from evalclimb.stages.climb.turns import Turn
from evalclimb.stages.monitor.night import REFERENCES, NightResult
from evalclimb.stages.monitor.side_by_side import SIDE_BY_SIDE, SideBySide
from evalclimb.stages.monitor.summary import RunResult
from evalclimb.stages.validation.findings import Validation

WITH_REPORTS = ("run", *CLIMBS, NIGHTLY, SIDE_BY_SIDE, "confirm")
_CORRECT_KEY = "Correct it. A key in the environment needs a restart of `serve` or the worker."
# Chat services make mentions and links of these, and they share no way of escaping them.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "[": "(", "]": ")"})


class Links(Frozen):
    """What a Prefect server opens for a run."""

    ui: str | None = None
    """The address of its UI, if it has one. The others are paths from there."""
    report: str | None = None
    labelling: str | None = None
    """For a climb, the page on which people label the pairs of its confirmation."""

    def url(self, path: str | None) -> str | None:
        return self.ui.rstrip("/") + path if self.ui and path else None


def stopped(error: BaseException, reader: Reader) -> Headline:
    """Words an end with no result: an error, or else an interruption."""
    if not isinstance(error, Exception):
        why = "It was cancelled or interrupted before it had a result."
        return Headline("caution", "Cancelled", why, advice("resume", reader))
    next_step = ""
    if isinstance(error, EvalclimbError):
        was_begun = isinstance(error, ServiceError | CallError) and "run" in error.details
        step = error.next_step or ("resume" if was_begun else None)
        next_step = advice(step, reader, error.details.get("run"))
    if isinstance(error, KeyRefusedError):
        next_step = f"{_CORRECT_KEY if reader.interface == 'form' else 'Correct it.'} {next_step}"
    return Headline("bad", "Stopped with no result", failure(error), next_step)


def message(result: Result, reader: Reader, links: Links) -> str:
    """Returns the plain text of a flow run's state."""
    lead = present(result, reader)
    if awaits_labels(result) and (page := links.url(links.labelling)):
        lead = lead._replace(next_step=f"Label them at {page}")
    return str(lead)


def summary(
    context: RunContext,
    run: str | None,
    ended: Result | BaseException,
    reader: Reader,
    links: Links,
) -> Page:
    """`run` is the id of the stored run, if the flow came far enough to have one."""
    lead = present(ended, reader) if isinstance(ended, Result) else stopped(ended, reader)
    if awaits_labels(ended):
        lead = lead._replace(next_step=_how_to_label(context.eval_file, run or "", links))
    has_report = run and reader.command in WITH_REPORTS
    blocks = [
        lead.reason.replace("\n", "\n\n"),
        lead.next_step,
        _report(context.eval_file, run, links.report) if run and has_report else "",
        *(_figures(context, ended) if isinstance(ended, Result) else []),
        steps.parquet(context.store, run, "<table>") if run else "",
    ]
    return Page(lead.title, blocks)


def awaits_labels(ended: object) -> bool:
    return isinstance(ended, ConfirmResult) and ended.finding == "unlabelled"


def _how_to_label(eval_file: EvalFile, climb: str, links: Links) -> str:
    if not links.labelling:
        command = fenced(steps.command(eval_file, "confirm", climb))
        return f"To label them, run this on a machine that reads the store:\n\n{command}"
    return (
        f"**[Open the labelling page]({links.labelling})**. Anyone with that link can read and "
        "label the pairs, with no password. After the last label, the verdict appears here."
    )


def _report(eval_file: EvalFile, run: str, link: str | None) -> str:
    write = fenced(steps.command(eval_file, "report", run, "--output", "report.html"))
    if link:
        return f"**[Open the report]({link})**, or write a copy to share:\n\n{write}"
    return f"To write the report, run this on a machine that reads the store:\n\n{write}"


def _figures(context: RunContext, result: Result) -> list[str]:
    match result:
        case ConfirmResult():
            climb = finished_climb(context.history, result.climb)
            doubts = _doubts(climb, len(result.warnings))
            return ["## Result", wording.confirmed_headline(result), *doubts, *_rounds(climb)]
        case ClimbResult():
            measured = [wording.headline(result.sealed), *wording.judge_rates(result)]
            return ["## Result", *measured, *_doubts(result), *_rounds(result)]
        case Turn():
            return [steps.rounds(result.rounds)]
        case RunResult():
            return _splits(result)
        case NightResult():
            return [*runs.night_findings(result)[1:], *_night_scores(result), *_references(result)]
        case SideBySide():
            return _variants(result)
        case Validation():
            return steps.validation_counts(result)
        case BuildResult():
            return steps.case_counts(result)
    return []


def _doubts(climb: ClimbResult, more_warnings: int = 0) -> list[str]:
    warnings = len(climb.warnings) + more_warnings
    return [
        f"Forced gates: {listed(climb.forced)}." if climb.forced else "",
        f"**The report has {counted(warnings, 'warning')} to read.**" if warnings else "",
    ]


def _rounds(climb: ClimbResult) -> list[str]:
    why = f"The climb stopped because {wording.STOPS[climb.stop]}."
    return ["## Rounds", f"{why} Cost: {dollars(climb.cost_usd)}.", steps.rounds(climb.rounds)]


def _splits(result: RunResult) -> list[str]:
    rows = [
        (name, percent(it.score), percent_range(it.interval), f"{it.scored} of {it.attempted}")
        for name, it in {"all": result, **result.splits}.items()
    ]
    unscored = f" Trials with no score: {tally(result.unscored)}." if result.unscored else ""
    return [
        table(["Split", "Score", "95% interval", "Trials scored"], rows),
        f"Cost: {dollars(result.cost_usd)}.{unscored}",
    ]


def _variants(result: SideBySide) -> list[str]:
    rows = [
        (runs.numbered(result, it.name), percent(it.score), f"{it.scored} of {it.attempted}")
        for it in result.variants
    ]
    return [table(["", "Score", "Trials scored"], rows)]


def _night_scores(night: NightResult) -> list[str]:
    if not night.attempted:
        return night.notes
    scored = (
        f"Tonight's score is {percent(night.score)}, on {night.scored:,} of "
        f"{counted(night.attempted, 'trial')}. Cost: {dollars(night.cost_usd)}."
    )
    pinned = "This night is now the baseline." if night.pinned else ""
    changed = runs.changed_line(night.differences[night.fell_from]) if night.fell_from else ""
    return [scored, pinned, changed, *night.notes]


def _references(night: NightResult) -> list[str]:
    rows = [
        (
            REFERENCES[name],
            f"{percent(it.before_score)} to {percent(it.after_score)}",
            f"{points(it.change)} ({points_range(it.interval)})",
            f"{len(it.worse):,} of {it.cases:,}",
        )
        for name, it in night.differences.items()
    ]
    header = ["Against", "Score", "Change in points (95% interval)", "Cases worse"]
    return [table(header, rows)]


def notification(
    eval_file: EvalFile, night: NightResult, reader: Reader, links: Links, flow_run: str
) -> tuple[str, str]:
    """Returns a subject and a body, in plain text whose only live parts are our own links."""
    lead, report = present(night, reader), links.url(links.report)
    # The reason would name must-pass cases by their ids, which mean nothing in a chat.
    names_cases = night.decided_by.metric == MUST_PASS and night.decided_by.cases
    lines = [
        str(deciding_figure(night.decided_by)) if names_cases else lead.reason,
        *runs.night_findings(night)[1:],
        *_night_scores(night),
        lead.next_step,
    ]
    if night.run and not report:
        lines.append(f"To read the report, {reader.run('report', night.run)}.")
    has_worse = any(it.worse for it in night.differences.values())
    named = {
        "Report": report,
        "The cases that got worse": f"{report}#cases" if report and has_worse else None,
        "In Prefect": links.url(f"/runs/flow-run/{flow_run}"),
    }
    words = "\n".join(filter(None, lines)).replace(f"{eval_file.root}/", "")
    addresses = "\n".join(f"{name}: {url}" for name, url in named.items() if url)
    subject = f"{eval_file.spec.name}: {lead.title.lower()}"
    return inert(subject), f"{inert(words)}\n\n{addresses}".strip()


def inert(text: str) -> str:
    return text.translate(_INERT)
