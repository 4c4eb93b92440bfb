"""The summary of a run, a climb and a night in Prefect, and the report that it links to."""

import logging
import re
from contextlib import suppress
from urllib.parse import quote

from httpx import HTTPError
from prefect import get_client

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.figures import counted, fenced, listed
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.presentation import climb as wording
from evalclimb.presentation import steps
from evalclimb.presentation.report import headline
from evalclimb.presentation.runs import after_regression, night_figures, night_findings, title
from evalclimb.presentation.steps import Page
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.monitor.summary import RunResult
from evalclimb.tasks.publisher import publish_summary

log = logging.getLogger("evalclimb")

_FORM_WORDS = {
    "To climb all the same, add --resume --force; the result will say so.": (
        "A gate can be forced only from the command line."
    ),
    ", or end the climb with --resume --force": "",
    " or --sample": "",
    "add --resume": "run it again with `resume` on",
    "Add --resume": "Run it again with `resume` on",
    "Leave out --resume": "Switch `resume` off",
    "--resume": "`resume`",
    "min_gain": "smallest_gain",
    "max_rounds": "rounds",
    "So would `repeats": "So would the eval file's `repeats",
}


def in_form_words(advice: str) -> str:
    """Returns advice with the forms' fields in place of the command line's flags."""
    return re.sub("|".join(map(re.escape, _FORM_WORDS)), lambda it: _FORM_WORDS[it[0]], advice)


async def report_link(eval_file: EvalFile, run: str) -> str | None:
    """A browser follows no link to a file, so there is one only if the server opens reports."""
    with suppress(HTTPError):
        async with get_client() as client:
            await client.request("GET", "/reports")  # type: ignore[arg-type]
        return f"/reports/{quote(eval_file.spec.name, safe='')}/{run}"
    return None


async def _report(eval_file: EvalFile, run: str) -> str:
    return steps.report(eval_file, run, await report_link(eval_file, run))


def climb_verdict(eval_file: EvalFile, result: ClimbResult) -> list[str]:
    """Returns the verdict, its figures, and what it means for the user's files."""
    files = "No file has changed."
    if result.recommend:
        apply = steps.command(eval_file, "apply", result.run)
        files = f"No file has changed yet. To apply the change, run `{apply}`."
    elif result.sealed.finding == "unconfirmed":
        confirm = steps.command(eval_file, "confirm", result.run)
        files = f"No file has changed yet. Before you apply the change, run `{confirm}`."
    if result.winner == result.baseline:
        return [result.recommendation, *headline.fruitless(result), files]
    return [result.recommendation, wording.headline(result.sealed), files]


async def publish_climb(run: LoadedRun, result: ClimbResult) -> None:
    warnings = counted(len(result.warnings), "warning")
    blocks = [
        *map(in_form_words, climb_verdict(run.eval_file, result)),
        f"Forced gates: {listed(result.forced)}." if result.forced else "",
        f"**Read the {warnings} in the report.**" if result.warnings else "",
        await _report(run.eval_file, run.id),
        "## Rounds",
        f"The climb stopped because {wording.STOPS[result.stop]}.",
        steps.rounds(result.rounds),
        steps.parquet(run.store, run.id, "<table>"),
    ]
    publish_summary(Page(headline.of_climb(result).title, blocks))


def run_verdict(result: RunResult) -> str:
    lead = headline.of_run(result, finished=True)
    return f"{lead.title}. {lead.reason}"


async def publish_run(run: LoadedRun, result: RunResult) -> None:
    lead, report = headline.of_run(result, finished=True), await _report(run.eval_file, run.id)
    publish_summary(steps.trials(run, lead.title, lead.reason, steps.splits(result), report))


def night_verdict(eval_file: EvalFile, night: NightResult) -> list[str]:
    """Returns the findings, and for a regression its cases and the next step."""
    lines = night_findings(night)
    if advice := after_regression(night, str(eval_file.path)):
        if worse := next(iter(night.differences.values())).worse:
            lines.append(f"Worse: {listed(worse, 5)}. The report has their answers.")
        lines.append(advice)
    return lines


async def publish_night(context: RunContext, night: NightResult) -> None:
    figures = "\n".join(night_figures(night))
    blocks = [
        *map(in_form_words, night_findings(night)),
        after_regression(night, str(context.eval_file.path)),
        await _report(context.eval_file, night.run) if night.run else "",
        f"## Figures\n\n{fenced(figures)}" if figures else "",
    ]
    publish_summary(Page(title(night.verdict), blocks))


async def write_report(run: LoadedRun) -> str | None:
    """Stores a finished run's report, and returns its address."""
    try:
        from evalclimb.presentation.report.write import store_report  # matplotlib is slow to import

        return store_report(run)
    except Exception as error:
        log.warning("Could not write the report (%r). `evalclimb report` tries again.", error)
        return None
