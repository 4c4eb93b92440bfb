"""Turns a source's files into redacted cases, keeping account of all that is left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalclimb.cases.case import Case, Kind, Split
from evalclimb.cases.redact import Redactor
from evalclimb.cases.turns import check_input, to_cases
from evalclimb.errors import InputError
from evalclimb.formats.conversation import Conversation
from evalclimb.formats.files import File
from evalclimb.formats.record import MISSHAPEN, Note, Skipped, skip
from evalclimb.formats.source import read_conversations, sort_by_format
from evalclimb.formats.table import TABLE
from evalclimb.formats.threads import join_threads
from evalclimb.frozen import fingerprint
from evalclimb.spec.cases import BuildSpec, SourceSpec


class Gathered(NamedTuple):
    case: Case
    family: str = ""
    """Names the conversation, the author's group or the synthetic family, if there is one."""
    pinned: Split | None = None
    """The split that its source asks for."""


class Gatherer:
    def __init__(self, build: BuildSpec) -> None:
        self.redactor = Redactor(build.redact_patterns)
        self.formats: Counter[str] = Counter()
        """Conversations by format."""
        self.skipped: list[Skipped] = []
        self.notes: dict[str, None] = {}
        self.referred: set[str] = set()

    def read(self, source: SourceSpec, files: Sequence[File]) -> Iterator[Gathered]:
        by_format, passed_over = sort_by_format(files, source)
        self.skipped += passed_over
        for form, members in by_format.items():
            self.formats[form.name] += 0
            read = read_conversations(form, members, source)
            for found in read if form.kind == "ticket" else join_threads(read):
                if isinstance(found, Skipped):
                    self.skipped.append(found)
                elif isinstance(found, Note):
                    self.note(found.text)
                elif cases := self._cases(found, source, source.kind or found.kind or form.kind):
                    self.formats[form.name] += 1
                    self.referred.update(found.referred)
                    if form.name == TABLE.name:
                        self._warn_if_personal(source, cases[0].case)
                    yield from cases

    def note(self, text: str) -> None:
        self.notes[text] = None

    def nothing_found(self, where: str) -> InputError:
        reasons = "".join(f"\n{item.place}: {item.reason}." for item in self.skipped[:5])
        details = {
            "format": ", ".join(self.formats) or None,
            "cases": [],
            "skipped": [item.model_dump() for item in self.skipped],
        }
        return InputError(f"{where} gives no cases.{reasons}", details)

    def _warn_if_personal(self, source: SourceSpec, case: Case) -> None:
        """A table may well be an export, and only its owner knows."""
        undecided = source.kind is None and source.redact is None and case.kind == "handwritten"
        if undecided and Redactor().text(case.input) != case.input:
            self.note(
                f"{source.path or source.block} seems to hold personal data or secrets, and is not "
                "redacted. Set `kind: ticket` or `redact` on it."
            )

    def _cases(self, conversation: Conversation, source: SourceSpec, kind: Kind) -> list[Gathered]:
        try:
            check_input(conversation)
            if kind in ("transcript", "ticket") if source.redact is None else source.redact:
                conversation = self.redactor.conversation(conversation)
            cases = to_cases(conversation, source.turn, kind)
        except MISSHAPEN as error:
            self.skipped.append(skip(conversation.place, error))
            return []
        name = conversation.group or conversation.thread or (cases[-1].id if cases[1:] else "")
        family = fingerprint(name) if name else ""
        return [Gathered(case, family, conversation.split) for case in cases]
