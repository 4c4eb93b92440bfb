"""Connects a command to its Prefect server: the configured one, `serve`'s, or a background one."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from importlib import import_module
from urllib.parse import urlsplit

import httpx
from prefect import get_client
from prefect.events.clients import PrefectEventsClient
from prefect.events.worker import EventsWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    Settings,
    temporary_settings,
)

from evalclimb.deployments.server import (
    LOOPBACK,
    Server,
    background_server,
    bypass_proxy,
    log_file,
    running_ui_server,
)
from evalclimb.ground.base.errors import ServiceError

log = logging.getLogger("evalclimb")

SLOW_IMPORTS = ("anthropic", "pandas", "scipy.special")
START_TIMEOUT_S = 180
PROBE_S = 1
LAST_PROBE_S = 5
"""How long a finished flow waits for a probe of a server that hangs."""
RESTART_S = 30
"""How long a server on another machine may be away before the command stops waiting for it."""
QUICK_RECONNECTIONS = 3
"""Prefect sleeps before any more, so each unsent event would hold up the exit for 8 seconds."""


def lasting_server() -> Server | None:
    """Returns the configured server, or else that of a running `evalclimb serve`."""
    api, served = PREFECT_API_URL.value(), running_ui_server()
    if not api or (served and api.rstrip("/").replace("localhost", "127.0.0.1") == served.api):
        return served
    return Server(api, PREFECT_API_AUTH_STRING.value())


@contextmanager
def prefect_server(server: Server | None = None) -> Iterator[Settings]:
    """Points Prefect at a server that answers, and yields the settings that do so."""
    is_configured = bool(PREFECT_API_URL.value())
    server = server or lasting_server() or background_server()
    bypass_proxy(server.api)
    with temporary_settings(
        {PREFECT_API_URL: server.api, PREFECT_API_AUTH_STRING: server.password}
    ) as settings:
        if is_configured:
            _check_configured(server)
        else:
            _wait_for_own(server)
        if not server.api.startswith(settings.cloud.api_url):
            # An event that could not be sent still goes with the next one.
            options = {"api_url": server.api, "reconnection_attempts": QUICK_RECONNECTIONS}
            EventsWorker.set_client_override(PrefectEventsClient, **options)
        try:
            yield settings
        finally:
            EventsWorker.set_client_override(None)


def _check_configured(server: Server) -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ServiceError(
                f"The Prefect server at {server.api} does not answer ({error}). Start it, or "
                "unset PREFECT_API_URL, and evalclimb starts one of its own."
            )


def _wait_for_own(server: Server) -> None:
    if server.is_new:
        log.info("Starting a Prefect server in the background.")
        for module in SLOW_IMPORTS:  # this process has nothing else to do meanwhile
            import_module(module)
    try:
        # This is plain HTTP, and loading certificates takes longer than the request.
        httpx.get(
            f"{server.api}/health", timeout=START_TIMEOUT_S, trust_env=False, verify=False
        ).raise_for_status()
    except httpx.HTTPError:
        raise ServiceError(
            f"The local Prefect server does not answer; see {log_file()}. Try again after "
            "`evalclimb stop`. If its database belongs to another version of Prefect, set "
            "PREFECT_HOME to a new folder."
        ) from None


class Watchdog:
    """Notices that the server has gone, and then spares the command Prefect's minutes of retries.

    Trials need no server, so they go on. If it comes back, so do the retries.
    """

    def __init__(self, settings: Settings) -> None:
        self.server_is_gone = False
        self._settings = settings
        self._finished = threading.Event()

    def __enter__(self) -> "Watchdog":
        self._thread = threading.Thread(target=copy_context().run, args=[self._watch], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        # Python aborts if it exits while a daemon thread is inside pydantic's Rust code.
        self._thread.join(LAST_PROBE_S)

    def _watch(self) -> None:
        client, retries = self._settings.client, self._settings.client.max_retries
        patience_s = 0 if urlsplit(self._settings.api.url or "").hostname in LOOPBACK else RESTART_S
        last_answer = time.monotonic()
        if self._finished.wait(PROBE_S):
            return
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0, PREFECT_API_REQUEST_TIMEOUT: 20}),
            get_client(sync_client=True) as probe,
        ):
            while not self._finished.is_set():
                if answered := probe.api_healthcheck() is None:
                    last_answer = time.monotonic()
                self.server_is_gone = not answered and time.monotonic() - last_answer > patience_s
                client.max_retries = 0 if self.server_is_gone else retries
                self._finished.wait(PROBE_S)
