"""Applies patches to variants, merges patches, and shows how two variants differ."""

import difflib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from evalclimb.ground.base.figures import listed
from evalclimb.ground.base.lines import lf_lines, unified_diff, with_lf
from evalclimb.ground.base.variant import Edit, Patch, Variant, changed_files, split_constant
from evalclimb.stages.climb.proposers.brief import RefusalError

_WORD = re.compile(r"\w+|\W")
_SHARED = 0.5
"""A text that keeps less of its parent than this is a rewrite, and cannot merge word by word."""


def patched(variant: Variant, patch: Patch) -> Variant:
    """Applies the edits in order, each to the text that the one before it left.

    It is for the patch checks to say where a file may be added or deleted.
    """
    files = dict(variant.files)
    for edit in patch.edits:
        if edit.file not in files and (edit.old or edit.delete or edit.rename_to):
            raise RefusalError(undeclared(edit.file, variant))
        if (edit.delete or edit.rename_to) and (edit.old or edit.new):
            raise RefusalError("An edit that deletes or renames a file takes no `old` or `new`.")
        if edit.rename_to in files:
            raise RefusalError(f"A file cannot be renamed to {edit.rename_to}, which exists.")
        if edit.delete:
            del files[edit.file]
        elif edit.rename_to:
            files[edit.rename_to] = files.pop(edit.file)
        else:
            files[edit.file] = _edited(files.get(edit.file, ""), edit)
    return variant.model_copy(update={"files": files})


def undeclared(name: str, variant: Variant) -> str:
    return f"{name!r:.80} is not a declared file. A patch may edit: {listed([*variant.files])}."


def _edited(text: str, edit: Edit) -> str:
    # Only a constant can hold a carriage return.
    old, new = (part if "\r" in text else with_lf(part) for part in (edit.old, edit.new))
    if not old:
        return whole_lines(text) + whole_lines(new)
    first = text.find(old)
    if first < 0:
        raise RefusalError(
            f"An edit's `old` text is not in {edit.file}. Copy it exactly, or leave it empty "
            "to append."
        )
    if first != text.rfind(old):
        raise RefusalError(
            f"An edit's `old` text is in {edit.file} more than once. Include more of its context."
        )
    return text.replace(old, new)


def whole_lines(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"


def whole_file_edits(before: Mapping[str, str], after: Mapping[str, str]) -> list[Edit]:
    """Returns an edit for each file that differs, which deletes it or replaces all of its text."""
    return [
        Edit(file=name, delete=True) if new is None else Edit(file=name, old=old or "", new=new)
        for name, (old, new) in changed_files(before, after).items()
    ]


def merge(parent: Variant, patches: Sequence[Patch]) -> Patch | None:
    """Returns one patch that makes the changes of several, or None if no two go together.

    Give the best patch first: one that clashes with those before it is left out.
    """
    files: dict[str, str] = parent.files
    taken: list[Patch] = []
    for patch in patches:
        theirs = patched(parent, patch).files
        with suppress(_ClashError):
            texts = {
                name: _merged_text(parent.files.get(name), files.get(name), theirs.get(name))
                for name in files | theirs
            }
            merged = {name: text for name, text in texts.items() if text is not None}
            if merged != files:
                files, taken = merged, [*taken, patch]
    if len(taken) < 2:
        return None
    return Patch(
        why=" ".join(dict.fromkeys(patch.why for patch in taken)),
        edits=whole_file_edits(parent.files, files),
        causes=list(dict.fromkeys(cause for patch in taken for cause in patch.causes)),
        fixes=list(dict.fromkeys(case for patch in taken for case in patch.fixes)),
    )


class _ClashError(Exception):
    """Two patches change the same text in different ways."""


class _Change(NamedTuple):
    start: int
    end: int
    new: str


def _merged_text(base: str | None, ours: str | None, theirs: str | None) -> str | None:
    """Merges by lines, or else by words, since two drafts often extend the same line."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    if base is None or ours is None or theirs is None:  # both add it, or one edits what is deleted
        raise _ClashError
    texts = [whole_lines(text) for text in (base, ours, theirs)]
    with suppress(_ClashError):
        return _merged_pieces(*map(lf_lines, texts))
    words, *sides = map(_WORD.findall, texts)
    if any(difflib.SequenceMatcher(None, words, side, False).ratio() < _SHARED for side in sides):
        raise _ClashError
    return _merged_pieces(words, *sides)


def _merged_pieces(base: list[str], ours: list[str], theirs: list[str]) -> str:
    found = dict.fromkeys([*_changes(base, ours), *_changes(base, theirs)])
    changes = sorted(found, key=lambda change: (change.start, change.end))
    if any(first.end > second.start for first, second in pairwise(changes)):
        raise _ClashError
    pieces = list(base)
    for start, end, new in reversed(changes):
        pieces[start:end] = [new]
    return "".join(pieces)


def _changes(base: list[str], changed: list[str]) -> list[_Change]:
    steps = difflib.SequenceMatcher(None, base, changed, autojunk=False).get_opcodes()
    return [
        _Change(start, end, "".join(changed[first:last]))
        for kind, start, end, first, last in steps
        if kind != "equal"
    ]


def diff(before: Variant, after: Variant) -> str:
    """Returns a unified diff of the files, after a line for a changed model or effort."""
    settings = [
        f"{key}: {getattr(before, key) or 'default'} -> {getattr(after, key) or 'default'}\n"
        for key in ("model", "effort")
        if getattr(before, key) != getattr(after, key)
    ]
    changed = changed_files(before.files, after.files)
    files = [file_diff(name, old, new) for name, (old, new) in changed.items()]
    return "".join(settings + files)


def file_diff(name: str, before: str | None, after: str | None) -> str:
    if split_constant(name)[1]:  # a constant seldom ends with a new line
        before, after = whole_lines(before or ""), whole_lines(after or "")
    return unified_diff(name, before, after)
