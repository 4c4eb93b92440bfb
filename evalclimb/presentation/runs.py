"""Comparisons and nights in words: for a terminal, a notification, a pull request and CI."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.trial import Trial
from evalclimb.ground.base.conversation import Ending
from evalclimb.ground.base.figures import (
    counted,
    dollars,
    fenced,
    listed,
    percent,
    points,
    points_range,
    printable,
    size,
)
from evalclimb.ground.spec.service import NightFinding
from evalclimb.ground.store.exports import export
from evalclimb.presentation.validation import show_rate
from evalclimb.presentation.verdicts import Tone, deciding_figure, reason
from evalclimb.stages.monitor.compare import RERUN_REPEATS, Difference, RunComparison
from evalclimb.stages.monitor.corrected import CriterionRate
from evalclimb.stages.monitor.night import REFERENCES, NightResult
from evalclimb.stages.monitor.side_by_side import SideBySide
from evalclimb.stages.monitor.summary import RunResult

NIGHT_TONES: dict[NightFinding, Tone] = {
    "steady": "good",
    "regression": "bad",
    "judge_drift": "caution",
    "inconclusive": "caution",
    "case_mix": "caution",
}
_ENDINGS: dict[Ending, str] = {
    "user": "The simulated user ended the conversation.",
    "app": "A tool call of the app ended the conversation.",
    "turn_limit": "The conversation reached its limit of turns (`app.user.max_turns`) before "
    "the simulated user was done.",
}


def title(verdict: str) -> str:
    titles = {"case_mix": "Changed case mix", "no_change": "No significant change"}
    return titles.get(verdict) or verdict.replace("_", " ").capitalize()


def ending(trial: Trial) -> str | None:
    """Returns why a conversation stopped, unless the app simply gave its answer."""
    if trial.stop_reason == "max_turns":
        return "The app was stopped, because it reached its limit of turns (`app.max_turns`)."
    return _ENDINGS[trial.ended_by] if trial.ended_by else None


def earlier_name(found: Difference) -> str:
    return f"`{found.before_name}`" if found.before_name else found.before


def changed_line(found: Difference) -> str:
    if found.changed is None or not found.paired:
        return ""
    if found.changed:
        return f"Changed between the two runs: {printable(listed(found.changed))}."
    return "The app's files and settings are the same in both runs."


def by_class(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def app_failure_note(result: RunResult) -> str | None:
    if not result.app_failures:
        return None
    trials = counted(sum(result.app_failures.values()), "trial")
    return f"The app failed in {trials} ({by_class(result.app_failures)}). Each scores 0."


def corrected(rate: CriterionRate) -> str:
    """Returns a criterion's corrected rate beside the judge's own, with what it rests on."""
    own, labels = f"The judge says {show_rate(rate.judged)}", counted(rate.labels, "label")
    if rate.corrected:
        text = f"is met in {show_rate(rate.corrected)} of replies, corrected by {labels}. {own}."
    else:
        text = (
            f"cannot be corrected yet. {own}, and there are {labels}. Label both replies that it "
            "passes and replies that it fails."
        )
    if rate.corrected and rate.assumed_from:
        text += (
            f" That assumes that it errs here as it did on {rate.assumed_from:,} labelled replies "
            "from outside this run."
        )
    if rate.tuned_on:
        text += f" The {counted(rate.tuned_on, 'label')} that it was tuned on are left out."
    return f"{rate.criterion!r} {text}"


def numbered(result: SideBySide, name: str) -> str:
    """A variant's own name may be a long path, which no heading has room for."""
    return f"Variant {[row.name for row in result.variants].index(name) + 1}"


def lead_over_rest(result: SideBySide) -> str:
    """Returns whether the best variant's lead is significant, if another qualifies."""
    lead = result.lead
    if not (lead and lead.change and result.runner_up):
        return ""
    rival = numbered(result, result.runner_up)
    if lead.finding == "depends_on_unscored":
        return f"Its lead over {rival} depends on trials that are unscored."
    if round(lead.change.mean, 3) <= 0:
        return f"{rival} does at least as well."
    return (
        f"It leads {rival} by {size(lead.change.mean)} (95% interval "
        f"{points_range(lead.change.interval)}), which is{'' if lead.passed else ' not'} "
        "statistically significant."
    )


def higher_scorers(result: SideBySide) -> list[str]:
    """Returns why each variant that outscores the best is not the best."""
    best = next(row.score for row in result.variants if row.name == result.best) or 0
    by_reason = defaultdict(list)
    for number, row in enumerate(result.variants, 1):
        if (row.score or 0) > best:
            why = reason(row.vetoes[0]) if row.vetoes else "unscored trials leave that in doubt"
            by_reason[why].append(str(number))
    return [
        f"Variants {listed(numbers)} score higher, but {why}."
        if numbers[1:]
        else f"Variant {numbers[0]} scores higher, but {why}."
        for why, numbers in by_reason.items()
    ]


def difference_lines(found: Difference) -> list[str]:
    cases = counted(found.cases, "shared case" if found.paired else "new answer")
    lines = [
        f"{percent(found.before_score)} in {earlier_name(found)}, "
        f"{percent(found.after_score)} in {found.after}, on {cases}.",
        f"Change in the score: {points(found.change)} points "
        f"(95% interval {points_range(found.interval)}).",
        evidence(found),
        *filter(None, [changed_line(found)]),
    ]
    if isinstance(found, RunComparison) and (figure := deciding_figure(found.decided_by, 0.95)):
        lines.insert(0, str(figure))
    failing = set(found.app_failures)
    named = {
        "Failing because the app now crashes, is cut off or times out": found.app_failures,
        "Worse": [case_id for case_id in found.worse if case_id not in failing],
        "Better": found.better,
    }
    return lines + [f"{label} ({len(ids)}): {listed(ids)}." for label, ids in named.items() if ids]


def evidence(found: Difference) -> str:
    if isinstance(found, RunComparison) and found.rerun_cases:
        rerun = f"{RERUN_REPEATS} more trials of {counted(found.rerun_cases, 'case')}"
        return f"These figures include {rerun}, run to tell a regression from noise."
    if found.smallest_drop is None:
        return "There are too few cases to show any drop."
    return f"The smallest drop that these cases can show: {found.smallest_drop * 100:.1f} points."


def error_lines(errors: dict[str, str]) -> list[str]:
    """Returns each class's error on one line, with nothing in it that a terminal would act on."""
    lines = (
        f"{title(name)}: {error.strip().splitlines()[-1]}"
        for name, error in errors.items()
        if error.strip()
    )
    return [*map(printable, lines)]


def comparison_lines(comparison: RunComparison) -> list[str]:
    return [*difference_lines(comparison), *error_lines(comparison.errors)]


def comparison_markdown(comparison: RunComparison) -> str:
    items = "".join(f"- {line}\n" for line in [comparison.reason, *difference_lines(comparison)])
    errors = "".join(f"\n{fenced(line)}\n" for line in error_lines(comparison.errors))
    return f"### evalclimb: {title(comparison.verdict)}\n\n{items}{errors}"


def night_findings(night: NightResult) -> list[str]:
    return [f"{title(finding)}: {reason}" for finding, reason in night.findings.items()]


def night_figures(night: NightResult) -> list[str]:
    lines = []
    if night.attempted:
        lines.append(
            f"{night.run} scored {percent(night.score)} on {night.scored:,} of "
            f"{counted(night.attempted, 'trial')}{', a rerun included' if night.reran else ''}. "
            f"Cost: {dollars(night.cost_usd)}."
        )
    lines += [*night.notes, *error_lines(night.errors)]
    if night.pinned:
        lines.append("It is now the pinned baseline.")
    for name, found in night.differences.items():
        lines += ["", f"Against {REFERENCES[name]}:", *(f"  {x}" for x in difference_lines(found))]
    return lines


def night_text(night: NightResult) -> str:
    report = ["", f"Report: {night.report}"] if night.report else []
    return "\n".join([*night_findings(night), *night_figures(night), *report])


def junit_xml(comparison: RunComparison, eval_name: str) -> str:
    """Returns JUnit XML with one test for the score, and one for each case that must pass.

    Any other case is no test: alone, its failure cannot be told from noise.
    """
    suite = ElementTree.Element("testsuite", name=eval_name)

    def add(name: str, problem: str | None, message: str) -> ElementTree.Element:
        test = ElementTree.SubElement(suite, "testcase", classname=eval_name, name=name)
        if problem:
            ElementTree.SubElement(test, problem, message=message)
        return test

    problem = {"regression": "failure", "inconclusive": "error"}.get(comparison.verdict)
    overall = add("no regression", problem, comparison.reason)
    ElementTree.SubElement(overall, "system-out").text = "\n".join(comparison_lines(comparison))
    for case_id, passed in comparison.must_pass.items():
        if passed is None:
            add(f"must pass: {case_id}", "error", "The case was not scored.")
        else:
            add(f"must pass: {case_id}", None if passed else "failure", "The case failed.")
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        suite.set(total, str(len(list(suite.iter(tag)))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="unicode", xml_declaration=True) + "\n"


def write_comparison(
    comparison: RunComparison,
    context: RunContext,
    junit: str | Path | None,
    markdown: str | Path | None,
) -> None:
    """Writes the verdict to each of the files that is named, and notes them for `purge`."""
    as_junit = junit_xml(comparison, context.spec.name)
    texts = {junit: as_junit, markdown: comparison_markdown(comparison)}
    again = "The runs are stored, so `evalclimb compare` can write it elsewhere."
    export(context.store, {Path(name): text for name, text in texts.items() if name}, again)
