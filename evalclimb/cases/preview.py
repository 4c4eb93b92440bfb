"""What sources would give, with nothing stored and no server started."""

from collections import Counter
from collections.abc import Iterable, Sequence

from evalclimb.cases.case import Case, Split
from evalclimb.cases.gather import Gatherer
from evalclimb.formats.files import File
from evalclimb.formats.record import Skipped
from evalclimb.frozen import Result
from evalclimb.spec.cases import SourceSpec


class PreviewedCase(Case):
    split: Split | None = None  # type: ignore[assignment]
    """Only if its source sets one: a build decides the rest."""


class Preview(Result):
    format: str
    """Several are joined by commas."""
    conversations: int
    cases: list[PreviewedCase]
    """Redacted, and with duplicates still apart."""
    repeated: int
    """Cases whose input an earlier one has too."""
    skipped: list[Skipped]
    redacted: dict[str, int]
    notes: list[str]


def preview_sources(
    name: str, gatherer: Gatherer, sources: Iterable[tuple[SourceSpec, Sequence[File]]]
) -> Preview:
    cases = [
        found.unpacked(PreviewedCase, split=found.pinned, group=found.family)
        for source, files in sources
        for found in gatherer.read(source, files)
    ]
    if not cases:
        raise gatherer.nothing_found(name)
    return Preview(
        format=", ".join(gatherer.formats),
        conversations=gatherer.formats.total(),
        cases=cases,
        repeated=len(cases) - len(Counter(case.id for case in cases)),
        skipped=gatherer.skipped,
        redacted=gatherer.redacted,
        notes=list(gatherer.notes),
    )
