"""Runs, the variants that they tried, and the results of their steps."""

import uuid
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel, JsonValue

from evalclimb.errors import InputError
from evalclimb.frozen import Frozen, now
from evalclimb.store.store import Store
from evalclimb.store.table import Table
from evalclimb.variant import Effort, Variant

Saved = TypeVar("Saved", bound=BaseModel)
FINAL = "final"


class Run(Frozen):
    id: str
    command: str
    """The flow that started it: `run`, `climb`, `noise`, `validate` and so on."""
    name: str
    """The eval's name."""
    started_at: datetime
    case_set: str
    """The version of the case set."""
    baseline: str
    """The id of the variant that was on disk."""
    harness: dict[str, str]
    """A fingerprint for each thing that a resumed run needs unchanged."""
    options: dict[str, JsonValue] = {}
    """The flags that it was started with."""
    flow_run: str | None = None


class StoredVariant(Frozen):
    run: str
    id: str
    files: dict[str, str]
    model: str | None
    effort: Effort | None


class StoredResult(Frozen):
    run: str
    step: str
    saved_at: datetime
    result: JsonValue


RUNS = Table("runs", Run)
VARIANTS = Table("variants", StoredVariant)
RESULTS = Table("results", StoredResult)


def new_run_id(command: str) -> str:
    return f"{command}-{now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def find_run(store: Store, run: str | None = None, *commands: str) -> Run:
    """The run whose id is or uniquely holds `run`; else the latest of those commands."""
    runs = [found for found in store.read(RUNS) if not commands or found.command in commands]
    matches = [found for found in runs if run in found.id] if run else runs[-1:]
    if len(matches) == 1:
        return matches[0]
    wanted = " or ".join(commands) or "run"
    if not runs:
        raise InputError(f"The store at {store.url} holds no {wanted} yet.")
    recent = ", ".join(found.id for found in (matches or runs)[-5:])
    raise InputError(f"{run!r} does not name exactly one {wanted}. The latest: {recent}.")


def save_variant(store: Store, run: str, variant: Variant) -> str:
    store.append(VARIANTS, [StoredVariant(run=run, id=variant.id, **dict(variant))], run)
    return variant.id


def load_variants(store: Store, run: str) -> dict[str, Variant]:
    return {
        row.id: Variant(files=row.files, model=row.model, effort=row.effort)
        for row in store.read(VARIANTS, run)
    }


def save_result(store: Store, run: str, result: BaseModel, step: str = FINAL) -> None:
    """A `FINAL` result finishes the run. Results name cases by id, so `purge` leaves no text."""
    row = StoredResult(run=run, step=step, saved_at=now(), result=result.model_dump(mode="json"))
    store.append(RESULTS, [row], run)


def load_result(store: Store, run: str, model: type[Saved], step: str = FINAL) -> Saved | None:
    rows = [row for row in store.read(RESULTS, run) if row.step == step]
    return model.model_validate(rows[-1].result, extra="ignore") if rows else None
