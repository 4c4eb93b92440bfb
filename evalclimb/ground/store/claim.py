"""Lets one process at a time do a job on a store, on a disk or on S3, with no server.

Each contender writes a claim, then looks at the others. A live one keeps rewriting its claim,
so a dead one is known by its silence, and no two clocks are ever compared.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.frozen import Frozen, fingerprint
from evalclimb.ground.store.files import CLAIM, StoreFiles

BEAT_S = 3.0
MISSED_BEATS = 5


class Claim(Frozen):
    host: str
    pid: int
    process_started: float
    beat: int = 0

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


class BusyError(InputError):
    """A live process holds a claim that is in the way."""


@contextmanager
def claim(files: StoreFiles, job: str, beat_s: float = BEAT_S) -> Iterator[None]:
    """Raises `BusyError` if a live process holds the same job, which the message names."""
    name = f"{prefix_of(job)}{uuid.uuid4().hex}.json"
    mine = Claim(
        host=socket.gethostname(), pid=os.getpid(), process_started=psutil.Process().create_time()
    )
    done = threading.Event()

    def write(beat: int) -> None:
        with files.reachable():
            files.write(name, mine.model_copy(update={"beat": beat}).model_dump_json().encode())

    def keep_alive() -> None:
        while not done.wait(beat_s):
            with suppress(ServiceError):  # the job itself reports a store that stays away
                write(time.monotonic_ns())

    write(0)
    heart = threading.Thread(target=keep_alive, daemon=True)
    heart.start()
    try:
        with files.reachable():
            claims = files.find(CLAIM, "claims")
        rivals = [path for path in claims if prefix_of(job) in path and name not in path]
        if holder := live_holder(files, rivals, beat_s):
            raise BusyError(
                f"{job} is running, as {holder}. One runs at a time: wait for it, or stop it."
            )
        yield
    finally:
        done.set()
        heart.join()
        _remove(files, f"{files.root}/{name}")


def prefix_of(job: str) -> str:
    return f"claims/{fingerprint(job)}-"


def live_holder(files: StoreFiles, paths: list[str], beat_s: float = BEAT_S) -> Claim | None:
    """Returns the first live process among these claims, and removes those of dead ones."""
    for path in paths:
        holder = _read(files, path)
        if holder and _is_alive(files, path, holder, beat_s):
            return holder
        _remove(files, path)
    return None


def _is_alive(files: StoreFiles, path: str, holder: Claim, beat_s: float) -> bool:
    if holder.host == socket.gethostname():
        try:
            process = psutil.Process(holder.pid)
            same = abs(process.create_time() - holder.process_started) < 2  # ids are reused
            return bool(same and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False
    for _ in range(MISSED_BEATS):
        time.sleep(beat_s)
        if (latest := _read(files, path)) != holder:
            return latest is not None
    return False


def _read(files: StoreFiles, path: str) -> Claim | None:
    try:
        return Claim.model_validate_json(files.fs.cat_file(path), extra="ignore")
    except FileNotFoundError:
        return None


def _remove(files: StoreFiles, path: str) -> None:
    with suppress(OSError):  # a claim that is left behind goes silent
        files.fs.rm_file(path)
