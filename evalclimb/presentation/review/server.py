"""The review page's server: what it tells the page, what it accepts, and whom it keeps out."""

import asyncio
import errno
import hmac
import ipaddress
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Protocol

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import Field, StrictBool, ValidationError

from evalclimb.engine.dataset.reviews import (
    AnyEntry,
    Entry,
    Question,
    by_question,
    check_person,
    comments,
    person,
)
from evalclimb.engine.dataset.shown_outputs import reply_of
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import EvalclimbError, InputError
from evalclimb.ground.base.files import JPEG
from evalclimb.ground.base.frozen import Frozen, fingerprint
from evalclimb.ground.formats.media import picture
from evalclimb.ground.formats.record import BadRecordError
from evalclimb.ground.store.case_files import CaseFiles
from evalclimb.presentation.validation import describe_notes
from evalclimb.stages.cases.drafts import MODEL_WRITTEN
from evalclimb.stages.cases.review.queue import ReviewQueue

MOST_CHOICES = 9
MOST_CHOICE_CHARACTERS = 80
MOST_CHARACTERS = 20_000
_PREVIEW = 80
_PICTURE_SIDE = 2000
_USUAL_PORTS = range(20_000, 30_000)
_SCRIPTS = ("review", "question", "note", "drafts", "draw")
_PAGE = {
    "/": ("index.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
COOKIE = "evalclimb_review"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'none'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def guard(token: str, is_shared: bool) -> Middleware:
    """Returns the middleware that keeps other sites and other people away.

    On loopback, a foreign Host header is refused too: that is how DNS rebinding would look.
    """

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_from_another_site(request):
            raise web.HTTPForbidden(text="Requests from other sites are refused.")
        name, _, port = request.host.rpartition(":")
        if not is_shared and not is_loopback(name if port.isdecimal() else request.host):
            raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.")
        if _matches(request.query.get("token", ""), token):
            response = web.Response(status=303, headers={"Location": "/", **HEADERS})
            response.set_cookie(COOKIE, token, httponly=True, samesite="Lax")
            return response
        if not _matches(request.cookies.get(COOKIE, ""), token):
            raise web.HTTPForbidden(text="Open the link that evalclimb printed.")
        served = await handler(request)
        served.headers.update(HEADERS)
        return served

    return check


def _is_from_another_site(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        return True
    follows_link = request.path == "/" and request.method == "GET"
    site = request.headers.get("Sec-Fetch-Site", "none")
    return site not in ("none", "same-origin") and not follows_link


def _matches(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


class Choice(Frozen):
    verdict: bool | None
    answer: str | None
    note: str = ""


class View(Frozen):
    """All that the page is told about a question. It holds no grade, variant, split or name."""

    id: str
    case_id: str
    tags: tuple[str, ...] = ()
    conversation: tuple[Message, ...]
    """Up to the case's input."""
    follow_ups: tuple[str, ...] = ()
    scenario: str
    fixtures: dict[str, str]
    reply: tuple[Message, ...] = ()
    later_turns: tuple[Message, ...] = ()
    context: tuple[str, ...] = ()
    diff: str = ""
    output: str = ""
    criterion: str = ""
    expected: str | None = None
    also_accepted: tuple[str, ...] = ()
    expects_refusal: bool = False
    needs_answer: bool = False
    own: Choice | None
    note: str
    """The reviewer's own comment, with or without an answer."""
    disputed: list[Choice] = []
    """Only when settling: the answers given, without names or counts."""
    whole: bool = False
    """The question is about a whole conversation, and not about one reply."""
    takes_notes: bool = False
    problems: list[str] = []
    """Those that this reviewer has noted so far."""
    progress: str = ""
    saturated: bool = False


def note_of(entries: Iterable[Entry], question: Question, reviewer: str) -> str:
    latest = comments(entries).get((question, person(reviewer)))
    return latest.note if latest else ""


def view_of(queue: ReviewQueue, question: Question, reviewer: str) -> View:
    case, output, later_turns = queue.subject(question)
    takes_notes = question in queue.for_notes
    progress = queue.progress(reviewer) if takes_notes and not queue.settling else None
    own = queue.answers_of(reviewer).get(question)
    given = by_question(queue.reviews).get(question, []) if queue.settling else []
    notes: dict[tuple[bool | None, str], list[str]] = {}
    for review in given:
        notes.setdefault(review.position, []).extend(filter(None, [review.note]))
    sides = {review.position: review for review in given}
    # A model may have written a scenario for the case, which is no part of what was logged.
    is_logged = question in queue.conversations
    tags = tuple(tag for tag in case.tags if not (is_logged and tag == MODEL_WRITTEN))
    return View(
        id=question.id,
        case_id=case.id,
        tags=(*tags, "model-written, model-labelled") if case.kind == "synthetic" else tags,
        conversation=(*case.history, case.asked),
        follow_ups=() if question.output else case.follow_ups,
        scenario="" if is_logged else case.scenario,
        fixtures=case.fixtures,
        reply=reply_of(output) if output else (),
        later_turns=later_turns,
        context=output.context if output else (),
        diff=output.diff if output else "",
        output=question.output,
        criterion=queue.wording(question),
        whole=takes_notes or (bool(question.output) and queue.outputs[question.output].whole),
        takes_notes=takes_notes,
        problems=progress.problems if progress else [],
        progress=describe_notes(progress) if progress else "",
        saturated=bool(progress and progress.saturated),
        expected=case.expected,
        also_accepted=case.also_accepted,
        expects_refusal=case.expects_refusal,
        needs_answer=queue.needs_answer(question),
        own=Choice(verdict=own.verdict, answer=own.answer, note=own.note) if own else None,
        note=note_of(queue.reviews, question, reviewer),
        disputed=[
            Choice(verdict=side.verdict, answer=side.answer, note=" / ".join(notes[position]))
            for position, side in sorted(sides.items(), key=lambda item: item[0][1])
        ],
    )


def answer_choices(queue: ReviewQueue) -> list[str]:
    """Returns the app's labels, or else the expected answers if they are short and repeat."""
    counts = Counter(case.expected for case in queue.cases.values() if case.expected)
    recur = len(counts) <= counts.total() / 2
    are_short = all(len(answer) <= MOST_CHOICE_CHARACTERS for answer in counts)
    # A search among numbers would turn a typed 4 into 42.
    are_names = len(counts) <= MOST_CHOICES or all(any(map(str.isalpha, it)) for it in counts)
    are_labels = recur and are_short and are_names
    return list(queue.context.spec.app.labels) or (sorted(counts) if are_labels else [])


class Asking(Frozen):
    reviewer: str
    id: str = ""
    entry: str | None = Field(None, pattern="^[0-9a-f]{32}$")
    """The page's name for an answer, so that a retry saves or undoes it only once."""

    def named(self, entry: AnyEntry) -> AnyEntry:
        return entry.model_copy(update={"id": self.entry or entry.id})


class Answering(Asking):
    verdict: StrictBool | None
    """Null saves the comment alone."""
    answer: str = Field("", max_length=MOST_CHARACTERS)
    note: str = Field("", max_length=MOST_CHARACTERS)


class PageApi(Protocol):
    """What the page asks of its server, for a review or for a confirmation."""

    subject: str
    """What it serves. The same subject gets the same port again, so that an open page can retry."""
    case_files: CaseFiles

    async def queue(self, request: web.Request) -> web.Response: ...
    async def question(self, request: web.Request) -> web.Response: ...
    async def answer(self, request: web.Request) -> web.Response: ...
    async def undo(self, request: web.Request) -> web.Response: ...
    def close(self) -> None: ...


class ReviewApi:
    def __init__(self, queue: ReviewQueue) -> None:
        self._queue, self.subject = queue, f"{queue.context.eval_file.path} {queue.settling}"
        self.case_files = queue.context.store.case_files

    async def queue(self, request: web.Request) -> web.Response:
        queue, asking = self._queue, Asking.model_validate_json(await request.read())
        reviewer = check_person(queue.context.spec, asking.reviewer)
        asked, own = queue.in_order(), queue.answers_of(reviewer)
        disputes = queue.disputes() if queue.settling else {}

        def kind(question: Question) -> str:
            if queue.settling or not question.output:
                return "cases"
            return "notes" if question in queue.for_notes else "outputs"

        def item(question: Question) -> dict[str, object]:
            is_settled = queue.settling and question not in disputes
            found: dict[str, object] = {"id": question.id, "done": question in own or is_settled}
            if question in disputes:
                text = queue.cases[question.case_id].subject
                if question.output:
                    text = f"{queue.wording(question)} ({text})"
                found["disputed"] = text[:_PREVIEW] + "…" * (len(text) > _PREVIEW)
            return found

        return web.json_response(
            {
                "eval": queue.context.spec.name,
                "settling": queue.settling,
                "instructions": queue.context.spec.review.instructions,
                "only_choices": bool(queue.context.spec.app.labels),
                "choices": answer_choices(queue),
                **{
                    name: [item(question) for question in asked if kind(question) == name]
                    for name in ("notes", "cases", "outputs")
                },
            }
        )

    async def question(self, request: web.Request) -> web.Response:
        asking = Asking.model_validate_json(await request.read())
        view = view_of(self._queue, self._find(asking.id), asking.reviewer)
        return web.json_response(text=view.model_dump_json())

    async def answer(self, request: web.Request) -> web.Response:
        queue, said = self._queue, Answering.model_validate_json(await request.read())
        question = self._find(said.id)
        review = queue.review(said.reviewer, question, said.verdict, said.answer, said.note)
        queue.save([said.named(review)])
        return web.json_response({"id": said.id})

    async def undo(self, request: web.Request) -> web.Response:
        asking = Asking.model_validate_json(await request.read())
        question = self._queue.undo(asking.reviewer, asking.entry)
        return web.json_response({"id": question.id})

    def close(self) -> None:
        self._queue.close()

    def _find(self, question_id: str) -> Question:
        if question_id not in self._queue.questions:
            raise InputError("That question is no longer part of the eval. Reload the page.")
        return self._queue.questions[question_id]


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        return web.Response(status=400, text=": ".join([*map(str, first["loc"]), first["msg"]]))
    except EvalclimbError as error:
        return web.Response(status=400 if isinstance(error, InputError) else 503, text=str(error))


async def _page(request: web.Request) -> web.Response:
    name, content_type = _PAGE[request.path]
    text = files("evalclimb.presentation.review").joinpath("page", name).read_text("utf-8")
    return web.Response(text=text, content_type=content_type)


async def _picture(case_files: CaseFiles, request: web.Request) -> web.Response:
    """An attachment is only ever served drawn anew, so nothing in it can run as a page."""
    content = await asyncio.to_thread(case_files.read, request.match_info["sha256"])
    try:
        page = int(request.match_info["page"])
        drawn = await asyncio.to_thread(picture, content, _PICTURE_SIDE, page)
    except BadRecordError:
        raise web.HTTPNotFound from None
    return web.Response(body=drawn, content_type=JPEG)


def review_app(api: PageApi, token: str, is_shared: bool) -> web.Application:
    app = web.Application(middlewares=[guard(token, is_shared), _explain])
    app.add_routes(web.get(path, _page) for path in _PAGE)
    address = r"/picture/{sha256:[0-9a-f]{64}}/{page:\d{1,4}}"
    app.add_routes([web.get(address, partial(_picture, api.case_files))])
    actions = (api.queue, api.question, api.answer, api.undo)
    app.add_routes(web.post(f"/api/{action.__name__}", action) for action in actions)
    return app


async def _listen(runner: web.AppRunner, host: str, port: int, subject: str) -> None:
    usual = _USUAL_PORTS[int(fingerprint(subject), 16) % len(_USUAL_PORTS)]
    try:
        await web.TCPSite(runner, host, port or usual).start()
    except OSError:
        await web.TCPSite(runner, host, port).start()


@asynccontextmanager
async def serving(api: PageApi, host: str, port: int, own_token: str) -> AsyncIterator[str]:
    """Yields the link to open. Port 0 takes any free one.

    On loopback the link holds `own_token`, which lasts, so an open page outlives a restart.
    """
    is_shared = not is_loopback(host)
    token = secrets.token_urlsafe(24) if is_shared else own_token
    runner = web.AppRunner(review_app(api, token, is_shared), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await _listen(runner, host, port, api.subject)
        except OSError as error:
            flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with {flag}."
            ) from None
        name = socket.gethostname() if host in ("0.0.0.0", "::", "") else host
        address = f"[{name}]" if ":" in name else name
        yield f"http://{address}:{runner.addresses[0][1]}/?token={token}"
    finally:
        await runner.cleanup()
        api.close()
