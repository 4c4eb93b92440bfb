"""Whether graders still say what they said of a fixed set of outputs."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.grader import GraderResult
from evalclimb.engine.graders.probes import PROBES, GradedProbe, Probe
from evalclimb.engine.graders.specs import panel_fingerprint
from evalclimb.ground.base.frozen import Frozen, now
from evalclimb.ground.store.table import Table

MOST_KEPT = 60
# One firm verdict in a set can turn by chance.
LEAST_MOVED = 2
LEAST_SHARE = 0.05
MOST_SCORE_SHIFT = 0.1
"""A numeric grader's score may move this far and still count as the same."""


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
    """Outputs on which a firm result, one with no flip, is reversed, or a score has moved."""
    cases: list[str]

    def __str__(self) -> str:
        return (
            f"{self.moved} of {self.compared} kept outputs are graded differently "
            f"than on {self.since:%Y-%m-%d}"
        )


def keep_set(context: RunContext, probe_ids: Sequence[str]) -> None:
    panel, kept = panel_fingerprint(context.eval_file, context.snapshot), probe_ids[:MOST_KEPT]
    context.store.append(ANCHORS, [Anchor(panel=panel, run=context.run, at=now(), probes=[*kept])])


class KeptSet(Frozen):
    since: datetime
    graded: list[GradedProbe]

    @property
    def probes(self) -> list[Probe]:
        return [row.probe for row in self.graded]

    def drift(self, regraded: Mapping[str, GradedProbe]) -> Drift:
        moved, compared = [], 0
        for old in self.graded:
            today = {result.grader: result for result in regraded[old.probe.id].verdicts}
            moves = [
                has_moved
                for before in old.verdicts
                if before.grader in today
                for has_moved in _moves(before, today[before.grader])
            ]
            compared += bool(moves)
            if any(moves):
                moved.append(old.case_id)
        return Drift(
            drifted=len(moved) >= max(LEAST_MOVED, LEAST_SHARE * compared),
            since=self.since,
            compared=compared,
            moved=len(moved),
            cases=sorted(set(moved)),
        )


def kept_set(context: RunContext) -> KeptSet | None:
    """Returns the set kept for today's graders, if they have been validated."""
    panel = panel_fingerprint(context.eval_file, context.snapshot)
    own = {run.id for run in context.history.runs()}
    anchors = [
        anchor
        for anchor in context.store.read(ANCHORS)
        if anchor.run in own and anchor.panel == panel
    ]
    if not anchors:
        return None
    stored = context.store.read(PROBES, anchors[-1].run)
    graded = [row for row in stored if row.probe.id in anchors[-1].probes]
    return KeptSet(since=anchors[-1].at, graded=graded) if graded else None


def _moves(before: GraderResult, after: GraderResult) -> list[bool]:
    """Returns, for each thing that both results state firmly, whether it has changed."""
    if before.passed is None or after.passed is None:
        return []
    if before.criteria:
        firm = (before.criteria.keys() & after.criteria.keys()) - {*before.flipped, *after.flipped}
        return [before.criteria[label] != after.criteria[label] for label in firm]
    if before.score is None or after.score is None:
        return [before.passed != after.passed]
    return [round(abs(before.score - after.score), 9) > MOST_SCORE_SHIFT]
