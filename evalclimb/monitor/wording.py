"""Comparisons and nights in words: for a terminal, a notification, Prefect and a pull request."""

from evalclimb.figures import counted, dollars, percent, points, points_range
from evalclimb.monitor.comparison import Comparison, Difference
from evalclimb.monitor.night import NightResult

LISTED_CASES = 20


def title(verdict: str) -> str:
    return "Changed case mix" if verdict == "case_mix" else verdict.replace("_", " ").capitalize()


def difference_lines(found: Difference) -> list[str]:
    cases = counted(found.cases, "shared case" if found.paired else "new answer")
    sensitivity = (
        "Too few cases to see any drop."
        if found.smallest_drop is None
        else f"The smallest drop that this could see: {found.smallest_drop * 100:.1f} points."
    )
    return [
        f"{percent(found.before_score)} in {found.before}, {percent(found.after_score)} in "
        f"{found.after}, on {cases}.",
        f"Change: {points(found.change)} points (95% interval {points_range(found.interval)}).",
        sensitivity,
    ]


def comparison_lines(comparison: Comparison) -> list[str]:
    lines = difference_lines(comparison)
    for label, ids in (("Worse", comparison.worse), ("Better", comparison.better)):
        if ids:
            more = f" and {len(ids) - LISTED_CASES} more" if len(ids) > LISTED_CASES else ""
            lines.append(f"{label} ({len(ids)}): {', '.join(ids[:LISTED_CASES])}{more}.")
    return lines


def comparison_markdown(comparison: Comparison) -> str:
    lines = [comparison.reason, *comparison_lines(comparison)]
    return f"### evalclimb: {title(comparison.verdict)}\n\n" + "".join(f"- {x}\n" for x in lines)


def night_text(night: NightResult) -> str:
    lines = [f"{title(finding)}: {reason}" for finding, reason in night.findings.items()]
    if night.attempted:
        lines.append(
            f"{night.run} scored {percent(night.score)} on {night.scored:,} of "
            f"{counted(night.attempted, 'trial')}{', a rerun included' if night.reran else ''}. "
            f"Cost: {dollars(night.cost_usd)}."
        )
    lines += night.notes
    if night.pinned:
        lines.append("It is now the pinned baseline.")
    for name, found in (("baseline", night.baseline), ("last good night", night.last_good)):
        if found:
            lines += ["", f"Against the {name}:", *(f"  {x}" for x in difference_lines(found))]
    if night.report:
        lines += ["", f"Report: {night.report}"]
    return "\n".join(lines)
