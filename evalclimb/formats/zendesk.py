"""Zendesk: the full JSON export, the CSV export, and API pages of tickets or comments."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.formats.conversation import Conversation, Format, Found, as_object, attempt
from evalclimb.formats.feedback import feedback_tags
from evalclimb.formats.fields import as_list, as_text, as_time, field, first, has
from evalclimb.formats.record import BadRecordError, Note, Record, Skipped
from evalclimb.formats.tickets import ticket_messages
from evalclimb.frozen import fingerprint
from evalclimb.spec.cases import SourceSpec

_OWN_FIELDS = ("requester_id", "raw_subject", "via", "satisfaction_rating", "Satisfaction Score")


def _recognises(data: dict[str, Any]) -> bool:
    is_ticket = has(data, "subject") and any(has(data, name) for name in _OWN_FIELDS)
    comments = field(data, "comments")
    has_comments = isinstance(comments, list) and any(has(c, "body", "public") for c in comments)
    return is_ticket or has_comments or has(data.get("ticket"), "subject", "requester_id")


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    latest: dict[str, tuple[tuple[str, str], Conversation]] = {}
    for record in records:
        ticket = attempt(record.place, _ticket, record)
        if isinstance(ticket, Skipped):
            yield ticket
            continue
        data = ticket.fields
        if has(data, "subject") and not has(data, "description") and not has(data, "comments"):
            yield Note(text="This Zendesk export has subjects only. Its JSON export has the text.")
        if "MaximumCommentsSizeExceeded" in as_text(data.get("comments")):
            yield Note(text=f"{record.place}: Zendesk left this ticket's comments out, for size.")
        # An incremental export lists a ticket again each time that it changes.
        name = as_text(first(data, "url", "id")) or record.place
        age = str(as_time(field(data, "updated_at")) or ""), fingerprint(ascii(data))
        copy = age, ticket if source.columns else ticket.model_copy(update={"fields": None})
        if name in latest:
            older, copy = sorted((latest[name], copy), key=lambda entry: entry[0])
            yield Skipped(place=older[1].place, reason="the export has a later copy of this ticket")
        latest[name] = copy
    yield from (ticket for _, ticket in latest.values())


def _ticket(record: Record) -> Conversation:
    data = as_object(record)
    data = data["ticket"] if isinstance(data.get("ticket"), dict) else data
    if field(data, "status") == "deleted":
        raise BadRecordError("the ticket was deleted")
    listed = [comment for comment in as_list(field(data, "comments")) if has(comment, "body")]
    public = [comment for comment in listed if comment.get("public", True)]
    opening = as_text(first(data, "description") or field(public, "0.body"))
    requester = first(data, "requester_id", "requester.id") or field(public, "0.author_id")
    if public and as_text(public[0]["body"]).split() == opening.split():
        public = public[1:]
    comments = [(first(c, "author_id", "author.id") == requester, c["body"]) for c in public]
    tags = field(data, "tags") or ()
    rating = first(data, "satisfaction_rating.score", "Satisfaction Score")
    return Conversation(
        place=record.place,
        messages=ticket_messages(field(data, "subject"), opening, comments),
        group=f"zendesk {name}" if (name := as_text(first(data, "url"))) else "",
        created_at=as_time(first(data, "created_at", "comments.0.created_at")),
        tags=(
            *(tags.replace(",", " ").split() if isinstance(tags, str) else tags),
            *feedback_tags(rating),
        ),
        fields=data,
    )


ZENDESK = Format("zendesk", "ticket", _recognises, _read)
