"""The pages that our Prefect server adds to the UI: reports, and the labelling of confirmations.

Most of evalclimb is imported only when a page is asked for, so that the server starts sooner.
"""

import asyncio
import base64
import hmac
import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

import httpx
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_SERVER_API_AUTH_STRING,
    get_current_settings,
    temporary_settings,
)
from starlette.routing import Route

from evalclimb.deployments.server import lasting_secret
from evalclimb.ground.base.errors import EvalclimbError, InputError

if TYPE_CHECKING:
    from evalclimb.engine.context.run_context import RunContext
    from evalclimb.stages.climb.confirm.result import ConfirmResult

RESTATE_AFTER_S = 2
"""Labels that come within this time of each other are added up together."""


class Pages:
    def __init__(self, with_ui: bool) -> None:
        self._with_ui = with_ui
        self._one_report = asyncio.Lock()  # matplotlib's settings are global
        self._one_labeller = asyncio.Lock()
        self._labelling: dict[str, _Labelling] = {}

    def routes(self) -> list[Route]:
        labelling = "/label/{name}/{run}/{token}/{path:path}"
        return [
            Route("/reports/{name}/{run}", self.report),
            Route(labelling, self.label, methods=["GET", "POST"]),
        ]

    async def links(self, request: Request) -> Response:
        """Tells a flow where a run's pages are. It is part of the API, so it needs the password."""
        name, run = request.query_params["name"], request.query_params["run"]
        ui = (get_current_settings().ui_url or _origin(request)) if self._with_ui else None
        place = f"{quote(name, safe='')}/{run}"
        pages = {"report": f"/reports/{place}", "labelling": f"/label/{place}/{_token(name, run)}/"}
        return JSONResponse({"ui": ui} | (pages if run else {}))

    async def report(self, request: Request) -> Response:
        """Writes a deployed eval's report afresh, for whoever may use the UI. None is sealed."""
        if not _has_password(request):
            ask = {"WWW-Authenticate": 'Basic realm="Prefect", charset="UTF-8"'}
            return PlainTextResponse("Reload, and give the password of the Prefect UI.", 401, ask)
        name, run = request.path_params["name"], request.path_params["run"]
        try:
            with _own_api(request):
                context = await _deployed(name, run)
            async with self._one_report:
                page = await asyncio.to_thread(_render, context, run)
        except EvalclimbError as error:
            return PlainTextResponse(str(error), 404)
        # The page holds cases' text, so it gets an origin of its own, with no reach into the UI's.
        return HTMLResponse(page, headers={"Content-Security-Policy": "sandbox allow-scripts"})

    async def label(self, request: Request) -> Response:
        """The token opens one climb's pairs and no more, so labellers need no password."""
        name, run, token, path = (
            request.path_params[it] for it in ("name", "run", "token", "path")
        )
        if not hmac.compare_digest(token.encode(), _token(name, run).encode()):
            return PlainTextResponse("Open the link in the summary of the confirmation.", 403)
        body = await request.body()
        async with self._one_labeller:
            with _own_api(request):
                labelling = self._labelling.setdefault(run, _Labelling(self._one_report))
                try:
                    if not (path and labelling.is_open):  # a reload sees new pairs and purges
                        await labelling.open(await _deployed(name, run), run)
                except EvalclimbError as error:
                    return PlainTextResponse(str(error), 404)
                return await labelling.forward(request.method, path, body)


class _Labelling:
    """Runs the review page's own server for a confirmation, and tells Prefect of new labels."""

    def __init__(self, one_report: asyncio.Lock) -> None:
        self.is_open = False
        self._one_report, self._resources = one_report, AsyncExitStack()
        self._has_news = asyncio.Event()
        self._restating: asyncio.Task[None] | None = None

    async def open(self, context: "RunContext", climb: str) -> None:
        from evalclimb.presentation.review.pairs import PairsApi
        from evalclimb.presentation.review.server import serving
        from evalclimb.stages.climb.confirm.confirmation import Confirmation

        confirmation = Confirmation.of_climb(context, climb)
        if not (confirmation and confirmation.pairs):
            raise InputError(f"{climb} has no pairs to label. Start the confirm deployment.")
        self.is_open = False
        await self._resources.aclose()
        server = serving(PairsApi(confirmation), "127.0.0.1", 0, secrets.token_urlsafe())
        self._link = httpx.URL(await self._resources.enter_async_context(server))
        client = httpx.AsyncClient(trust_env=False, timeout=None)
        self._client = await self._resources.enter_async_context(client)
        await client.get(self._link)  # for its cookie
        self._context, self._climb, self.is_open = context, climb, True

    async def forward(self, method: str, path: str, body: bytes) -> Response:
        address = self._link.copy_with(path=f"/{quote(path)}", query=None)
        answer = await self._client.request(method, address, content=body)
        if path in ("api/answer", "api/undo"):
            self._has_news.set()
            if not self._restating or self._restating.done():
                self._restating = asyncio.create_task(self._restate())
        own = ("content-length", "content-encoding", "date", "server", "set-cookie")
        headers = {name: value for name, value in answer.headers.items() if name not in own}
        return Response(answer.content, answer.status_code, headers)

    async def _restate(self) -> None:
        from evalclimb.tasks.artifacts import restate

        while self._has_news.is_set():
            await asyncio.sleep(RESTATE_AFTER_S)
            self._has_news.clear()
            async with self._one_report:
                result = await asyncio.to_thread(_conclude, self._context, self._climb)
            await restate(self._context, result)


def _conclude(context: "RunContext", climb: str) -> "ConfirmResult":
    from evalclimb.engine.trials.run import LoadedRun
    from evalclimb.presentation.presenter import worded
    from evalclimb.presentation.report.write import store_report
    from evalclimb.stages.climb.confirm.confirmation import Confirmation
    from evalclimb.stages.climb.confirm.result import confirm_result, save_conclusion

    confirmation = Confirmation.of_climb(context, climb)
    assert confirmation
    result = worded(confirm_result(confirmation))
    if save_conclusion(confirmation, result):
        store_report(LoadedRun(context, climb))
    return result


def _token(name: str, run: str) -> str:
    key = lasting_secret("labelling-key").encode()
    return hmac.new(key, f"{name}/{run}".encode(), "sha256").hexdigest()[:32]


def _origin(request: Request) -> str:
    return "http://{}:{}".format(*request.scope["server"])


@contextmanager
def _own_api(request: Request) -> Iterator[None]:
    password = PREFECT_SERVER_API_AUTH_STRING.value()
    api = f"{_origin(request)}/api"
    with temporary_settings({PREFECT_API_URL: api, PREFECT_API_AUTH_STRING: password}):
        yield


def _has_password(request: Request) -> bool:
    """The UI asks for `user:password` as one text, so a browser's dialog takes that whole too."""
    password = PREFECT_SERVER_API_AUTH_STRING.value().encode()
    try:
        given = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic "))
    except ValueError:
        return False
    without_user = given.partition(b":")[2]
    return any(hmac.compare_digest(text, password) for text in (given, without_user))


async def _deployed(name: str, run: str) -> "RunContext":
    """Returns the deployed eval of that name, if it has the run."""
    from evalclimb.deployments.binding import context_of

    try:
        async with get_client() as client:
            deployment = await client.read_deployment_by_name(f"climb/{name}")
    except ObjectNotFound:
        raise InputError(f"{name!r} is not served. Give `evalclimb serve` its file.") from None
    context = await context_of(deployment.pull_steps)
    if run not in (own.id for own in context.history.runs()):
        raise InputError(f"The store of {name!r} holds no {run!r}.")
    return context


def _render(context: "RunContext", run: str) -> str:
    from evalclimb.engine.trials.run import LoadedRun
    from evalclimb.presentation.report.write import render

    return render(LoadedRun(context, run))
