"""The Prefect server that commands start for themselves, and share until it has been idle.

It is found through a note with its address and password, which only this user can read. File locks
say who is alive, since the system releases them however a process ends: the server locks its note,
and each command locks the `.users` file beside it. Removing the note asks the server to stop.
"""

import atexit
import fcntl
import gc
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import IO

from evalclimb.deployments.database import create_database, prefect_home
from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.frozen import Result, fingerprint

KEEP_VARIABLE = "EVALCLIMB_KEEP_SERVER_S"
DEFAULT_KEEP_S = 900
POLL_S = 0.25
STOP_TIMEOUT_S = 10
_THIS_PROCESS = secrets.token_hex(8)


@dataclass(frozen=True)
class BackgroundServer:
    api: str
    password: str
    is_new: bool = False
    """It was started just now, and takes some seconds to give its first answer."""


class Stopped(Result):
    stopped: int
    in_use: int
    """Servers that will end with the commands that are using them."""


def background_server() -> BackgroundServer:
    """Finds or starts the server, and keeps it alive for as long as this process is."""
    keep_s = _keep_s()
    note = _folder() / f"{_identity(keep_s)}.json"
    try:
        note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        users = _use(note.with_suffix(".users"))
        with (note.parent / "start.lock").open("a") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            return _running(note) or _start(note, keep_s, users)
    except OSError as error:
        raise ServiceError(
            f"Cannot start a Prefect server: {error}. Set PREFECT_HOME to a folder of your own."
        ) from None


def stop_servers() -> Stopped:
    """Asks every background server to stop, and waits for those that no command is using."""
    stopped = in_use = 0
    for path in _folder().glob("*.json"):
        with suppress(FileNotFoundError), path.open() as note:
            path.unlink()
            if _lock(note, fcntl.LOCK_SH):
                continue  # its server has died already
            deadline = time.monotonic() + STOP_TIMEOUT_S
            while not (ended := _lock(note, fcntl.LOCK_SH)) and time.monotonic() < deadline:
                time.sleep(POLL_S)
            stopped, in_use = stopped + ended, in_use + (not ended)
    return Stopped(stopped=stopped, in_use=in_use)


def log_file() -> Path:
    return _folder() / "server.log"


def _folder() -> Path:
    return prefect_home() / "evalclimb"


def _keep_s() -> int:
    """A CI job should leave no process behind."""
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    given = os.environ.get(KEEP_VARIABLE) or str(0 if in_ci else DEFAULT_KEEP_S)
    if not given.isdecimal():
        raise InputError(f"{KEEP_VARIABLE}: {given!r} is not a number of seconds, such as 0 or 60.")
    return int(given)


def _identity(keep_s: int) -> str:
    """Commands share a server only if each would have started the same one."""
    import prefect
    from prefect.settings import get_current_settings

    if not keep_s:
        return _THIS_PROCESS
    settings = get_current_settings().server.to_environment_variables(exclude_unset=True)
    code = (sys.prefix, prefect.__version__, Path(__file__).stat().st_mtime)
    return fingerprint(socket.gethostname(), code, settings, keep_s)


@cache
def _use(path: Path) -> IO[str]:
    """The cache keeps the file open, and so locked."""
    users = path.open("a")
    fcntl.flock(users, fcntl.LOCK_SH)
    return users


def _lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _running(path: Path) -> BackgroundServer | None:
    """A dead server's port may be anyone's by now, so it is never tried."""
    with suppress(FileNotFoundError), path.open() as note:
        if not _lock(note, fcntl.LOCK_SH):
            return BackgroundServer(**json.load(note))
    return None


def _start(path: Path, keep_s: int, users: IO[str]) -> BackgroundServer:
    """The port is open from here on, so a request simply waits until the server is up."""
    from prefect.settings import get_current_settings

    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    with (
        path.open("w") as note,
        socket.create_server(("127.0.0.1", 0)) as listener,
        log_file().open("a") as log,
    ):
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = BackgroundServer(f"{origin}/api", f"evalclimb:{secrets.token_urlsafe()}")
        fcntl.flock(note, fcntl.LOCK_EX)
        print(json.dumps(asdict(server)), file=note, flush=True)
        settings = get_current_settings().to_environment_variables(exclude_unset=True) | {
            "PREFECT_HOME": str(prefect_home()),
            "PREFECT_SERVER_API_AUTH_STRING": server.password,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
            # Only the UI needs block types in advance, and registering them takes seconds.
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        }
        inherited = [listener.fileno(), note.fileno()]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, [path, keep_s, *inherited])],
            cwd=path.parent,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherited,
            umask=0o077,
            start_new_session=True,  # it outlives Ctrl-C, and records how the run ended
        )
    if not keep_s:
        atexit.register(_end, process, users)
    return BackgroundServer(server.api, server.password, is_new=True)


def _end(process: "subprocess.Popen[bytes]", users: IO[str]) -> None:
    users.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_TIMEOUT_S)
    process.kill()


def _serve(path: Path, keep_s: int, listener: int, note: int) -> None:
    """The server's own process."""
    users, migrating = (file.open("a") for file in (path.with_suffix(".users"), Path("db.lock")))
    gc.disable()  # starting up builds many objects and frees few
    import uvicorn

    from evalclimb.deployments.server_app import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with migrating:  # two servers that migrate one database at once would break it
                fcntl.flock(migrating, fcntl.LOCK_EX)
                create_database()
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            threading.Thread(target=self.stop_when_idle, daemon=True).start()

        def stop_when_idle(self) -> None:
            _wait_until_idle(path, keep_s, users, note)
            time.sleep(POLL_S)  # the last task records are still on their way to the recorder
            self.should_exit = True

    app = create_app(ephemeral=True)
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)
    Server(config).run([socket.socket(fileno=listener)])
    os._exit(0)  # a full interpreter shutdown would take a second more


def _wait_until_idle(path: Path, keep_s: int, users: IO[str], note: int) -> None:
    """The note goes while no command can lock `users`, so none finds a server that is ending."""
    last_used = time.monotonic()
    with users:
        while True:
            time.sleep(POLL_S)
            if not _lock(users, fcntl.LOCK_EX):
                last_used = time.monotonic()
            elif not os.fstat(note).st_nlink:
                break
            elif time.monotonic() - last_used >= keep_s:
                path.unlink(missing_ok=True)
                break
            else:
                fcntl.flock(users, fcntl.LOCK_UN)
    if not keep_s:  # no other process knows this name
        path.with_suffix(".users").unlink(missing_ok=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), *map(int, sys.argv[2:]))
