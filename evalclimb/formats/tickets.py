"""What every ticket format shares: a title, a body, and comments by the requester or by others."""

from collections.abc import Iterable
from typing import Any

from evalclimb.conversation import Message
from evalclimb.formats.fields import as_text
from evalclimb.formats.record import BadRecordError


def ticket_messages(
    title: Any, body: Any, comments: Iterable[tuple[bool, Any]] = ()
) -> tuple[Message, ...]:
    """Each comment says whether the requester wrote it. Anyone else's is a logged answer."""
    title, body = _clean(title), _clean(body)
    # Help desks make up a missing title from the start of the body.
    repeats = " ".join(body.split()).startswith(title.removesuffix("..."))
    text = body if repeats else f"{title}\n\n{body}".strip()
    if not text:
        raise BadRecordError("it has neither a title nor a body")
    later = [
        Message(role="user" if by_requester else "assistant", text=_clean(comment))
        for by_requester, comment in comments
        if _clean(comment)
    ]
    return (Message(role="user", text=text), *later)


def _clean(value: Any) -> str:
    return as_text(value).replace("\r\n", "\n").strip()
