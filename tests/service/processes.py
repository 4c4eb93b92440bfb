"""Starts and stops the real services of these tests, all on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

EVALCLIMB = [sys.executable, "-m", "evalclimb"]


def free_ports(count=1):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def wait_until(ready, what, seconds=240, errors=()):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(*errors):
            if found := ready():
                return found
        time.sleep(0.2)
    raise TimeoutError(f"Waited {seconds} s for {what}.")


@contextmanager
def running(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(part) for part in command], stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        kill_tree(process)


def kill_tree(process):
    """`kill -9` for a process that a test started, and for its children."""
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
