"""Shows whether the judge has moved since it was validated."""

from evalclimb.graders.drift import Drift, kept_set
from evalclimb.graders.probing import grade_probes
from evalclimb.project import RunRef
from evalclimb.tasks.step import step


@step
async def check_drift(ref: RunRef) -> Drift | None:
    """None if today's graders have no kept set: they are programmatic, or not validated yet."""
    kept = kept_set(ref.project)
    return kept.drift(await grade_probes(ref, kept.probes)) if kept else None
