"""The process of a Prefect server that we start.

It is Prefect's own app, which also refuses foreign hosts, opens our pages and waits out a busy
database.
"""

import asyncio
import fcntl
import gc
import os
import socket
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from prefect.server.api import server
from prefect.settings import (
    get_current_settings,
)
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalclimb.deployments.database import create_database
from evalclimb.deployments.pages import Pages
from evalclimb.deployments.server import POLL_S, SERVE_RECORD, wait_until_unused

LOCK_PATIENCE_S = 30
_RETRY_S = 0.1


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
    pages = Pages(with_ui)
    api.add_route("/pages", pages.links)
    app.router.routes[:0] = pages.routes()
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
