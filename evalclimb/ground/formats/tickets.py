"""Tickets from Zendesk, Jira, GitHub and Intercom: a title, a body, and comments."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.formats.conversation import (
    Conversation,
    Format,
    Found,
    OneByOne,
    as_object,
    attempt,
)
from evalclimb.ground.formats.feedback import feedback_tags
from evalclimb.ground.formats.fields import as_list, as_text, as_time, field, first, has
from evalclimb.ground.formats.messages import join_bursts, role_named
from evalclimb.ground.formats.personal import personal_values
from evalclimb.ground.formats.record import BadRecordError, Note, Record, Skipped
from evalclimb.ground.spec.cases import SourceSpec

_IMAGE = "[image]"


def _messages(
    title: Any, body: Any, comments: Iterable[tuple[bool, Any]] = (), has_files: bool = False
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
    linked = (Attachment(name=""),) if has_files else ()  # an export holds only their addresses
    return (Message(role="user", text=text, attachments=linked), *later)


def _clean(value: Any) -> str:
    return as_text(value).replace("\r\n", "\n").strip()


_ZENDESK_FIELDS = (
    "requester_id",
    "raw_subject",
    "via",
    "satisfaction_rating",
    "Satisfaction Score",
)


def _is_zendesk(data: dict[str, Any]) -> bool:
    is_ticket = has(data, "subject") and any(has(data, name) for name in _ZENDESK_FIELDS)
    comments = field(data, "comments")
    has_comments = isinstance(comments, list) and any(has(c, "body", "public") for c in comments)
    return is_ticket or has_comments or has(data.get("ticket"), "subject", "requester_id")


def _read_zendesk(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    latest: dict[str, tuple[tuple[str, str], Conversation]] = {}
    for record in records:
        ticket = attempt(record.place, _zendesk_ticket, record)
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
        kept = {"fields": data if source.columns else None, "personal": personal_values(data)}
        copy = age, ticket.model_copy(update=kept)
        if name in latest:
            older, copy = sorted((latest[name], copy), key=lambda entry: entry[0])
            yield Skipped(place=older[1].place, reason="the export has a later copy of this ticket")
        latest[name] = copy
    yield from (ticket for _, ticket in latest.values())


def _zendesk_ticket(record: Record) -> Conversation:
    data = as_object(record)
    data = data["ticket"] if isinstance(data.get("ticket"), dict) else data
    if field(data, "status") == "deleted":
        raise BadRecordError("the ticket was deleted")
    listed = [comment for comment in as_list(field(data, "comments")) if has(comment, "body")]
    public = [comment for comment in listed if comment.get("public", True)]
    opening = as_text(first(data, "description") or field(public, "0.body"))
    requester = first(data, "requester_id", "requester.id") or field(public, "0.author_id")
    has_files = False
    if public and as_text(public[0]["body"]).split() == opening.split():
        has_files, public = bool(public[0].get("attachments")), public[1:]
    comments = [(first(c, "author_id", "author.id") == requester, c["body"]) for c in public]
    tags = field(data, "tags") or ()
    rating = first(data, "satisfaction_rating.score", "Satisfaction Score")
    return Conversation(
        place=record.place,
        messages=_messages(field(data, "subject"), opening, comments, has_files),
        group=f"zendesk {name}" if (name := as_text(first(data, "url"))) else "",
        created_at=as_time(first(data, "created_at", "comments.0.created_at")),
        tags=(
            *(tags.replace(",", " ").split() if isinstance(tags, str) else tags),
            *feedback_tags(rating),
        ),
        fields=data,
    )


ZENDESK = Format("zendesk", "ticket", _is_zendesk, _read_zendesk)


def _read_jira(record: Record) -> Conversation:
    """In Jira's CSV export, a list repeats its column's name."""
    row = as_object(record)
    if not field(row, "Issue key"):
        raise BadRecordError("it has no issue key")
    reporter = {as_text(field(row, name)) for name in ("Reporter", "Reporter Id")} - {""}
    # A comment is `date;author;body`, and its body may hold more semicolons.
    comments = [text.split(";", 2) for text in _cells(row, "Comment")]
    replies = [
        (parts[1] in reporter, parts[2]) if len(parts) == 3 else (False, ";".join(parts))
        for parts in comments
    ]
    return Conversation(
        place=record.place,
        messages=_messages(field(row, "Summary"), field(row, "Description"), replies),
        created_at=as_time(first(row, "Created")),
        tags=tuple(
            tag for name in ("Labels", "Component/s", "Components") for tag in _cells(row, name)
        ),
        fields=row,
    )


def _cells(row: dict[str, Any], name: str) -> list[str]:
    value = field(row, name)
    return [as_text(cell) for cell in (value if isinstance(value, list) else [value]) if cell]


JIRA = Format(
    "jira_csv", "ticket", lambda row: has(row, "Summary", "Issue key"), OneByOne(_read_jira)
)


def _is_github(data: dict[str, Any]) -> bool:
    """`gh` gives only the fields that were asked for."""
    is_linked = "/issues/" in as_text(first(data, "html_url", "url"))
    return "title" in data and (isinstance(data.get("number"), int) or is_linked)


def _read_github(record: Record) -> Conversation:
    issue = as_object(record)
    if issue.get("pull_request") is not None:
        raise BadRecordError("it is a pull request")
    comments = issue.get("comments")  # a count, in the REST API
    replies = [
        (_author(comment) == _author(issue), comment.get("body"))
        for comment in (comments if isinstance(comments, list) else ())
    ]
    return Conversation(
        place=record.place,
        messages=_messages(issue.get("title"), issue.get("body"), replies),
        created_at=as_time(field(issue, "created_at")),
        tags=tuple(as_text(field(label, "name", label)) for label in as_list(issue.get("labels"))),
        fields=issue,
    )


def _author(item: dict[str, Any]) -> Any:
    return first(item, "user.login", "author.login")


GITHUB = Format("github_issues", "ticket", _is_github, OneByOne(_read_github))


def _read_intercom(record: Record) -> Conversation:
    data = _intercom_conversation(as_object(record))
    opening = first(data, "source", "conversation_message") or {}
    parts = [opening, *as_list(field(data, "conversation_parts.conversation_parts"))]
    parts = [part for part in parts if not as_text(part.get("part_type")).startswith("note")]
    comments = [
        (role_named(field(part, "author.type")) == "user", _from_html(part.get("body")))
        for part in parts
    ]
    # The team or its bot may have opened the conversation, with a greeting or a campaign.
    asked = [at for at, (by_requester, text) in enumerate(comments) if by_requester and text]
    if not asked:
        raise BadRecordError("the customer wrote nothing in it")
    subject = "" if asked[0] else _from_html(opening.get("subject"))
    rating = feedback_tags(field(data, "conversation_rating.rating"), one_to_five=True)
    (_, body), *later = comments[asked[0] :]
    answered = (at for at, (by_requester, text) in enumerate(comments) if text and not by_requester)
    before_reply = range(next((at for at in answered if at > asked[0]), len(parts)))
    has_files = any(
        comments[at][0] and (parts[at].get("attachments") or _IMAGE in comments[at][1])
        for at in before_reply
    )
    return Conversation(
        place=record.place,
        messages=join_bursts(_messages(subject, body, later, has_files)),
        created_at=as_time(data.get("created_at")),
        tags=(*map(as_text, as_list(field(data, "tags.tags.name"))), *rating),
        fields=data,
    )


def _intercom_conversation(data: dict[str, Any]) -> dict[str, Any]:
    item = field(data, "data.item")  # as a webhook sends it
    return item if isinstance(item, dict) else data


def _from_html(markup: Any) -> str:
    from bs4 import BeautifulSoup  # slow to import, and most commands read no ticket

    page = BeautifulSoup(f"<div>{as_text(markup)}</div>", "html.parser")
    for image in page.find_all("img"):
        image.replace_with(_IMAGE)
    for tag in page.find_all(("br", "p", "div", "li", "tr", "h1", "h2")):
        tag.insert_after("\n")
    return page.get_text().strip()


def _is_intercom(data: dict[str, Any]) -> bool:
    data = _intercom_conversation(data)
    return has(data, "conversation_parts") or has(field(data, "source"), "author", "body")


INTERCOM = Format("intercom", "ticket", _is_intercom, OneByOne(_read_intercom))
