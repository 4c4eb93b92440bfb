"""Inspect AI's datasets: handwritten cases with a `target`, and maybe choices and metadata."""

from collections.abc import Iterable, Iterator
from string import ascii_uppercase
from typing import Any

from evalclimb.formats.columns import metadata_tags
from evalclimb.formats.conversation import Conversation, Format, Found, attempt
from evalclimb.formats.fields import as_list, as_text, field, has, unpacked
from evalclimb.formats.handwritten import read_cases
from evalclimb.formats.record import Record
from evalclimb.spec.cases import SourceSpec


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    for found in read_cases(records, source, also_read=("choices", "metadata")):
        yield attempt(found.place, _sample, found) if isinstance(found, Conversation) else found


def _sample(case: Conversation) -> Conversation:
    """The target of a multiple-choice sample is a letter, so the input gains the lettered list."""
    messages, asked = list(case.messages), case.user_turns[-1]
    choices = unpacked(field(case.fields, "choices"))
    if choices := choices.split(",") if isinstance(choices, str) and choices else as_list(choices):
        lettered = zip(ascii_uppercase[: len(choices)], choices, strict=True)
        listed = "\n".join(f"{letter}) {as_text(choice).strip()}" for letter, choice in lettered)
        text = f"{messages[asked].text}\n\n{listed}"
        messages[asked] = messages[asked].model_copy(update={"text": text})
    tags = (*case.tags, *metadata_tags(field(case.fields, "metadata")))
    return case.model_copy(update={"messages": tuple(messages), "tags": tags})


def _recognises(data: dict[str, Any]) -> bool:
    return has(data, "input", "target") or has(data, "input", "choices")


INSPECT = Format("inspect", "handwritten", _recognises, _read)
