"""The top of a page that compares two versions: the figure that decided, and then the score."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from evalclimb.engine.verdicts.comparison import RESOURCES
from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.base.figures import points, points_range
from evalclimb.presentation.report.charts import interval_chart
from evalclimb.presentation.report.records import Side
from evalclimb.presentation.report.turned import Turns, turns
from evalclimb.presentation.verdicts import Figure, confidence, deciding_figure


class Lead(NamedTuple):
    basis: str
    """The cases that the figures are of."""
    score: Figure
    score_chart: Markup | None
    deciding: Figure | None
    """Null if the score decided, or no figure did."""
    chart: Markup | None
    cases: Turns | None
    """Those behind `deciding`."""
    score_decided: bool


def lead(
    verdict: Verdict,
    sides: Sequence[Side],
    basis: str,
    change: float | None,
    interval: tuple[float, float] | None,
    level: float = 0.95,
    margin: float = 0,
) -> Lead:
    """`change` and `interval` are the score's."""
    score, score_chart = Figure("Change in the score", "Not measured"), None
    deciding, chart, cases = deciding_figure(verdict, level), None, None
    if change is not None and interval:
        note = f"{confidence(level)} interval {points_range(interval)}"
        score = Figure(score.title, points(change), "points", note)
        score_chart = interval_chart(change, interval, margin) if margin or not deciding else None
    if deciding and verdict.cases:
        cases = turns(sides[0], sides[-1], verdict.cases, grader=verdict.metric)
    if verdict.is_guardrail and verdict.change and verdict.metric not in RESOURCES:
        chart = interval_chart(verdict.change.mean, verdict.change.interval, verdict.limit or 0)
        score_chart = None
    score_decided = not deciding and (verdict.passed or verdict.change is not None)
    return Lead(basis, score, score_chart, deciding, chart, cases, score_decided)
