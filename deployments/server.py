"""Starts, finds and stops our Prefect servers: `serve`'s, and the one that commands share.

A server is found through a record of its address and password, which only this user can read.
File locks say who is alive, since the system releases them however a process ends: the server locks
its record, and whoever keeps it running locks the `.users` file beside that. Removing the record
asks the server to stop.
"""

import atexit
import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit
from urllib.request import getproxies

from evalclimb.deployments.database import prefect_home
from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.frozen import Result, fingerprint

LOOPBACK = ("127.0.0.1", "localhost", "::1")
KEEP_VARIABLE = "EVALCLIMB_KEEP_SERVER_S"
DEFAULT_KEEP_S = 900
POLL_S = 0.25
STOP_TIMEOUT_S = 10
SERVE_RECORD = "serve.record"
_THIS_PROCESS = secrets.token_hex(8)
# Starting up builds many objects and frees few, so collecting garbage can wait.
_SCRIPT = "import gc; gc.disable(); from evalclimb.deployments.server_app import main; main()"


@dataclass(frozen=True)
class Server:
    api: str
    password: str | None
    """In Prefect's form, `user:password`."""
    is_new: bool = False
    """It was started just now, and takes some seconds to give its first answer."""


class Stopped(Result):
    stopped: int
    in_use: int
    """Servers that will end with the commands that are using them."""


def background_server() -> Server:
    """Finds or starts the shared server, and keeps it alive for as long as this process is."""
    keep_s = _keep_s()
    with _starting():
        record = _folder() / f"{_identity(keep_s)}.json"
        _use(record)
        password = f"evalclimb:{secrets.token_urlsafe()}"
        return _running(record) or _start(record, 0, password, keep_s)


def start_ui_server(port: int) -> Server:
    """Starts `serve`'s server, which ends with this process."""
    from prefect.settings import PREFECT_SERVER_API_AUTH_STRING

    password = PREFECT_SERVER_API_AUTH_STRING.value() or generated_password()
    with _starting():
        record = _folder() / SERVE_RECORD
        _use(record)
        return _running(record) or _start(record, port, password, keep_s=0)


def running_ui_server() -> Server | None:
    return _running(_folder() / SERVE_RECORD)


def stop_servers() -> Stopped:
    """Asks every background server to stop, and waits for those that no command is using."""
    stopped = in_use = 0
    for path in _folder().glob("*.json"):
        with suppress(FileNotFoundError), path.open() as record:
            path.unlink()
            if _lock(record, fcntl.LOCK_SH):
                continue  # its server has died already
            deadline = time.monotonic() + STOP_TIMEOUT_S
            while not (ended := _lock(record, fcntl.LOCK_SH)) and time.monotonic() < deadline:
                time.sleep(POLL_S)
            stopped, in_use = stopped + ended, in_use + (not ended)
    return Stopped(stopped=stopped, in_use=in_use)


def wait_until_unused(record: Path, keep_s: int, record_fd: int) -> None:
    """Returns, in the server's process, once the server should end.

    The record is removed while the `.users` file is locked, so no command finds an ending server.
    """
    last_used = time.monotonic()
    with record.with_suffix(".users").open("a") as users:
        while True:
            time.sleep(POLL_S)
            if not _lock(users, fcntl.LOCK_EX):
                last_used = time.monotonic()
            elif not os.fstat(record_fd).st_nlink:
                break
            elif time.monotonic() - last_used >= keep_s:
                record.unlink(missing_ok=True)
                break
            else:
                fcntl.flock(users, fcntl.LOCK_UN)
    if not keep_s and record.name != SERVE_RECORD:  # no other process knows this name
        record.with_suffix(".users").unlink(missing_ok=True)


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


def log_file() -> Path:
    return _folder() / "server.log"


def password_file() -> Path:
    return _folder() / "password"


def generated_password() -> str:
    """Returns `serve`'s password, which lasts so that a browser stays logged in after a restart."""
    return lasting_secret(password_file().name, prefix="evalclimb:")


def lasting_secret(name: str, prefix: str = "") -> str:
    """Returns a secret that is generated once, and kept where only this user can read it."""
    with _starting():
        file = _folder() / name
        file.touch(mode=0o600)
        if not file.read_text(encoding="utf-8").strip():
            file.write_text(f"{prefix}{secrets.token_urlsafe()}\n", encoding="utf-8")
        return file.read_text(encoding="utf-8").strip()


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


@contextmanager
def _starting() -> Iterator[None]:
    """Lets one command at a time look for a server and start it."""
    try:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with (_folder() / "start.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise ServiceError(
            f"Cannot start a Prefect server: {error}. Set PREFECT_HOME to a folder of your own."
        ) from None


@cache
def _use(record: Path) -> IO[str]:
    """Keeps a server running. The cache keeps the file open, and so locked."""
    users = record.with_suffix(".users").open("a")
    fcntl.flock(users, fcntl.LOCK_SH)
    return users


def _lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _running(path: Path) -> Server | None:
    """A dead server's port may be anyone's by now, so it is never tried."""
    with suppress(OSError), path.open() as record:
        if not _lock(record, fcntl.LOCK_SH):
            return Server(**json.load(record))
    return None


def _start(path: Path, port: int, password: str, keep_s: int) -> Server:
    """Starts a server, with a UI unless `port` is 0. A request simply waits until it is up."""
    from prefect.settings import get_current_settings

    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    with path.open("w") as record, _listen(port) as listener, log_file().open("a") as log:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = Server(f"{origin}/api", password)
        print(json.dumps(asdict(server)), file=record, flush=True)
        fcntl.flock(record, fcntl.LOCK_EX)
        bypass_proxy(server.api)  # the server also calls itself
        defaults = {
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,  # else any web page may call it
            "PREFECT_SERVER_UI_API_URL": "/api",  # else the UI asks port 4200, whatever its own
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(path.with_name("ui")),
            # Only the UI needs block types in advance, and registering them takes seconds.
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(bool(port)),
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": str(bool(port)),
        }
        settings = get_current_settings().to_environment_variables(exclude_unset=True)
        settings["PREFECT_HOME"] = str(prefect_home())
        settings["PREFECT_SERVER_API_AUTH_STRING"] = password
        inherited = [listener.fileno(), record.fileno()]
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SCRIPT, *map(str, [path, keep_s, *inherited])],
            cwd=path.parent,
            env=defaults | os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherited,
            umask=0o077,
            start_new_session=True,  # it outlives Ctrl-C, and records how the run ended
        )
    if not keep_s:
        atexit.register(_end, process, _use(path))
    return replace(server, is_new=True)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if not port:
            raise
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "with --port, or set PREFECT_API_URL if your Prefect server is there."
        ) from None


def _end(process: "subprocess.Popen[bytes]", users: IO[str]) -> None:
    users.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_TIMEOUT_S)
    process.kill()
