"""Renders a run's page as one self-contained file."""

import hashlib
import re
import shlex
from base64 import b64encode
from functools import partial
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base import figures
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import now
from evalclimb.ground.store.exports import note_exports
from evalclimb.ground.store.runs import CLIMBS, NIGHTLY
from evalclimb.presentation import climb as wording
from evalclimb.presentation.report.breakdown import MOST_LABELS
from evalclimb.presentation.report.outlays import amount
from evalclimb.presentation.report.pages import climb_page, night_page, run_page, side_by_side_page
from evalclimb.presentation.report.records import SPLIT_NAMES, Records
from evalclimb.presentation.report.rounds import mark
from evalclimb.presentation.report.terms import Glossary
from evalclimb.presentation.report.transcripts import TAG_CHARS, clip
from evalclimb.presentation.runs import changed_line, corrected, evidence
from evalclimb.stages.climb.confirm.confirmation import CONFIRM
from evalclimb.stages.monitor.night import REFERENCES
from evalclimb.stages.monitor.pins import named_run
from evalclimb.stages.monitor.side_by_side import SIDE_BY_SIDE

PAGES = {
    "run": run_page,
    **dict.fromkeys(CLIMBS, climb_page),
    NIGHTLY: night_page,
    SIDE_BY_SIDE: side_by_side_page,
}


def reported_run(context: RunContext, name: str | None) -> LoadedRun:
    """Returns the run of that name, or else the latest of that kind, or of any kind with a page."""
    if name is None or name in PAGES:
        return LoadedRun(context, context.history.find_run(None, *([name] if name else PAGES)).id)
    found = named_run(context, name)
    if found.record.command == CONFIRM:  # its verdict leads the report of its climb
        return LoadedRun(context, str(found.record.options["climb"]))
    return found


def render(run: LoadedRun, show_sealed: bool = False) -> str:
    records = Records(run, show_sealed)
    command = run.record.command
    if command not in PAGES:
        raise InputError(f"{run.id} has no report. Name a run, a climb or a night.")
    page = PAGES[command](records)
    folder = files("evalclimb.presentation.report") / "page"
    style, script = ((folder / name).read_text("utf-8") for name in ("report.css", "report.js"))
    template = "climb" if command in CLIMBS else command
    return _TEMPLATES.get_template(f"{template}.html").render(
        page,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        eval_file=shlex.quote(run.eval_file.path.name),
        written_at=now(),
        glossary=Glossary(),
    )


def store_report(run: LoadedRun, show_sealed: bool = False) -> str:
    """Gives its address. A page with sealed transcripts never replaces the one that is linked."""
    name = f"reports/{run.id}{'-sealed' if show_sealed else ''}.html"
    run = run.after_purges()
    address = run.store.put(name, render(run, show_sealed).encode())
    return address if run.after_purges() is run else store_report(run, show_sealed)


def export_report(run: LoadedRun, output: str | Path, show_sealed: bool) -> str:
    """Writes the page to a file outside the store, and returns its path."""
    path = Path(output).expanduser().resolve()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"output: {str(output)!r} must end in .html, as in report.html.")
    page = render(run, show_sealed)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page.encode())
    except OSError as error:
        raise InputError(f"output: cannot write {path}: {error.strerror}.") from None
    note_exports(run.store, [path], run.id)
    return str(path)


def _prose(message: str) -> Markup:
    """Messages quote commands in backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


_TEMPLATES = Environment(
    loader=PackageLoader("evalclimb.presentation.report", "page"),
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
    "corrected": corrected,
    "changed_line": changed_line,
    "evidence": evidence,
    "tag": partial(clip, limit=TAG_CHARS),
}
_TEMPLATES.globals |= {
    "REFERENCES": REFERENCES,
    "STOPS": wording.STOPS,
    "FLAGS": wording.FLAGS,
    "SPLIT_NAMES": SPLIT_NAMES,
    "MOST_LABELS": MOST_LABELS,
}
