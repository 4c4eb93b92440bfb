"""Shows results in the Prefect UI. Failing to do so changes no score and no decision.

The UI lists artifacts in no order, so a flow run has just one: its summary, rewritten as it goes.
Users' and models' text goes in code blocks only.
"""

import logging
import re
import shlex
import textwrap
from contextlib import suppress
from urllib.parse import quote

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.figures import counted, dollars, fenced, listed, percent, percent_range
from evalclimb.ground.spec.evalfile import EvalFile, EvalSpec
from evalclimb.presentation import climb as wording
from evalclimb.presentation.report import headline
from evalclimb.presentation.report.records import Records, earlier_side
from evalclimb.presentation.report.turned import turns
from evalclimb.presentation.runs import after_regression, night_figures, night_findings, title
from evalclimb.stages.climb.proposers.patches import diff
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.rounds import ROUNDS, Round
from evalclimb.stages.monitor.case_filter import failed_cases
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.monitor.summary import RunResult

log = logging.getLogger("evalclimb")

_WIDTH = 62  # the UI does not wrap a code block
_ASKED_LINES = 8  # with more, the switch that says no leaves a laptop's screen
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


async def publish(spec: EvalSpec, heading: str, *parts: str) -> None:
    """Replaces the summary of the current flow run. `parts` are blocks of Markdown."""
    key = re.sub("[^a-z0-9]+", "-", f"{spec.name} {flow_run.flow_name}".lower())
    data = "\n\n".join([f"# {heading}", *filter(None, parts)])
    try:
        async with get_client() as client:
            own = ArtifactFilter(key={"any_": [key]}, flow_run_id={"any_": [flow_run.id]})
            if found := await client.read_artifacts(artifact_filter=own):
                update = ArtifactUpdate(data=data, description=heading)
                await client.update_artifact(found[0].id, update)
            else:
                await client.create_artifact(
                    ArtifactCreate(
                        key=key,
                        type="markdown",
                        data=data,
                        description=heading,
                        flow_run_id=flow_run.id,
                    )
                )
    except Exception as error:
        log.warning("Could not publish %r to Prefect: %s", heading, error)


async def _report_link(eval_file: EvalFile, run: str) -> str:
    """A browser follows no link to a file, so there is one only if the server opens reports."""
    command = fenced(_command(eval_file, "report", run, "--output", "report.html"))
    with suppress(HTTPError):
        async with get_client() as client:
            await client.request("GET", "/reports")  # type: ignore[arg-type]
        link = f"/reports/{quote(eval_file.spec.name, safe='')}/{run}"
        return f"## Report\n\n**[Open the report]({link})**, or write a copy to share:\n\n{command}"
    return f"## Report\n\nTo write it, run this on a machine that reads the store:\n\n{command}"


def _command(eval_file: EvalFile, name: str, *arguments: str) -> str:
    return shlex.join(["evalclimb", name, str(eval_file.path), *arguments])


def _lines(text: str, is_diff: bool = False) -> list[str]:
    """Returns the text's lines, with the long ones wrapped. In a diff each part keeps its sign."""
    return [
        part
        for line in text.splitlines()
        for part in textwrap.wrap(line, _WIDTH, subsequent_indent=f"{line[:1]}  " * is_diff) or [""]
    ]


def _quoted(text: str, language: str = "") -> str:
    return text and fenced("\n".join(_lines(text, language == "diff")), language)


def _diff(run: LoadedRun, played: Round) -> str:
    return diff(run.variants[played.incumbent], run.variants[played.variant or played.incumbent])


def _round(run: LoadedRun, played: Round, outcome: str) -> str:
    parts = [
        f"### Round {played.number}: {outcome}",
        _quoted("\n".join(filter(None, [wording.subject(played), played.reason]))),
        f"- Train, in points with a 95% interval: {wording.moved(played.train)}\n"
        f"- Held-out: {wording.moved(played.heldout)}\n"
        f"- Cost: {counted(played.trials, 'trial')}, {dollars(played.cost_usd)}",
        _quoted(_diff(run, played), "diff"),
    ]
    return "\n\n".join(filter(None, parts))


def _rounds(run: LoadedRun, rounds: list[Round]) -> list[str]:
    return [_round(run, played, wording.outcome(played)) for played in rounds]


async def ask_about_round(run: LoadedRun, ruled: Round) -> str:
    """Puts the whole change in the summary, and returns a question short enough for a dialog."""
    earlier = _rounds(run, run.store.read(ROUNDS, run.id))
    how = "To answer, choose **Resume** in the flow run's menu."
    asked = _round(run, ruled, "keep this change?")
    await publish(run.spec, "Waiting for approval", how, asked, *earlier[::-1])
    lines = _lines(_diff(run, ruled), is_diff=True)
    changed = [line for line in lines if re.match(r"(?!--- a/|\+\+\+ b/)[-+]", line)]
    shown = fenced("\n".join(changed[:_ASKED_LINES]), "diff")
    left = len(changed[_ASKED_LINES:])
    more = f"Its other {counted(left, 'line')} and its reason are" if left else "Its reason is"
    train, heldout = map(wording.brief, (ruled.train, ruled.heldout))
    return (
        f"**Keep round {ruled.number}'s change?** In points, train moved {train} and held-out "
        f"{heldout}. {more} in the Artifacts tab.\n\n{shown}"
    )


async def publish_rounds(run: LoadedRun) -> None:
    rounds = run.store.read(ROUNDS, run.id)
    await publish(
        run.spec, f"{counted(len(rounds), 'round')} played so far", *_rounds(run, rounds)[::-1]
    )


def climb_verdict(eval_file: EvalFile, result: ClimbResult) -> list[str]:
    """Returns the verdict, its figures, and what it means for the user's files."""
    files = "No file has changed."
    if result.recommend:
        apply = _command(eval_file, "apply", result.run)
        files = f"No file has changed yet. To apply the change, run `{apply}`."
    elif result.sealed.finding == "unconfirmed":
        confirm = _command(eval_file, "confirm", result.run)
        files = f"No file has changed yet. Before you apply the change, run `{confirm}`."
    if result.winner == result.baseline:
        return [result.recommendation, *headline.fruitless(result), files]
    return [result.recommendation, wording.headline(result.sealed), files]


async def publish_climb(run: LoadedRun, result: ClimbResult) -> None:
    await publish(
        run.spec,
        headline.of_climb(result).title,
        *map(in_form_words, climb_verdict(run.eval_file, result)),
        _quoted("\n\n".join(result.warnings)),
        await _report_link(run.eval_file, run.id),
        result.diff and f"## The change\n\n{_quoted(result.diff, 'diff')}",
        "## Rounds",
        in_form_words(f"The climb stopped because {wording.STOPS[result.stop]}."),
        *_rounds(run, result.rounds),
        _tables(run),
    )


def run_verdict(result: RunResult) -> str:
    lead = headline.of_run(result, finished=True)
    return f"{lead.title}. {lead.reason}"


async def publish_run(run: LoadedRun, result: RunResult) -> None:
    rows = [
        f"| {name} | {percent(rate.score)} | {percent_range(rate.interval)} "
        f"| {rate.scored} of {rate.attempted} |"
        for name, rate in {"all": result, **result.splits}.items()
    ]
    unscored = ", ".join(f"{count} {name}" for name, count in result.unscored.items())
    lead = headline.of_run(result, finished=True)
    await publish(
        run.spec,
        lead.title,
        _quoted(lead.reason),
        "\n".join(["| Split | Score | 95% interval | Trials scored |", "|---|---|---|---|", *rows]),
        f"Cost: {dollars(result.cost_usd)}. Unscored: {unscored or 'none'}.",
        await _report_link(run.eval_file, run.id),
        _tables(run),
    )


def _tables(run: LoadedRun) -> str:
    return f"## Parquet tables\n\n{fenced(f'{run.store.url}/<table>/{run.id}/')}"


def night_verdict(eval_file: EvalFile, night: NightResult) -> list[str]:
    """Returns the findings, and for a regression its cases and the next step."""
    lines = night_findings(night)
    if advice := after_regression(night, str(eval_file.path)):
        if worse := next(iter(night.differences.values())).worse:
            lines.append(f"Worse: {listed(worse, 5)}. The Artifacts tab has their answers.")
        lines.append(advice)
    return lines


async def publish_night(context: RunContext, night: NightResult) -> None:
    figures = "\n".join(night_figures(night))
    await publish(
        context.spec,
        title(night.verdict),
        _quoted(in_form_words("\n".join(night_findings(night)))),
        after_regression(night, str(context.eval_file.path)),
        _worse_cases(context, night) if night.verdict == "regression" else "",
        await _report_link(context.eval_file, night.run) if night.run else "",
        f"## Figures\n\n{_quoted(figures)}" if figures else "",
    )


def _worse_cases(context: RunContext, night: NightResult) -> str:
    """Production answers have no earlier answer to stand beside, so failures stand in."""
    fall = next(iter(night.differences.values()))
    records = Records(LoadedRun(context, fall.after))
    tonight = records.side("Tonight", records.run.baseline)
    earlier = earlier_side("Before", tonight, fall)
    found = turns([*earlier, tonight][0], tonight, fall.worse or failed_cases(records.run))
    quoted = []
    for case in found.quoted:
        expected = f"Expected: {case.expected}\n" if case.expected else ""
        before = f"Before: {case.before}\n" if earlier else ""
        quoted.append(f"Case {case.id}: {case.input}\n{expected}{before}Tonight: {case.after}")
    heading = f"## {counted(len(found.ids), 'case')} {'got worse' if fall.worse else 'failed'}"
    rest = "The report has the others." if found.ids[len(quoted) :] else ""
    return "\n\n".join([heading, *map(_quoted, quoted), rest])


async def write_report(run: LoadedRun) -> str | None:
    """Stores a finished run's report, and returns its address."""
    try:
        from evalclimb.presentation.report.write import store_report  # matplotlib is slow to import

        return store_report(run)
    except Exception as error:
        log.warning("Could not write the report (%r). `evalclimb report` tries again.", error)
        return None
