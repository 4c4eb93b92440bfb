"""What a climb may edit, and one change to it."""

from typing import Literal

from evalclimb.ground.base.frozen import Frozen, fingerprint

Effort = Literal["low", "medium", "high", "xhigh", "max"]


class Variant(Frozen):
    files: dict[str, str] = {}
    """Text by file name, as the eval file names it. Line ends are always LF."""
    model: str | None = None
    effort: Effort | None = None

    @property
    def id(self) -> str:
        return fingerprint(self)


class Edit(Frozen):
    """Replaces the one occurrence of `old` in `file`. An empty `old` appends a line."""

    file: str
    old: str
    new: str


class Patch(Frozen):
    """One targeted change to a variant, with its reason."""

    why: str
    edits: list[Edit] = []
    fixes: list[str] = []
    """Ids of the train cases that it should fix."""
