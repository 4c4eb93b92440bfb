"""Renders a run's page as one self-contained file."""

import hashlib
import re
import shlex
from base64 import b64encode
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from evalclimb import figures
from evalclimb.climb import flags, wording
from evalclimb.errors import InputError
from evalclimb.frozen import now
from evalclimb.monitor.stored import NIGHTLY
from evalclimb.project import RunRef
from evalclimb.report.breakdown import MOST_LABELS
from evalclimb.report.climb_page import climb_page
from evalclimb.report.course import mark
from evalclimb.report.headline import amount
from evalclimb.report.night_page import night_page
from evalclimb.report.records import SPLIT_NAMES, Records
from evalclimb.report.run_page import run_page

PAGES = {"run": run_page, "climb": climb_page, NIGHTLY: night_page}


def render(ref: RunRef, show_sealed: bool = False) -> str:
    records = Records(ref, show_sealed)
    command = records.run.command
    if command not in PAGES:
        raise InputError(f"{ref.run} has no report. Name a run, a climb or a night.")
    page = PAGES[command](records)
    folder = files("evalclimb.report") / "page"
    style, script = ((folder / name).read_text("utf-8") for name in ("report.css", "report.js"))
    return _TEMPLATES.get_template(f"{command}.html").render(
        page,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        eval_file=shlex.quote(ref.project.path.name),
        written_at=now(),
    )


def store_report(ref: RunRef, show_sealed: bool = False) -> str:
    """Gives its address. A page with sealed transcripts never replaces the one that is linked."""
    name = f"reports/{ref.run}{'-sealed' if show_sealed else ''}.html"
    return ref.store.put(name, render(ref, show_sealed).encode())


def _prose(message: str) -> Markup:
    """Messages quote commands in backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


_TEMPLATES = Environment(
    loader=PackageLoader("evalclimb.report", "page"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "percent": figures.percent,
    "percent_range": figures.percent_range,
    "points": figures.points,
    "points_range": figures.points_range,
    "dollars": figures.dollars,
    "counted": figures.counted,
    "number": "{:,}".format,
    "amount": amount,
    "prose": _prose,
    "subject": wording.subject,
    "mark": mark,
}
_TEMPLATES.globals |= {
    "STOPS": wording.STOPS,
    "FLAGS": flags.WARNINGS,
    "SPLIT_NAMES": SPLIT_NAMES,
    "MOST_LABELS": MOST_LABELS,
}
