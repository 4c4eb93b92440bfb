"""The charts. Shape and dash tell everything apart; colour only helps."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from evalclimb.engine.trials.score_table import Measure, PassRate
from evalclimb.ground.base.figures import points_range
from evalclimb.presentation.report.rounds import Course, Point
from evalclimb.presentation.verdicts import Tone

# Matplotlib writes only plain colours, so each CSS variable is drawn as a stand-in.
_VARIABLES = ("ink", "quiet", "line", "card", "tint", "accent", "good", "caution", "bad")
COLOUR = {name: f"#0000{place:02x}" for place, name in enumerate(_VARIABLES, 1)}

_POINTS_PER_INCH = 72
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "evalclimb",
    "font.size": 12,
    "text.parse_math": False,
    "text.color": COLOUR["quiet"],
    "axes.labelcolor": COLOUR["quiet"],
    "axes.edgecolor": COLOUR["line"],
    "axes.axisbelow": True,
    "grid.color": COLOUR["line"],
    **{f"axes.spines.{edge}": False for edge in ("top", "right", "left")},
    **{f"{axis}tick.color": COLOUR["quiet"] for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 7 for axis in "xy"},
}


@contextmanager
def canvas(height: float = 270, left: float = 46, bottom: float = 46) -> Iterator[Axes]:
    """In points. It is about as wide as a phone, and a desktop shows two side by side."""
    width, edge = 420, 12
    with style.context(["default", _STYLE]):  # whatever a notebook has set
        figure = Figure(figsize=(width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
        box = (left, bottom, width - left - edge, height - bottom - edge)
        yield figure.add_axes((box[0] / width, box[1] / height, box[2] / width, box[3] / height))


def inline(axes: Axes, name: str, description: str) -> Markup:
    """Call it within `canvas`. No user's text may be drawn: the result is trusted as markup."""
    figure, written = axes.get_figure(root=True), io.StringIO()
    assert figure
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(written, format="svg", transparent=True, metadata=no_metadata)
    found = re.search(r'<svg[^>]*viewBox="([^"]+)"[^>]*>(.*)</svg>', written.getvalue(), re.DOTALL)
    assert found
    view, body = found.groups()
    body = re.sub(r'<style.*?</style>|font(-[a-z]+)?: [^;"]+;? ?|(?<=<g) id="\w+_\d+"', "", body)
    for variable, colour in COLOUR.items():
        body = body.replace(colour, f"var(--{variable})")
    # Ids must be unique on the page.
    body = re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", " ".join(body.split()))
    opening = Markup('<svg id="{}" class="chart" viewBox="{}" role="img" aria-label="{}">')
    return opening.format(name, view, description) + Markup(f"{body}</svg>")


_MARKERS: dict[str, dict[str, Any]] = {
    "start": {"marker": "s", "markersize": 6},
    "kept": {"marker": "o", "markersize": 7},
    "reverted": {"marker": "x", "markersize": 6.5},
    "overfit": {"marker": "^", "markersize": 8, "markerfacecolor": COLOUR["card"]},
}
_TONES: dict[Tone, dict[str, Any]] = {
    "good": {"marker": "o", "markersize": 5, "color": COLOUR["accent"]},
    "bad": {"marker": "v", "markersize": 9, "color": COLOUR["bad"]},
    "caution": {**_MARKERS["overfit"], "marker": "D", "markersize": 6, "color": COLOUR["caution"]},
}
_ROUND_STEPS = [1, 2, 5, 10]
_LEAST_SPAN = 0.1  # so that an axis never blows noise up into a slope
_ROOMY_NIGHTS = 30
_LABEL_ROOM = 14  # points


class NightPoint(NamedTuple):
    started_at: datetime
    tone: Tone
    value: float | None
    interval: tuple[float, float] | None = None


def interval_chart(change: float, interval: tuple[float, float], margin: float = 0) -> Markup:
    """A change against the bar that it has to clear: zero, or the margin."""
    with canvas(height=74, left=12, bottom=22) as axes:
        low, high = min(interval[0], -margin), max(interval[1], 0)
        room = max(high - low, _LEAST_SPAN) * 0.14
        axes.set(xlim=(low - room, high + room), ylim=(-1, 2), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=_ROUND_STEPS))
        axes.xaxis.set_major_formatter(FuncFormatter(_in_points))
        axes.plot([-margin] * 2, [-1, 1], color=COLOUR["ink"], linewidth=1, dashes=(3, 2))
        axes.text(
            -margin, 1.3, f"margin, {-margin * 100:g}" if margin else "no change", ha="center"
        )
        _whiskers(axes, change, interval, 0)
        return inline(axes, "interval", f"The interval: {points_range(interval)} points")


def split_chart(rates: Mapping[str, PassRate]) -> Markup:
    with canvas(height=36 + 26 * len(rates), left=66, bottom=24) as axes:
        for place, rate in enumerate(rates.values()):
            if rate.score is not None and rate.interval:
                _whiskers(axes, rate.score, rate.interval, place)
        axes.set_yticks(range(len(rates)), list(rates))
        axes.set(xlim=(0, 1), ylim=(len(rates) - 0.4, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x", linewidth=0.6)
        return inline(axes, "by-split", "The score on each split, with its 95% interval")


def round_chart(train: Course, heldout: Course, floor: float) -> Markup:
    with canvas() as axes:
        if heldout.incumbent:
            start = heldout.incumbent[0]
            band = max(start - floor, 0), min(start + floor, 1)
            axes.axhspan(*band, color=COLOUR["tint"], linewidth=0, zorder=0, gid="floor")
        for name, course, colour, dash in (
            ("train", train, COLOUR["quiet"], (0, (3, 2))),
            ("heldout", heldout, COLOUR["accent"], "solid"),
        ):
            axes.plot(course.incumbent, color=colour, linestyle=dash, linewidth=1.8, gid=name)
            for point in course.tried:
                if point.mark in ("reverted", "overfit") and course.incumbent:
                    ends = [course.incumbent[point.round - 1], point.score]
                    axes.plot([point.round - 1, point.round], ends, color=colour, lw=0.8, alpha=0.4)
                _mark(axes, point.round, point, colour, f"{name}-{point.mark}-{point.round}")
        axes.set(xlim=(-0.3, max(len(train.incumbent) - 1, 1) + 0.3), xlabel="Round")
        axes.xaxis.set_major_locator(MaxNLocator(14, integer=True, steps=_ROUND_STEPS))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.0f}" if x else "start"))
        _score_axis(axes)
        return inline(axes, "by-round", "Train and held-out scores by round")


def outlay_chart(train: Course, measure: Measure) -> Markup:
    placed = [(point.outlay, point) for point in train.tried if point.outlay is not None]
    kept = [(outlay, point) for outlay, point in placed if point.mark in ("start", "kept")]
    with canvas() as axes:
        path = [outlay for outlay, _ in kept], [point.score for _, point in kept]
        axes.plot(*path, color=COLOUR["quiet"], linewidth=1.2, dashes=(3, 2))
        for outlay, point in placed:
            colour = COLOUR["ink" if (outlay, point) in kept else "quiet"]
            _mark(axes, outlay, point, colour, f"{point.mark}-{point.round}")
        outlays = [outlay for outlay, _ in placed] or [0]
        room = 0.15 * (max(max(outlays) - min(outlays), 0.3 * max(outlays)) or 1)
        axes.set_xlim(max(min(outlays) - room, 0), max(outlays) + room)
        axes.set_xlabel(
            f"{measure} per {'1,000 cases' if measure == 'cost' else 'case'}".capitalize()
        )
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=_ROUND_STEPS, min_n_ticks=3))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: _tick(x, measure)))
        _score_axis(axes)
        _number(axes, [*kept, *(pair for pair in placed if pair not in kept)])
        return inline(axes, "by-outlay", f"Train score against {measure} per case")


def night_chart(nights: Sequence[NightPoint], as_change: bool) -> Markup:
    """Nights are evenly spaced. One without a value breaks the line."""
    with canvas(bottom=26) as axes:
        values = [float("nan") if night.value is None else night.value for night in nights]
        weight = 1 if len(nights) <= _ROOMY_NIGHTS else 0.55
        if as_change:
            axes.axhline(0, color=COLOUR["ink"], linewidth=1, dashes=(3, 2))
        else:
            axes.plot(values, color=COLOUR["accent"], linewidth=1.8 * weight)
        for place, night in enumerate(nights):
            look = dict(_TONES[night.tone])
            if night.tone == "good":
                look["markersize"] *= weight
            else:
                look["zorder"] = 3
            if night.interval:
                axes.plot([place] * 2, night.interval, color=look["color"], lw=1.2 * weight)
            axes.plot(place, values[place], markeredgewidth=1.4 * weight, clip_on=False, **look)
        places = range(len(nights) - 1, -1, -(len(nights) // 5 + 1))
        days = [f"{nights[place].started_at:%d %b}".lstrip("0") for place in places]
        axes.set_xticks(places, days)
        axes.set_xlim(-0.5 - len(nights) / 25, len(nights) * 1.04 - 0.5)
        if as_change:
            _value_axis(axes, -1, FuncFormatter(_in_points))
            return inline(axes, "night-changes", "Each night's change from the baseline")
        _score_axis(axes)
        return inline(axes, "night-scores", "Score by night")


def _whiskers(axes: Axes, mean: float, interval: tuple[float, float], y: float) -> None:
    look: dict[str, Any] = {"color": COLOUR["accent"], "markeredgewidth": 2, "clip_on": False}
    axes.plot(interval, [y, y], linewidth=3, marker="|", markersize=11, **look)
    axes.plot(mean, y, "o", markersize=12, markeredgecolor=COLOUR["card"], **look)


def _mark(axes: Axes, x: float, point: Point, colour: str, name: str) -> None:
    look = _MARKERS[point.mark]
    axes.plot(x, point.score, color=colour, markeredgewidth=1.5, clip_on=False, gid=name, **look)


def _number(axes: Axes, placed: Sequence[tuple[float, Point]]) -> None:
    """Puts each round's number on a free side of its point; in a crowd, the earlier ones win."""
    scale = 72 / axes.figure.dpi
    taken = [axes.transData.transform((x, point.score)) * scale for x, point in placed]
    for (x, point), centre in zip(placed, list(taken), strict=True):
        for offset in ((0, _LABEL_ROOM), (0, -_LABEL_ROOM), (_LABEL_ROOM, 0), (-_LABEL_ROOM, 0)):
            if all(abs(centre + offset - other).max() > 0.85 * _LABEL_ROOM for other in taken):
                taken.append(centre + offset)
                label, where = str(point.round or "start"), (x, point.score)
                axes.annotate(
                    label, where, offset, textcoords="offset points", ha="center", va="center"
                )
                break


def _score_axis(axes: Axes) -> None:
    _value_axis(axes, 0, PercentFormatter(1, decimals=0))


def _value_axis(axes: Axes, least: float, formatter: Any) -> None:
    low, high = axes.get_ylim()
    room = max(_LEAST_SPAN - (high - low), 0) / 2 + 0.06 * (high - low)
    axes.set_ylim(max(low - room, least), min(high + room, 1))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=_ROUND_STEPS))
    axes.yaxis.set_major_formatter(formatter)
    axes.grid(axis="y", linewidth=0.6)
    axes.spines["bottom"].set_visible(False)


def _in_points(change: float, _: int | None) -> str:
    return f"{round(change * 100, 1):+g}" if round(change, 4) else "0"


def _tick(value: float, measure: Measure) -> str:
    value *= 1000 if measure == "cost" else 1  # or the labels' zeros would run into each other
    number = f"{value:,.8f}".rstrip("0").rstrip(".")
    return {"cost": f"${number}", "latency": f"{number} s"}.get(str(measure), number)
