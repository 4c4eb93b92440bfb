"""A Prefect server that lives as long as the command that started it.

Prefect's own temporary server dies of the terminal's Ctrl-C before it can record how the run
ended, and outlives a `kill -9`. This one has its own session, and stops when its input closes.
"""

import atexit
import fcntl
import gc
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from evalclimb.errors import ServiceError

STOP_TIMEOUT_S = 5


def start() -> str:
    """Gives the API address once the server answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            # By default any web page that the user opens may call the API.
            env={"PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin, **os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    atexit.register(_stop, server)
    assert server.stdout
    if not server.stdout.readline():
        raise ServiceError(
            f"The temporary Prefect server did not start; see {_log_file()}. If its database "
            "belongs to another version of Prefect, set PREFECT_HOME to a new folder."
        )
    return f"{origin}/api"


def _stop(server: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        server.communicate(timeout=STOP_TIMEOUT_S)
    server.kill()


def _log_file() -> Path:
    return Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser() / "evalclimb-temp.log"


def _serve(listener: socket.socket) -> None:
    _log_file().parent.mkdir(parents=True, exist_ok=True)
    ready, log = os.fdopen(os.dup(1), "w"), _log_file().open("a")
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    gc.disable()  # starting up builds many objects and frees few
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two servers that migrate one new database at once would break it.
            fcntl.flock(log, fcntl.LOCK_EX)
            await super().startup(sockets)
            fcntl.flock(log, fcntl.LOCK_UN)
            gc.freeze()
            gc.enable()
            if self.started:
                print("ready", file=ready, flush=True)

    app = create_app(ephemeral=True, final=True)
    server = Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0)  # a full interpreter shutdown would keep the command waiting for a second


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
