"""GitHub issues, from the REST API or from `gh issue list --json`."""

from typing import Any

from evalclimb.formats.conversation import Conversation, Format, OneByOne, as_object
from evalclimb.formats.fields import as_list, as_text, as_time, field, first
from evalclimb.formats.record import BadRecordError, Record
from evalclimb.formats.tickets import ticket_messages


def _recognises(data: dict[str, Any]) -> bool:
    """`gh` gives only the fields that were asked for."""
    is_linked = "/issues/" in as_text(first(data, "html_url", "url"))
    return "title" in data and (isinstance(data.get("number"), int) or is_linked)


def _read(record: Record) -> Conversation:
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
        messages=ticket_messages(issue.get("title"), issue.get("body"), replies),
        created_at=as_time(field(issue, "created_at")),
        tags=tuple(as_text(field(label, "name", label)) for label in as_list(issue.get("labels"))),
        fields=issue,
    )


def _author(item: dict[str, Any]) -> Any:
    return first(item, "user.login", "author.login")


GITHUB = Format("github_issues", "ticket", _recognises, OneByOne(_read))
