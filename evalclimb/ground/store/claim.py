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
from evalclimb.ground.store.store import Store

BEAT_S = 3.0
MISSED_BEATS = 5


class Claim(Frozen):
    host: str
    pid: int
    process_started: float
    beat: int = 0


@contextmanager
def claim(store: Store, job: str, beat_s: float = BEAT_S) -> Iterator[None]:
    """Raises `InputError` if a live process holds the same job, which the message names."""
    prefix = f"claims/{fingerprint(job)}-"
    name = f"{prefix}{uuid.uuid4().hex}.json"
    mine = Claim(
        host=socket.gethostname(), pid=os.getpid(), process_started=psutil.Process().create_time()
    )
    done = threading.Event()

    def write(beat: int) -> None:
        store.put(name, mine.model_copy(update={"beat": beat}).model_dump_json().encode())

    def keep_alive() -> None:
        while not done.wait(beat_s):
            with suppress(ServiceError):  # the job itself reports a store that stays away
                write(time.monotonic_ns())

    write(0)
    heart = threading.Thread(target=keep_alive, daemon=True)
    heart.start()
    try:
        for path in store.fs.glob(f"{store.root}/{prefix}*.json"):
            if not path.endswith(name):
                _displace(store, path, job, beat_s)
        yield
    finally:
        done.set()
        heart.join()
        _remove(store, f"{store.root}/{name}")


def _displace(store: Store, path: str, job: str, beat_s: float) -> None:
    holder = _read(store, path)
    if holder and _is_alive(store, path, holder, beat_s):
        raise InputError(
            f"{job} is running, as process {holder.pid} on {holder.host}. "
            "One runs at a time: wait for it, or stop it."
        )
    _remove(store, path)


def _is_alive(store: Store, path: str, holder: Claim, beat_s: float) -> bool:
    if holder.host == socket.gethostname():
        try:
            process = psutil.Process(holder.pid)
            same = abs(process.create_time() - holder.process_started) < 2  # ids are reused
            return bool(same and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False
    for _ in range(MISSED_BEATS):
        time.sleep(beat_s)
        if (latest := _read(store, path)) != holder:
            return latest is not None
    return False


def _read(store: Store, path: str) -> Claim | None:
    try:
        return Claim.model_validate_json(store.fs.cat_file(path), extra="ignore")
    except FileNotFoundError:
        return None


def _remove(store: Store, path: str) -> None:
    with suppress(OSError):  # a claim that is left behind goes silent
        store.fs.rm_file(path)
