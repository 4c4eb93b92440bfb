"""Finds the Prefect server for a command: the configured one, `serve`'s, or a temporary one."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from evalclimb.errors import ServiceError

log = logging.getLogger("evalclimb")

SERVER_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    # With its defaults, the server records tasks seconds late.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "200",
    # Prefect rounds this down to whole seconds, and at 0 its loop takes a whole core.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
RECORDS_TIMEOUT_S = 30


def set_server_defaults() -> None:
    """Call before Prefect is imported, which is when it reads its settings."""
    for name, value in SERVER_DEFAULTS.items():
        os.environ.setdefault(name, value)


def lasting_server() -> str | None:
    """The configured server's API address, else that of a running `evalclimb serve`."""
    from prefect.settings import PREFECT_API_URL

    from evalclimb.deployments.local_server import running_server

    return PREFECT_API_URL.value() or running_server()


@contextmanager
def prefect_server() -> Iterator[None]:
    from prefect.settings import PREFECT_API_URL, temporary_settings

    if url := PREFECT_API_URL.value():
        _require_answer(url)
    if url := lasting_server():
        with temporary_settings({PREFECT_API_URL: url}):
            yield
        return
    with temporary_settings({PREFECT_API_URL: _temporary_server()}):
        try:
            yield
        finally:
            _wait_for_task_records()


def _require_answer(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ServiceError(
                f"The Prefect server at {url} does not answer ({error}). Start it, or "
                "unset PREFECT_API_URL to use a temporary one."
            )


@cache
def _temporary_server() -> str:
    """Starts one for the life of this process."""
    from evalclimb.api import temporary_server

    log.info("Starting a temporary Prefect server. `evalclimb serve` spares you this wait.")
    return temporary_server.start()


def _wait_for_task_records() -> None:
    """Task records travel as events, and a server that stops drops those on their way."""
    import httpx
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from evalclimb.tasks.step import recent_task_runs

    APILogWorker.drain_all(timeout=RECORDS_TIMEOUT_S)
    EventsWorker.drain_all(timeout=RECORDS_TIMEOUT_S)
    deadline = time.monotonic() + RECORDS_TIMEOUT_S
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while recent_task_runs and time.monotonic() < deadline:
            wanted = TaskRunFilter.model_validate({"id": {"any_": list(recent_task_runs)}})
            for run in client.read_task_runs(task_run_filter=wanted):
                if run.state and run.state.is_final():
                    recent_task_runs.remove(run.id)
            time.sleep(0.1 if recent_task_runs else 0)
