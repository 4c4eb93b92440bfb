"""Notices when redaction takes away what a case's answer depends on."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.spec.cases import PRIVATE_KINDS
from evalclimb.stages.cases.redaction.redactor import PLACEHOLDER
from evalclimb.stages.cases.similarity import TEMPLATE_SIZE

MOST_LOST = 0.01
"""A build goes on if no larger share of its labelled records is lost."""


class Redacted(NamedTuple):
    """A labelled case that redaction changed. It is never stored."""

    case_id: str
    place: str
    question: str
    answer: str
    """Both are fingerprints of the unredacted text."""
    kinds: tuple[str, ...]
    is_answer_hidden: bool
    """Its answer is now a placeholder that the app is never shown."""


class Loss(NamedTuple):
    message: str
    stops_the_build: bool


def what_changed(case: Case, original: Conversation) -> Redacted | None:
    if not (case.expected or case.graders):
        return None
    history = (message.text for message in case.history)
    given = " ".join(
        [case.input, case.scenario, *case.follow_ups, *history, *case.fixtures.values()]
    )
    answer = case.expected or ""
    is_hidden = bool(PLACEHOLDER.fullmatch(answer)) and answer not in given
    if not (placeholders := [answer] if is_hidden else PLACEHOLDER.findall(given)):
        return None
    asked = [message.text for message in original.messages if message.role == "user"]
    return Redacted(
        case_id=case.id,
        place=case.source,
        question=fingerprint(asked, original.scenario, original.follow_ups, original.fixtures),
        answer=fingerprint([it.casefold().split() for it in original.answers], original.graders),
        kinds=tuple({it[1:].rpartition("_")[0].lower() for it in placeholders}),
        is_answer_hidden=is_hidden,
    )


def find_loss(changed: Iterable[Redacted], labelled: int) -> Loss | None:
    """Says which of the `labelled` records can no longer be answered, and how to keep them."""
    by_id = defaultdict(list)
    for case in changed:
        by_id[case.case_id].append(case)
    merged = [
        cases
        for cases in by_id.values()
        if len({it.question for it in cases}) > 1 and len({it.answer for it in cases}) > 1
    ]
    hidden = [case for cases in by_id.values() for case in cases if case.is_answer_hidden]
    if not (merged or hidden):
        return None
    lost = [case for cases in merged for case in cases]
    problems = []
    if merged:
        problems.append(
            f"Redaction makes {counted(len(merged), 'case')} of {len(lost):,} records that have "
            f"different answers, such as {lost[0].place} and {lost[1].place}."
        )
    if hidden:
        problems.append(
            f"Redaction replaces the whole expected answer of {counted(len(hidden), 'record')}, "
            f"such as {hidden[0].place}, so no app could give it."
        )
    most_answers = max((len({it.answer for it in cases}) for cases in merged), default=0)
    spoiled = {*lost, *hidden}
    return Loss(
        " ".join([*problems, _remedy(spoiled)]),
        stops_the_build=len(spoiled) > MOST_LOST * labelled or most_answers > TEMPLATE_SIZE,
    )


def _remedy(cases: Iterable[Redacted]) -> str:
    kinds = sorted({kind for case in cases for kind in case.kinds})
    ours = [kind for kind in kinds if kind in PRIVATE_KINDS]
    steps = [f"set `build: {{redact_except: [{', '.join(ours)}]}}`"] if ours else []
    steps += [f"remove {kind!r} from `build.redact_patterns`" for kind in kinds if kind not in ours]
    return (
        f"The values replaced are of the kind {' or '.join(kinds)}. To keep them, "
        f"{' and '.join(steps)}. If the source holds no real person's data, set `redact: false` "
        "on it."
    )
