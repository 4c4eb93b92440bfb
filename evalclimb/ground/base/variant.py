"""What a climb may edit, and one change to it."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Literal

from evalclimb.ground.base.frozen import Frozen, fingerprint

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
SKILL_FILE = "SKILL.md"


class Variant(Frozen):
    files: dict[str, str] = {}
    """Text by name: a file or `file.py:CONSTANT` as the eval file names it, or a folder's file.

    A file's line ends are always LF. A file that an editable folder has and this lacks is deleted.
    """
    model: str | None = None
    effort: Effort | None = None

    @property
    def id(self) -> str:
        return fingerprint(self)

    @property
    def skills(self) -> dict[str, str]:
        """The folder of each Agent Skill among the files, by the name that an agent calls it."""
        skills = {}
        for file, text in self.files.items():
            if (path := PurePosixPath(file)).name == SKILL_FILE:
                # The folders `.` and `..` have no name, so the skill's own stands in.
                own = re.search(r"^name: *['\"]?([\w-]+)", text, re.MULTILINE)
                name = path.parent.name.strip(".") or (own[1] if own else "skill")
                skills[name] = str(path.parent)
        return skills

    def under(self, target: str) -> dict[str, str]:
        """Returns the text of a file or a constant, or those of a folder's files by name."""
        prefix = f"{target.rstrip('/')}/"
        names = (name for name in sorted(self.files) if name == target or name.startswith(prefix))
        return {name: self.files[name] for name in names}


def changed_files(
    before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, tuple[str | None, str | None]]:
    """Returns both texts of each file that differs. None stands for a file that is not there."""
    texts = {name: (before.get(name), after.get(name)) for name in {**before, **after}}
    return {name: (old, new) for name, (old, new) in texts.items() if old != new}


def split_constant(target: str) -> tuple[str, str | None]:
    """Returns the path of a target, and the constant's name if it is `file.py:CONSTANT`."""
    file, _, constant = target.rpartition(":")
    return (file, constant) if file.endswith(".py") else (target, None)


class Edit(Frozen):
    """Replaces the one occurrence of `old` in `file`. An empty `old` appends a line.

    In an editable folder, appending to a new name adds that file.
    """

    file: str
    old: str = ""
    new: str = ""
    delete: bool = False
    rename_to: str | None = None
    """These two are for the files of an editable folder, and take no `old` or `new`."""

    @property
    def label(self) -> str:
        if self.rename_to:
            return f"{self.file} (renamed to {self.rename_to})"
        return f"{self.file} (deleted)" if self.delete else self.file


class Patch(Frozen):
    """One targeted change to a variant, with its reason."""

    why: str
    edits: list[Edit] = []
    fixes: list[str] = []
    """Ids of the train cases that it should fix."""
    causes: list[str] = []
    """Short names of the causes of failure that it addresses. Later rounds are told of them."""
