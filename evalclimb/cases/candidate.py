"""The little of a case that choosing and splitting need."""

import hashlib
import re
from typing import NamedTuple, TypeVar

from evalclimb.cases.case import KINDS, Case, Split
from evalclimb.cases.packed import as_json, compress, unpack
from evalclimb.cases.similar import wording

AnyCase = TypeVar("AnyCase", bound=Case)


class Candidate(NamedTuple):
    id: str
    priority: int
    """Lower wins."""
    answer: str | None
    """The expected answer, without case or spacing."""
    answer_in_input: bool
    tags: tuple[str, ...]
    must_pass: bool
    family: str
    """Names the conversation, the author's group or the synthetic family, if there is one."""
    pinned: Split | None
    """The split that its source asks for."""
    wording: str
    digest: str
    """Of the whole case but its place in a file, so that row order decides nothing."""
    source: str
    packed: bytes

    @classmethod
    def of(cls, case: Case, family: str = "", pinned: Split | None = None) -> "Candidate":
        content = as_json(case, exclude={"source"})
        return cls(
            id=case.id,
            priority=KINDS.index(case.kind),
            answer=None if case.expected is None else " ".join(case.expected.casefold().split()),
            answer_in_input=case.expected is not None and _holds(case.input, case.expected),
            tags=case.tags,
            must_pass=case.must_pass,
            family=family,
            pinned=pinned,
            wording=wording(case),
            digest=hashlib.sha256(content).hexdigest()[:16],
            source=case.source,
            packed=compress(content),
        )

    @property
    def case(self) -> Case:
        return self.unpacked(Case)

    def unpacked(self, model: type[AnyCase], **more: str | None) -> AnyCase:
        return model(**vars(unpack(self.packed, Case)) | {"source": self.source, **more})


def _holds(text: str, answer: str) -> bool:
    text, answer = text.casefold(), answer.strip().casefold()
    return answer in text and bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text))
