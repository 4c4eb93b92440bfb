"""Connects a command to its Prefect server: the configured one, `serve`'s, or a background one."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from importlib import import_module
from queue import Empty
from urllib.parse import urlsplit
from urllib.request import getproxies

from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    Settings,
    temporary_settings,
)

from evalclimb.deployments.background_server import background_server, log_file
from evalclimb.deployments.local_server import START_TIMEOUT_S, answers, running_server
from evalclimb.ground.base.errors import ServiceError

log = logging.getLogger("evalclimb")

LOOPBACK = ("127.0.0.1", "localhost", "::1")
SLOW_IMPORTS = ("anthropic", "pandas", "scipy.special")
PROBE_S = 1
LAST_PROBE_S = 5
"""How long a finished flow waits for a probe of a server that hangs."""
RESTART_S = 30
"""How long a server on another machine may be away before the command stops waiting for it."""

_background_in_use: set[str] = set()


def lasting_server() -> str | None:
    """Returns the configured server's API address, or else that of a running `evalclimb serve`."""
    return PREFECT_API_URL.value() or running_server()


@contextmanager
def prefect_server() -> Iterator[Settings]:
    """Points Prefect at a server that answers, and yields the settings that do so."""
    if api := lasting_server():
        bypass_proxy(api)
        with temporary_settings({PREFECT_API_URL: api}) as settings:
            if error := _health_error():
                raise ServiceError(
                    f"The Prefect server at {api} does not answer ({error}). Start it, or "
                    "unset PREFECT_API_URL, and evalclimb starts one of its own."
                )
            yield settings
        return
    api, password = _ready_background_server()
    with temporary_settings({PREFECT_API_URL: api, PREFECT_API_AUTH_STRING: password}) as settings:
        yield settings


def _ready_background_server() -> tuple[str, str]:
    server = background_server()
    bypass_proxy(server.api)
    if server.is_new:
        log.info("Starting a Prefect server in the background.")
        for module in SLOW_IMPORTS:  # this process has nothing else to do meanwhile
            import_module(module)
    if not answers(server.api, START_TIMEOUT_S):
        raise ServiceError(
            f"The background Prefect server does not answer; see {log_file()}. Try again after "
            "`evalclimb stop`. If its database belongs to another version of Prefect, set "
            "PREFECT_HOME to a new folder."
        )
    if _background_in_use - {server.api}:  # Prefect would keep sending events to the old one
        _drop_unsent_events()
        _background_in_use.clear()
    _background_in_use.add(server.api)
    return server.api, server.password


def bypass_proxy(api: str) -> None:
    """A proxy cannot reach this machine's loopback, and must not see the server's password."""
    address, proxies = urlsplit(api), getproxies()
    exempt = proxies.pop("no", "")
    if not proxies or address.hostname not in LOOPBACK or exempt == "*":
        return
    for scheme, proxy in proxies.items():  # macOS's own settings count only until a variable is set
        os.environ.setdefault(f"{scheme}_proxy", proxy)
    hosts = dict.fromkeys(filter(None, [*exempt.split(","), address.netloc]))
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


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
        if self.server_is_gone:
            _drop_unsent_events()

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


def _health_error() -> Exception | None:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck()


def _drop_unsent_events() -> None:
    """Prefect holds up the process's exit for 8 seconds an event, and offers no way to give up."""
    for worker in list(EventsWorker._instances.values()):  # type: ignore[misc]
        with suppress(Empty):
            while True:
                worker._queue.get_nowait()
    EventsWorker.drain_all(timeout=0)
