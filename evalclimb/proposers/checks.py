"""What a patch must pass before any app call is spent on it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from evalclimb.proposers.brief import RefusalError
from evalclimb.proposers.copying import Sources
from evalclimb.proposers.edits import patched
from evalclimb.variant import Patch, Variant

_PLACEHOLDER = re.compile(
    r"""
      \{\{[#/]?\s*[A-Za-z_][^{}\n]*\}\}    # Jinja, Handlebars
    | \{%[^{}\n]+%\}
    | \$?\{(?:[A-Za-z_][\w.\[\]]*|\d)(?:![rsa])?(?::[^{}\s"]*)?\}    # str.format, the shell
    | \$[A-Za-z_]\w+    # string.Template
    | %\(\w+\)[sdfr]
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Checks:
    parent: Variant
    sources: Sources
    max_growth: int
    rejected: Collection[str] = ()
    """Ids of variants that have lost."""
    reverted: Sequence[Patch] = ()
    """The patches that made them."""

    def admit(self, patch: Patch) -> Variant:
        """Gives the patched variant, or raises `RefusalError`."""
        try:
            variant = patched(self.parent, patch)
        except RefusalError:
            # A refused patch is stored, unless it holds a case's text.
            self.sources.check(_text(self.parent), "\n".join(edit.new for edit in patch.edits))
            raise
        self.sources.check(_text(self.parent), _text(variant))
        if _text(variant).rstrip() == _text(self.parent).rstrip():
            raise RefusalError("The patch changes nothing.")
        for name, text in variant.files.items():
            _check_placeholders(name, self.parent.files[name], text)
        if (growth := len(_text(variant)) - len(_text(self.parent))) > self.max_growth:
            raise RefusalError(
                f"The patch adds {growth:,} characters, and max_growth is {self.max_growth:,}."
            )
        if variant.id in self.rejected or _gist(patch) in map(_gist, self.reverted):
            raise RefusalError("The patch repeats one that was already tried.")
        return variant


def _text(variant: Variant) -> str:
    return "\n".join(variant.files.values())


def _check_placeholders(name: str, before: str, after: str) -> None:
    had, has = ({m.replace(" ", "") for m in _PLACEHOLDER.findall(t)} for t in (before, after))
    if lost := sorted(had - has):
        raise RefusalError(f"The patch drops the placeholder {lost[0]} from {name}. Keep it.")
    if invented := sorted(has - had):
        raise RefusalError(
            f"The patch adds the placeholder {invented[0]} to {name}, and nothing would fill it."
        )


def _gist(patch: Patch) -> list[list[str]]:
    """The edits, whatever their order, case and spacing."""
    return sorted(
        [edit.file, *("".join(text.casefold().split()) for text in (edit.old, edit.new))]
        for edit in patch.edits
    )
