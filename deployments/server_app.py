"""The process of a Prefect server that we start.

It is Prefect's own app, which also refuses foreign hosts, opens reports and waits out a busy
database.
"""

import asyncio
import base64
import fcntl
import gc
import hmac
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.server.api import server
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_SERVER_API_AUTH_STRING,
    get_current_settings,
    temporary_settings,
)
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalclimb.deployments.database import create_database
from evalclimb.deployments.server import POLL_S, SERVE_RECORD, wait_until_unused
from evalclimb.ground.base.errors import EvalclimbError, InputError

if TYPE_CHECKING:
    from evalclimb.engine.context.run_context import RunContext

LOCK_PATIENCE_S = 30
_RETRY_S = 0.1
_one_report = asyncio.Lock()  # matplotlib's settings are global


def main() -> None:
    record = Path(sys.argv[1])
    keep_s, listener, record_fd = map(int, sys.argv[2:])

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with Path("db.lock").open("a") as migrating:  # two migrations at once would break it
                fcntl.flock(migrating, fcntl.LOCK_EX)
                create_database()
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            threading.Thread(target=self.stop_when_unused, daemon=True).start()

        def stop_when_unused(self) -> None:
            wait_until_unused(record, keep_s, record_fd)
            time.sleep(POLL_S)  # the last task records are still on their way to the recorder
            self.should_exit = True

    app = create_app(with_ui=record.name == SERVE_RECORD)
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)
    Server(config).run([socket.socket(fileno=listener)])
    os._exit(0)  # a full interpreter shutdown would take a second more


def create_app(with_ui: bool) -> FastAPI:
    app = server.create_app(ephemeral=not with_ui, final=True)
    # A web page could otherwise reach this server through a name of its own that points here.
    hosts = ["127.0.0.1", "localhost", urlsplit(get_current_settings().ui_url or "").hostname]
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=list(filter(None, hosts)))
    api: FastAPI = app.api_app  # type: ignore[attr-defined]
    api.add_middleware(WaitForDatabase)
    # A flow asks for this before it links to a report, since a team's own server has none.
    api.add_route("/reports", lambda _: Response(status_code=204))
    app.router.routes.insert(0, Route("/reports/{name}/{run}", _report))
    return app


class WaitForDatabase:
    """Tries a request again if SQLite was locked, as Prefect's Python client does and its UI not.

    SQLite does not wait for a transaction that reads and then writes: it fails at once.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        heard: list[Message] = []
        unheard: list[Message] = []

        async def receive_again() -> Message:
            heard.append(unheard.pop(0) if unheard else await receive())
            return heard[-1]

        deadline = time.monotonic() + LOCK_PATIENCE_S
        while True:
            try:
                return await self.app(dict(scope), receive_again, send)
            except Exception as error:
                if not _is_lock(error) or time.monotonic() > deadline:
                    raise
            heard, unheard = [], heard + unheard
            await asyncio.sleep(_RETRY_S)


def _is_lock(error: Exception) -> bool:
    cause = getattr(error, "orig", None)  # SQLAlchemy wraps the driver's error
    return getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")


async def _report(request: Request) -> Response:
    """Writes a deployed eval's report afresh, for whoever may use the UI. None is sealed."""
    password = PREFECT_SERVER_API_AUTH_STRING.value()
    if not _has_password(request, password):
        ask = {"WWW-Authenticate": 'Basic realm="Prefect", charset="UTF-8"'}
        return PlainTextResponse("Reload, and give the password of the Prefect UI.", 401, ask)
    name, run = request.path_params["name"], request.path_params["run"]
    own_api = "http://{}:{}/api".format(*request.scope["server"])
    try:
        with temporary_settings({PREFECT_API_URL: own_api, PREFECT_API_AUTH_STRING: password}):
            context = await _deployed(name)
        async with _one_report:
            page = await asyncio.to_thread(_render, context, run)
    except ObjectNotFound:
        return PlainTextResponse(f"{name!r} is not served. Give `evalclimb serve` its file.", 404)
    except EvalclimbError as error:
        return PlainTextResponse(str(error), 404)
    # The page holds cases' text, so it gets an origin of its own, with no reach into the UI's.
    return HTMLResponse(page, headers={"Content-Security-Policy": "sandbox allow-scripts"})


def _has_password(request: Request, password: str) -> bool:
    """The UI asks for `user:password` as one text, so a browser's dialog takes that whole too."""
    try:
        given = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic "))
    except ValueError:
        return False
    without_user = given.partition(b":")[2]
    return any(hmac.compare_digest(text, password.encode()) for text in (given, without_user))


async def _deployed(name: str) -> "RunContext":
    from evalclimb.deployments.binding import context_of  # a server starts faster without these

    async with get_client() as client:
        return await context_of((await client.read_deployment_by_name(f"climb/{name}")).pull_steps)


def _render(context: "RunContext", run: str) -> str:
    from evalclimb.engine.trials.run import LoadedRun
    from evalclimb.presentation.report.write import render

    if run not in (own.id for own in context.history.runs()):
        raise InputError(f"The store of {context.spec.name!r} holds no {run!r}.")
    return render(LoadedRun(context, run))
