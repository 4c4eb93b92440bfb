"""Serves the review page."""

import errno
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import Field, StrictBool, ValidationError

from evalclimb.errors import EvalclimbError, InputError
from evalclimb.frozen import Frozen
from evalclimb.review.answers import Question, names_a_model
from evalclimb.review.desk import Desk
from evalclimb.review.guard import guard, token_for
from evalclimb.review.view import answer_choices, view_of

MOST_CHARACTERS = 20_000
_PAGE = {
    "/": ("index.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    "/review.js": ("review.js", "text/javascript"),
    "/draw.js": ("draw.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


class _Asking(Frozen):
    reviewer: str
    id: str = ""


class _Answering(_Asking):
    verdict: StrictBool
    answer: str = Field("", max_length=MOST_CHARACTERS)
    note: str = Field("", max_length=MOST_CHARACTERS)


class _Api:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk

    async def queue(self, request: web.Request) -> web.Response:
        desk, asking = self.desk, _Asking.model_validate_json(await request.read())
        reviewer = desk.check_name(asking.reviewer)
        if names_a_model(desk.project, reviewer):
            raise InputError(
                f"{reviewer!r} reads as a model's name, and a model's labels never count as a "
                "reviewer's. If it is your name, add your surname."
            )
        queue, own = desk.queue(), desk.answers_of(reviewer)
        return web.json_response(
            {
                "eval": desk.project.spec.name,
                "settling": desk.settling,
                "instructions": desk.project.spec.review.instructions,
                "only_choices": bool(desk.project.spec.app.labels),
                "choices": answer_choices(desk),
                "cases": [{"id": q.id, "done": q in own} for q in queue if not q.output],
                "outputs": [{"id": q.id, "done": q in own} for q in queue if q.output],
            }
        )

    async def question(self, request: web.Request) -> web.Response:
        asking = _Asking.model_validate_json(await request.read())
        view = view_of(self.desk, self._find(asking.id), asking.reviewer)
        return web.json_response(text=view.model_dump_json())

    async def answer(self, request: web.Request) -> web.Response:
        said = _Answering.model_validate_json(await request.read())
        question = self._find(said.id)
        self.desk.save(
            [self.desk.review(said.reviewer, question, said.verdict, said.answer, said.note)]
        )
        return web.json_response({"id": said.id})

    async def undo(self, request: web.Request) -> web.Response:
        question = self.desk.undo(_Asking.model_validate_json(await request.read()).reviewer)
        return web.json_response(
            {"id": question.id, "kind": "outputs" if question.output else "cases"}
        )

    def _find(self, question_id: str) -> Question:
        if question_id not in self.desk.questions:
            raise InputError("That question is no longer part of the eval. Reload the page.")
        return self.desk.questions[question_id]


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
    text = files("evalclimb.review").joinpath("page", name).read_text("utf-8")
    return web.Response(text=text, content_type=content_type)


def review_app(desk: Desk, token: str | None) -> web.Application:
    api, app = _Api(desk), web.Application(middlewares=[guard(token), _explain])
    app.add_routes(web.get(path, _page) for path in _PAGE)
    actions = (api.queue, api.question, api.answer, api.undo)
    app.add_routes(web.post(f"/api/{action.__name__}", action) for action in actions)
    return app


@asynccontextmanager
async def serving(desk: Desk, host: str, port: int) -> AsyncIterator[str]:
    """Yields the link to open. Port 0 takes any free one."""
    token = token_for(host)
    runner = web.AppRunner(review_app(desk, token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with {flag}."
            ) from None
        name = socket.gethostname() if host in ("0.0.0.0", "::", "") else host
        address = f"[{name}]" if ":" in name else name
        yield f"http://{address}:{runner.addresses[0][1]}/" + (f"?token={token}" if token else "")
    finally:
        await runner.cleanup()
        desk.close()
