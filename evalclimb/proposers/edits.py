"""Applies a patch to a variant."""

from evalclimb.proposers.brief import RefusalError
from evalclimb.variant import Edit, Patch, Variant


def patched(variant: Variant, patch: Patch) -> Variant:
    """Applies the edits in order, each to the text that the one before it left."""
    files = dict(variant.files)
    for edit in patch.edits:
        if edit.file not in files:
            raise RefusalError(
                f"{edit.file!r:.80} is not a declared file. A patch may edit: {', '.join(files)}."
            )
        files[edit.file] = _edited(files[edit.file], edit)
    return variant.model_copy(update={"files": files})


def _edited(text: str, edit: Edit) -> str:
    old, new = (part.replace("\r\n", "\n").replace("\r", "\n") for part in (edit.old, edit.new))
    if not old:
        return _whole_lines(text) + _whole_lines(new)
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


def _whole_lines(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
