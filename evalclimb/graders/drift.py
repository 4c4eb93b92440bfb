"""Whether graders still say what they said of a fixed set of outputs."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from evalclimb.frozen import Frozen, now
from evalclimb.graders.probes import PROBES, GradedProbe, Probe
from evalclimb.graders.roster import panel_fingerprint
from evalclimb.project import Project, RunRef
from evalclimb.store.table import Table
from evalclimb.trials.trial import Verdict

MOST_KEPT = 60
# One firm verdict in a set can turn by chance.
LEAST_MOVED = 2
LEAST_SHARE = 0.05


class Anchor(Frozen):
    """Names the fixed set: probes that a trusted validation graded."""

    panel: str
    run: str
    at: datetime
    probes: list[str]


ANCHORS = Table("anchors", Anchor)


class Drift(Frozen):
    drifted: bool
    since: datetime
    compared: int
    moved: int
    """Outputs on which a firm verdict, one with no flip, is now firmly the opposite."""
    cases: list[str]

    def __str__(self) -> str:
        return (
            f"{self.moved} of {self.compared} kept outputs are graded differently "
            f"than on {self.since:%Y-%m-%d}"
        )


def keep_set(ref: RunRef, probe_ids: Sequence[str]) -> None:
    panel, kept = panel_fingerprint(ref.project), list(probe_ids[:MOST_KEPT])
    ref.store.append(ANCHORS, [Anchor(panel=panel, run=ref.run, at=now(), probes=kept)])


class KeptSet(Frozen):
    since: datetime
    graded: list[GradedProbe]

    @property
    def probes(self) -> list[Probe]:
        return [row.probe for row in self.graded]

    def drift(self, regraded: Mapping[str, GradedProbe]) -> Drift:
        moved, compared = [], 0
        for old in self.graded:
            before, after = _firm(old.verdicts), _firm(regraded[old.probe.id].verdicts)
            shared = before.keys() & after.keys()
            compared += bool(shared)
            if any(before[key] != after[key] for key in shared):
                moved.append(old.case_id)
        return Drift(
            drifted=len(moved) >= max(LEAST_MOVED, LEAST_SHARE * compared),
            since=self.since,
            compared=compared,
            moved=len(moved),
            cases=sorted(set(moved)),
        )


def kept_set(project: Project) -> KeptSet | None:
    """The set kept for today's graders, if they have been validated."""
    panel = panel_fingerprint(project)
    anchors = [anchor for anchor in project.store.read(ANCHORS) if anchor.panel == panel]
    if not anchors:
        return None
    stored = project.store.read(PROBES, anchors[-1].run)
    graded = [row for row in stored if row.probe.id in anchors[-1].probes]
    return KeptSet(since=anchors[-1].at, graded=graded) if graded else None


def _firm(verdicts: list[Verdict]) -> dict[tuple[str, str], bool]:
    return {
        (verdict.grader, criterion): met
        for verdict in verdicts
        if verdict.passed is not None
        for criterion, met in (verdict.criteria or {"": verdict.passed}).items()
        if criterion not in verdict.flipped
    }
