"""Spreads a step's trials over Dask workers, within the run's concurrency and budget.

Each worker gets a lane: some of the cases, with a share of both caps. What a lane leaves undone,
because its worker died or its share ran out, is dealt again with what is then left of the budget.
"""

import asyncio
import logging
import math
import uuid
from dataclasses import replace

from evalclimb.engine.context.budget import Amount
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.ledger import budget_left
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.runner import Work
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base import progress
from evalclimb.ground.base.errors import BudgetError, InputError, ServiceError
from evalclimb.ground.store.runs import RUNS
from evalclimb.tasks.score import run_shards
from evalclimb.tasks.step import WithheldError, step

try:
    from distributed import Event, KilledWorker, get_client, get_worker
    from prefect_dask import PrefectDaskClient
except ImportError:
    raise InputError('dask: this needs the dask extra: pip install ".[dask]"') from None

log = logging.getLogger("evalclimb")

MOST_DEALS = 6
CONNECT_TIMEOUT_S = 10
WATCH_S = 0.5


class LaneLostError(Exception):
    """The lane's worker died."""


class Lane:
    """A plain class, because Prefect would walk through a dataclass's keys at every call."""

    def __init__(self, context: RunContext, work: Work) -> None:
        self.context, self.work = context, work
        self.id = f"evalclimb-{uuid.uuid4().hex}"


async def spread(run: LoadedRun, work: Work) -> None:
    context, before = run.context, dict(run.scores)
    assert context.spec.dask
    address, most_lanes = context.spec.dask.address, context.spec.concurrency

    def is_missing(key: TrialKey) -> bool:
        return run.scores.get(key) == before.get(key) or run.scores[key].pending

    async with await _connect(address) as client:
        with progress.track(work.label, len(work.keys)) as advance:
            for _ in range(MOST_DEALS):
                workers = (await _workers(client, context))[:most_lanes]
                lanes = deal(context, work, len(workers))
                undone = await _run_lanes(client, dict(zip(workers, lanes, strict=False)))
                run.reread_scores()
                keys = [key for lane in undone for key in lane.work.keys if is_missing(key)]
                advance(len(work.keys) - len(keys))
                work = replace(work, keys=keys, partly_scored=True)
                if not keys:
                    return
                if spent_up := [end for end in undone.values() if isinstance(end, BudgetError)]:
                    if len(lanes) == 1:
                        raise spent_up[0]
                    most_lanes = 1  # only a lane with the whole rest can tell that none is left
    raise ServiceError(f"The workers of {address} keep dying. See their logs.", next_step="resume")


def deal(context: RunContext, work: Work, most: int) -> list[Lane]:
    """A case's trials share a lane, so that its variants' latencies come from one machine."""
    places = {id_: n for n, id_ in enumerate(dict.fromkeys(key.case_id for key in work.keys))}
    count = min(most, len(places))
    usd, calls = (
        max(left, 0) / count if math.isfinite(left) else 0 for left in budget_left(context)
    )
    lanes = []
    for number in range(count):
        slots = len(range(number, context.spec.concurrency, count))
        allowance = Amount(usd=usd, calls=int(calls))
        share = context.with_settings(concurrency=slots).with_allowance(allowance)
        own = [key for key in work.keys if places[key.case_id] % count == number]
        lanes.append(Lane(share, replace(work, keys=own)))
    return lanes


async def _connect(address: str) -> PrefectDaskClient:
    try:
        client: PrefectDaskClient = await PrefectDaskClient(
            address, asynchronous=True, set_as_default=False, timeout=CONNECT_TIMEOUT_S
        )
    except ValueError as error:
        raise InputError(f"dask.address: {address!r}: {error}. Write tcp://host:port.") from None
    except OSError:
        raise ServiceError(
            f"The Dask scheduler at {address} does not answer. Start it, or remove `dask:`."
        ) from None
    return client


async def _workers(client: PrefectDaskClient, context: RunContext) -> list[str]:
    try:
        await client.wait_for_workers(1, timeout=context.spec.faults.silence_s)
    except TimeoutError:
        raise ServiceError(
            "The Dask scheduler has no worker. Start one with `dask worker`."
        ) from None
    return list(await client.nthreads())


async def _run_lanes(client: PrefectDaskClient, lanes: dict[str, Lane]) -> dict[Lane, Exception]:
    """Gives the lanes that a new deal may finish. Any other error ends the step at once."""
    undone: dict[Lane, Exception] = {}

    async def follow(number: int, worker: str, lane: Lane) -> None:
        task = _run_lane.named(f"{lane.work.label} (worker {number})").with_options(retries=0).task
        try:
            await client.submit(task, lane, key=lane.id, workers=[worker], allow_other_workers=True)
        except (WithheldError, KilledWorker) as ended:
            error = ended.error if isinstance(ended, WithheldError) else ended
            if isinstance(error, LaneLostError | KilledWorker):
                log.warning("A Dask worker died. The others take over its unfinished trials.")
            elif not isinstance(error, BudgetError):
                raise error from None
            undone[lane] = error
        await Event(lane.id, client).clear()

    await asyncio.gather(*(follow(n, *pair) for n, pair in enumerate(lanes.items(), 1)))
    return undone


@step("run a lane")
async def _run_lane(lane: Lane) -> None:
    # Dask reruns a dead worker's task elsewhere, where it would spend its share a second time.
    started = Event(lane.id, get_client())
    if started.is_set():
        raise LaneLostError
    started.set()
    if not lane.context.store.read(RUNS, lane.context.run):
        raise InputError(
            f"A Dask worker cannot see the store at {lane.context.store.url}. Use s3://."
        )
    run = LoadedRun(lane.context, lane.context.run)
    work = asyncio.create_task(run_shards(run, lane.work))
    # Dask cannot stop a running task. It only marks it, once nobody waits for it any more.
    state = get_worker().state.tasks[lane.id]
    while not work.done():
        if state.state == "cancelled":
            work.cancel()
        await asyncio.wait([work], timeout=WATCH_S)
    await work
