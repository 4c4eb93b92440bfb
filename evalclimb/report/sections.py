"""What every page holds. The templates in `page/` only lay it out."""

from collections.abc import Sequence
from typing import Any

from evalclimb.climb.result import ClimbResult
from evalclimb.models.spend import spent
from evalclimb.proposers import stall
from evalclimb.proposers.evidence import train_evidence
from evalclimb.report import trust
from evalclimb.report.breakdown import Breakdown, breakdown
from evalclimb.report.records import SPLIT_NAMES, Records, Side
from evalclimb.report.transcripts import transcripts

Page = dict[str, Any]


def common_sections(sides: Sequence[Side], variant: str, climb: ClimbResult | None = None) -> Page:
    """`variant` is that of the last side, which the page is about."""
    records, stalled = sides[-1].records, climb.stall if climb else None
    return {
        "run": records.run,
        "start_model": records.variants[records.run.baseline].model,
        "spend": spent(records.store, records.run.id),
        "sides": [side.name for side in sides],
        "checks": [
            trust.graders(records),
            trust.reviews(records),
            trust.unscored(records),
            trust.sealed_set(records, climb.sealed if climb else None),
        ],
        "causes": stalled or _causes_by_code(records, variant),
        "stalled": stalled is not None,
        "transcripts": transcripts(sides),
        "hidden": len(sides[-1].by_case.keys() - records.readable.keys()),
        "shows_sealed": records.show_sealed,
    }


def by_split(sides: Sequence[Side]) -> list[Breakdown]:
    records = sides[-1].records
    return [
        breakdown(name, sides, ids)
        for split, name in SPLIT_NAMES.items()
        if (ids := records.ids(split) & sides[-1].by_case.keys())
    ]


def _causes_by_code(records: Records, variant: str) -> stall.StallAnalysis | None:
    """What can be told without calling a model."""
    evidence = train_evidence(records.ref, records.cases.values(), variant)
    labels = records.ref.project.spec.app.labels
    return stall.summarise(stall.sort_by_code(evidence, labels), None) if evidence else None
