"""The difference between two variants, as text."""

import difflib
import re

from evalclimb.variant import Variant


def diff(before: Variant, after: Variant) -> str:
    """A unified diff of the files, after a line for a changed model or effort."""
    settings = [
        f"{key}: {getattr(before, key) or 'default'} -> {getattr(after, key) or 'default'}\n"
        for key in ("model", "effort")
        if getattr(before, key) != getattr(after, key)
    ]
    files = [file_diff(name, before.files.get(name, ""), new) for name, new in after.files.items()]
    return "".join(settings + files)


def file_diff(name: str, before: str, after: str) -> str:
    """One file's change, in the form that `git apply` reads."""
    end = "\t" if " " in name else ""  # shows where a name with spaces ends
    lines = difflib.unified_diff(_lines(before), _lines(after), f"a/{name}{end}", f"b/{name}{end}")
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _lines(text: str) -> list[str]:
    # str.splitlines also splits at form feeds and the like, and git does not.
    return re.findall(r"[^\n]*\n|[^\n]+", text)
