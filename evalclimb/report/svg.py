"""Matplotlib figures as inline SVG that takes its font and colours from the page."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
