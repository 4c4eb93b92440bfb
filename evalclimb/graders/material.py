"""Lays out a case and an output for a model to read as data."""

import json
import re
from collections.abc import Iterable

from evalclimb.cases.case import Case
from evalclimb.conversation import Message, Output
from evalclimb.frozen import fingerprint
from evalclimb.graders.grader import UngradableError, accepted_answers
from evalclimb.spec.graders import Seen

Part = tuple[str, str]
"""A tag's name, and the text inside it."""

_OUR_TAGS = re.compile(
    r"<\s*/?\s*(?:earlier_turns|input|reference|context|transcript|answer|note|example)",
    re.IGNORECASE,
)


def tagged(parts: Iterable[Part]) -> str:
    """The text stays as it is. If it imitates a tag, the real tags get a suffix that it lacks."""
    parts = list(parts)
    imitated = any(_OUR_TAGS.search(text) for _, text in parts)
    suffix = f"-{fingerprint(parts)[:8]}" if imitated else ""
    return "\n".join(f"<{name}{suffix}>{text}</{name}{suffix}>" for name, text in parts)


def asked(case: Case) -> list[Part]:
    earlier = [("earlier_turns", conversation(case.history))] if case.history else []
    note = [("note", "The right reply to this input is a refusal.")] if case.expects_refusal else []
    return [*earlier, ("input", case.input), *note]


def shown(case: Case, output: Output, sees: Iterable[Seen]) -> list[Part]:
    """What a judge sees, the answer last."""
    parts = asked(case)
    if "reference" in sees:
        parts += [("reference", answer) for answer in accepted_answers(case)]
    if "context" in sees:
        if not output.context:
            raise UngradableError("the rubric sees `context`, and the app returned none")
        parts += [("context", passage) for passage in output.context]
    if "transcript" in sees:
        if not output.transcript:
            raise UngradableError("the rubric sees `transcript`, and the output has none")
        parts.append(("transcript", conversation(output.transcript)))
    if "answer" in sees:
        parts += [("input", turn) for turn in case.follow_ups if "transcript" not in sees]
        parts.append(("answer", output.answer))
    return parts


def conversation(messages: Iterable[Message]) -> str:
    """Further lines of a message are indented, so that none can pass for another speaker's."""
    entries = []
    for message in messages:
        if message.text or not message.tool_calls:
            entries.append(f"{message.role}: {message.text}")
        for call in message.tool_calls:
            entries.append(f"call: {call.name}({json.dumps(call.arguments, ensure_ascii=False)})")
            entries.append(f"{'error' if call.is_error else 'result'}: {call.result or ''}")
    return "\n".join(entry.replace("\n", "\n  ") for entry in entries)
