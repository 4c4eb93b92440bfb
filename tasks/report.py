"""Writes the report that ends a climb or a night. Failing to do so changes no result."""

import logging
import shlex
from pathlib import Path

from evalclimb.project import RunRef
from evalclimb.tasks.artifacts import fenced, publish

log = logging.getLogger("evalclimb")


async def write_report(ref: RunRef) -> str | None:
    """Call it once the run is finished. Gives the file's address."""
    try:
        from evalclimb.report.write import store_report  # matplotlib is slow to import

        address = store_report(ref)
    except Exception as error:
        log.warning("Could not write the report (%r). `evalclimb report` tries again.", error)
        return None
    await publish(f"{ref.project.spec.name} report", _markdown(ref, address))
    return address


def _markdown(ref: RunRef, address: str) -> str:
    link = Path(address).resolve().as_uri() if ref.store.is_local else address
    command = ["evalclimb", "report", str(ref.project.path), ref.run, "--output", "report.html"]
    return (
        f"# [Report](<{link}>)\n\n"
        f"If your browser does not follow that link, open this file:\n\n{fenced(address)}\n\n"
        f"Or write a copy from any machine that reads the store:\n\n{fenced(shlex.join(command))}"
    )
