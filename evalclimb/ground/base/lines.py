"""A variant's text has LF line ends. A file on disk keeps its own, and its byte-order mark."""

import difflib
import re
from collections import Counter

BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LF_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def lf_lines(text: str) -> list[str]:
    """Splits as git does, and keeps the ends. `str.splitlines` also splits at a form feed."""
    return _LF_LINE.findall(text)


def unified_diff(name: str, before: str | None, after: str | None) -> str:
    """Returns one file's change, in the form that `git apply` reads."""
    end = "\t" if " " in name else ""  # shows where a name with spaces ends
    lines = difflib.unified_diff(
        lf_lines(before or ""),
        lf_lines(after or ""),
        "/dev/null" if before is None else f"a/{name}{end}",
        "/dev/null" if after is None else f"b/{name}{end}",
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def in_style_of(original: str, text: str) -> str:
    """An unchanged line keeps its own end, and a new one gets the original's usual end."""
    mark = BOM if original.startswith(BOM) else ""
    if "\r" not in original:
        return mark + text
    old, new = _LINE.findall(original.removeprefix(BOM)), _LINE.findall(text)
    usual = Counter(_LINE_END.findall(original)).most_common(1)[0][0]
    lines = [line.replace("\n", usual) for line in new]
    plain = list(map(with_lf, old))
    for at, to, size in difflib.SequenceMatcher(None, plain, new, False).get_matching_blocks():
        lines[to : to + size] = old[at : at + size]
    return mark + "".join(lines)
