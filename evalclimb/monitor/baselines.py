"""Runs that a person, or the first night, pinned under a name."""

from datetime import datetime

from evalclimb.frozen import Result, now
from evalclimb.store.store import Store
from evalclimb.store.table import Table


class Pin(Result):
    name: str
    run: str
    pinned_at: datetime


PINS = Table("pins", Pin)


def pin_run(store: Store, name: str, run: str) -> Pin:
    pin = Pin(name=name, run=run, pinned_at=now())
    store.append(PINS, [pin])
    return pin


def pins(store: Store) -> dict[str, Pin]:
    """The latest pin of each name. Earlier ones stay in the table, as its history."""
    return {pin.name: pin for pin in store.read(PINS)}
