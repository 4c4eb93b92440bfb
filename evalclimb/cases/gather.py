"""Turns a source's files into candidates, keeping account of all that is left out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evalclimb.cases.candidate import Candidate
from evalclimb.cases.refine import Refined, Refinery
from evalclimb.cases.workers import Workers
from evalclimb.errors import InputError
from evalclimb.formats.files import File
from evalclimb.formats.record import Skipped
from evalclimb.formats.source import read_parts, sort_by_format
from evalclimb.formats.table import TABLE
from evalclimb.formats.threads import join_threads
from evalclimb.spec.cases import BuildSpec, SourceSpec


class Gatherer:
    def __init__(self, build: BuildSpec) -> None:
        self._build = build
        self.formats: Counter[str] = Counter()
        """Conversations by format."""
        self.redacted: Counter[str] = Counter()
        self.skipped: list[Skipped] = []
        self.notes: dict[str, None] = {}
        self.referred: set[str] = set()

    def read(self, source: SourceSpec, files: Sequence[File]) -> Iterator[Candidate]:
        by_format, passed_over = sort_by_format(files, source)
        self.skipped += passed_over
        with Workers() as workers:
            for form, members in by_format.items():
                self.formats[form.name] += 0
                whole = join_threads(read_parts(form, members, source, workers))
                refinery = Refinery(self._build, source, form.kind, form.name == TABLE.name)
                for refined in workers.in_batches(refinery.refine, whole):
                    self._account(form.name, refined)
                    yield from refined.candidates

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

    def _account(self, form: str, refined: Refined) -> None:
        self.formats[form] += refined.conversations
        self.redacted += refined.redacted
        self.referred |= refined.referred
        for remark in refined.remarks:
            if isinstance(remark, Skipped):
                self.skipped.append(remark)
            else:
                self.note(remark.text)
