"""The `cases` and `build` sections."""

from evalclimb.cases.case import Kind
from evalclimb.spec.section import Section


class SourceSpec(Section):
    path: str
    kind: Kind | None = None
    input: str | None = None
    expected: str | None = None
    split: str | None = None


class BuildSpec(Section):
    pass
