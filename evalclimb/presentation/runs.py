"""Comparisons and nights in words: for a terminal, a notification, a pull request and CI."""

import shlex
from pathlib import Path
from xml.etree import ElementTree

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import (
    counted,
    dollars,
    fenced,
    listed,
    percent,
    points,
    points_range,
    printable,
)
from evalclimb.stages.monitor.compare import Difference, RunComparison
from evalclimb.stages.monitor.night import REFERENCES, NightResult
from evalclimb.stages.monitor.summary import RunResult


def title(verdict: str) -> str:
    return "Changed case mix" if verdict == "case_mix" else verdict.replace("_", " ").capitalize()


def app_failure_note(result: RunResult) -> str | None:
    if result.score_with_app_failures is None:
        return None
    return (
        "The app crashed, was cut off or timed out in some trials. With those as failures, as in "
        f"any comparison, it scores {percent(result.score_with_app_failures)}."
    )


def difference_lines(found: Difference) -> list[str]:
    cases = counted(found.cases, "shared case" if found.paired else "new answer")
    sensitivity = (
        "Too few cases to see any drop."
        if found.smallest_drop is None
        else f"The smallest drop that this could see: {found.smallest_drop * 100:.1f} points."
    )
    lines = [
        f"{percent(found.before_score)} in {found.before}, {percent(found.after_score)} in "
        f"{found.after}, on {cases}.",
        f"Change: {points(found.change)} points (95% interval {points_range(found.interval)}).",
        sensitivity,
    ]
    failures = "Failing because the app now crashes, is cut off or times out"
    named = {failures: found.app_failures, "Worse": found.worse, "Better": found.better}
    return lines + [f"{label} ({len(ids)}): {listed(ids)}." for label, ids in named.items() if ids]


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


def after_regression(night: NightResult, eval_file: str) -> str:
    """Returns what to do about a regression, or nothing: other findings hold their own advice."""
    if night.verdict != "regression":
        return ""
    return (
        "Read the cases that got worse, and undo what changed in the app or its model. If the "
        f"drop is intended, accept it with `evalclimb pin {shlex.quote(eval_file)} {night.run}`."
    )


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


def night_text(night: NightResult, eval_file: str) -> str:
    lines = [*night_findings(night), *night_figures(night)]
    if advice := after_regression(night, eval_file):
        lines += ["", advice]
    if night.report:
        lines += ["", f"Report: {night.report}"]
    return "\n".join(lines)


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
    comparison: RunComparison, eval_name: str, junit: str | Path | None, markdown: str | Path | None
) -> None:
    """Writes the verdict to each of the files that is named."""
    texts = {junit: junit_xml(comparison, eval_name), markdown: comparison_markdown(comparison)}
    for path, text in ((Path(name), text) for name, text in texts.items() if name):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. The runs are stored, so "
                "`evalclimb compare` can write it elsewhere."
            ) from None
