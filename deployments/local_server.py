"""A Prefect server with its UI on loopback, and the note by which other commands find it."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from evalclimb.deployments.database import create_database, prefect_home
from evalclimb.ground.base.errors import InputError, ServiceError

HOST = "127.0.0.1"
START_TIMEOUT_S = 180
STOP_TIMEOUT_S = 20


def running_server() -> str | None:
    """The API address of the server that `serve` started, if that is still up."""
    try:
        note = json.loads(_file("json").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    return note["api"] if psutil.pid_exists(note["pid"]) and answers(note["api"]) else None


@contextmanager
def local_server(port: int) -> Iterator[str]:
    """Gives the API address. The database is Prefect's usual one, as for the background one."""
    _require_free(port)
    api = f"http://{HOST}:{port}/api"
    settings = {
        "PREFECT_SERVER_UI_API_URL": "/api",  # else the UI asks port 4200, whatever its own
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page that the user opens may call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}",
    }
    _file("log").parent.mkdir(parents=True, exist_ok=True)
    create_database()
    with _file("log").open("wb") as log:
        # In a session of its own, it outlives Ctrl-C and records how the last runs ended.
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(port)],
            env=settings | dict(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        _wait_for(server, api)
        _file("json").write_text(json.dumps({"api": api, "pid": server.pid}), encoding="utf-8")
        yield api
    finally:
        _file("json").unlink(missing_ok=True)
        server.terminate()
        try:
            server.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "with --port, or set PREFECT_API_URL if your Prefect server is there."
        ) from None


def _wait_for(server: subprocess.Popen[bytes], api: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not answers(api):
        if server.poll() is not None or time.monotonic() > deadline:
            raise ServiceError(f"The Prefect server did not start. See {_file('log')}.")
        time.sleep(0.2)


def answers(api: str, timeout_s: float = 10) -> bool:
    try:
        # This is plain HTTP, and loading certificates takes longer than the request.
        health = httpx.get(f"{api}/health", timeout=timeout_s, trust_env=False, verify=False)
    except httpx.HTTPError:
        return False
    return health.is_success


def _file(suffix: str) -> Path:
    return prefect_home() / f"evalclimb-server.{suffix}"


if __name__ == "__main__":
    import uvicorn

    from evalclimb.deployments.server_app import create_app

    uvicorn.run(create_app(ephemeral=False), host=HOST, port=int(sys.argv[1]), log_level="warning")
