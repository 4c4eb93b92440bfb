"""Message Batches: calls at half the price, answered within a day.

A step runs its trials in passes. A call whose answer has not come raises `NotYetError` and joins
the queue; between passes the queue is submitted and awaited. A call's id follows from its trial
and its request, so a later pass, or a later process, finds the same answer.
"""

import asyncio
import json
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.faults import stream_fault
from evalclimb.engine.models.ledger import budget_left, over_budget
from evalclimb.engine.models.meter import Charge, Meter, Tally
from evalclimb.engine.models.model import Json, Reply, Usage
from evalclimb.engine.models.prices import worst_usd
from evalclimb.engine.models.providers import PROVIDERS, connect
from evalclimb.engine.models.spend import SPEND, Role, SpendRow
from evalclimb.ground.base.errors import CallError, EvalclimbError, ServiceError, TransientError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Frozen, fingerprint, now
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.ground.store.table import Table

if TYPE_CHECKING:
    from evalclimb.engine.models.connection import Connection

BATCH = "batch"
"""The option that marks a run whose calls go in batches."""
PRICE_FACTOR = 0.5
MOST_CALLS, MOST_BYTES = 100_000, 200_000_000  # the API takes 256 MB
FIRST_POLL_S, LONGEST_POLL_S = 0.1, 30
CLOCK_SKEW, LONGEST_UPLOAD = timedelta(minutes=5), timedelta(hours=1)
NEW_FOR_S = 20  # a batch that was just made may not be found yet
log = logging.getLogger("evalclimb")

Answered = TypeVar("Answered")


class NotYetError(Exception):
    """The call waits for a batch. Its trial goes on in a later pass."""


class _GoneError(ServiceError):
    """The API no longer has a batch's results. It keeps them for 29 days."""

    def __init__(self) -> None:
        super().__init__("The batch's results are gone.")


class Submission(Frozen):
    """A batch. Its row is stored before it is sent, and again once the API has given its id."""

    run: str
    key: str
    at: datetime
    role: Role
    model: str
    base_url: str | None
    calls: tuple[str, ...]
    batch_id: str | None = None


SUBMISSIONS = Table("batches", Submission)


class _Call(NamedTuple):
    body: Json
    worst_usd: float
    size: int


class _Result(NamedTuple):
    outcome: Reply | EvalclimbError
    charge: Charge


_NO_RESULT = TransientError("No batch brought a result for this call.")


def can_batch(spec: ModelSpec) -> bool:
    return not spec.is_local and PROVIDERS[spec.provider].has_batches


def open_submissions(context: RunContext) -> list[Submission]:
    """Returns the run's batches that have not been collected and paid for."""
    paid = {row.batch for row in context.store.read(SPEND, context.run) if row.role}
    return [submission for submission in submissions(context) if submission.key not in paid]


def submissions(context: RunContext) -> list[Submission]:
    rows = sorted(
        context.store.read(SUBMISSIONS, context.run), key=lambda r: (r.at, bool(r.batch_id))
    )
    return list({row.key: row for row in rows}.values())


class BatchQueue:
    """The batches of one step, for the roles that go through them."""

    def __init__(self, context: RunContext, roles: set[Role]) -> None:
        self._roles = roles
        self._context, self._spec = context, context.spec
        self._queued: dict[tuple[Role, str, str | None], dict[str, _Call]] = defaultdict(dict)
        self._queued_bytes: Counter[Hashable] = Counter()
        self.waiting: set[Hashable] = set()
        """The trials that have a call in the queue."""
        self._results: dict[str, _Result] = {}
        self._tries: Counter[str] = Counter()
        self._unpaid: dict[str, Submission] = {}

    def takes(self, spec: ModelSpec, role: Role) -> bool:
        return role in self._roles and can_batch(spec)

    def reply_to(
        self, spec: ModelSpec, role: Role, body: Json, max_tokens: int, meter: Meter
    ) -> Reply:
        """Returns a call's answer, or queues the call. Expired and errored ones go again."""
        call_id = meter.next_call_id(self._context.run, fingerprint(role, body))
        outcome, charge = self._results.get(call_id) or (_NO_RESULT, Charge())
        if (
            isinstance(outcome, TransientError)
            and self._tries[call_id] <= self._spec.faults.retries
        ):
            # Attachments would fill the memory, so a call past one batch waits for a later pass.
            if self._queued_bytes[queue := (role, spec.model, spec.base_url)] <= MOST_BYTES:
                worst = PRICE_FACTOR * worst_usd(spec.model, body, max_tokens, self._spec.prices)
                call = self._queued[queue][call_id] = _Call(body, worst, len(json.dumps(body)))
                self._queued_bytes[queue] += call.size
            self.waiting.add(meter.trial)
            raise NotYetError
        meter.tally.add(charge)
        if isinstance(outcome, Reply):
            return outcome
        raise CallError(str(outcome)) if isinstance(outcome, TransientError) else outcome

    async def pick_up(self) -> None:
        """Takes in what the run's earlier batches answered, and waits for those still running."""
        self._unpaid = {
            submission.key: submission for submission in open_submissions(self._context)
        }
        for submission in submissions(self._context):
            if submission.batch_id and submission.key not in self._unpaid:
                with suppress(_GoneError):
                    found = (await self._download(submission)).items()
                    self._results |= {i: r for i, r in found if isinstance(r.outcome, Reply)}
        await self._collect()

    async def run(self) -> None:
        """Submits as much of the queue as the cap allows, and waits for the results."""
        usd, calls = budget_left(self._context)
        for (role, model, base_url), queued in self._queued.items():
            fitting = _fitting(queued, usd, calls)
            usd, calls = usd - sum(c.worst_usd for c in fitting.values()), calls - len(fitting)
            if fitting:
                await self._submit(role, model, base_url, fitting)
        self._queued.clear()
        self._queued_bytes.clear()
        self.waiting.clear()
        if not self._unpaid:
            raise over_budget(self._context, "budget_usd" if calls >= 1 else "budget_calls")
        await self._collect()

    def warn_of_uncollected(self) -> None:
        """Names each batch that goes on at the API after this command has stopped."""
        for submission in self._unpaid.values():
            calls = counted(len(submission.calls), "call")
            state = (
                f"The batch {submission.batch_id} ({calls}) is still with the API, and will"
                if submission.batch_id
                else f"A batch of {calls} may have reached the API, and would then"
            )
            log.warning(
                "%s be billed. A resume collects it; to cancel it, use the provider's console.",
                state,
            )

    async def _submit(
        self, role: Role, model: str, base_url: str | None, calls: dict[str, _Call]
    ) -> None:
        """Holds the batch's worst case against the cap until its results have come."""
        store, run, key = self._context.store, self._context.run, uuid.uuid4().hex
        submission = Submission(
            run=run, key=key, at=now(), role=role, model=model, base_url=base_url, calls=(*calls,)
        )
        worst = sum(call.worst_usd for call in calls.values())
        held = SpendRow(run=run, at=now(), batch=key, held_usd=worst, held_calls=len(calls))
        store.append(SUBMISSIONS, [submission], run)
        store.append(SPEND, [held], run)
        self._unpaid[key] = submission
        self._tries.update(calls.keys())
        requests = [{"custom_id": call_id, "params": call.body} for call_id, call in calls.items()]
        async with self._connected(submission) as connection:
            try:
                with connection.classing_faults(model):
                    batch = await connection.client.messages.batches.create(requests=requests)
            except TransientError as error:
                log.warning("The batch may not have arrived: %s", error)
                await asyncio.sleep(error.retry_after_s or self._spec.faults.backoff_s)
            except EvalclimbError as error:
                self._pay(submission, {})
                advice = "\nA server that has no Message Batches needs `batch` to be off."
                error.args = (f"The batch was refused. {error}{advice}",)
                raise
            else:
                self._store_id(submission, batch.id)

    def _store_id(self, submission: Submission, batch_id: str) -> None:
        named = self._unpaid[submission.key] = submission.model_copy(update={"batch_id": batch_id})
        self._context.store.append(SUBMISSIONS, [named], self._context.run)

    async def _collect(self) -> None:
        for submission in [it for it in self._unpaid.values() if not it.batch_id]:
            await self._find(submission)
        for submission in list(self._unpaid.values()):
            try:
                results = await self._await_results(submission) if submission.batch_id else {}
            except _GoneError:
                self._give_up(submission)
            else:
                self._pay(submission, results)
                self._results |= results

    def _give_up(self, submission: Submission) -> None:
        """Closes a batch that is gone. It may have been billed, so its worst case stays held."""
        gone = f"The API does not have the results of the batch {submission.batch_id}"
        if self._tries[submission.calls[0]]:  # it was just made, so another would fare no better
            raise ServiceError(f"{gone}, which it has just accepted.", next_step="resume")
        log.warning("%s, so its calls are made again. It keeps results for 29 days.", gone)
        run, role = self._context.run, submission.role
        closed = SpendRow(
            run=run, at=now(), batch=submission.key, role=role, model=submission.model
        )
        self._context.store.append(SPEND, [closed], run)
        del self._unpaid[submission.key]

    async def _find(self, submission: Submission) -> None:
        """Looks for a batch whose id never came back, by its time and its size."""
        known = {row.batch_id for row in self._context.store.read(SUBMISSIONS)}

        async def look(connection: "Connection") -> None:
            alike = []
            async for batch in connection.client.messages.batches.list(limit=100):  # newest first
                if batch.created_at < submission.at - CLOCK_SKEW:
                    break
                size = sum(batch.request_counts.to_dict().values())
                apart = abs(batch.created_at - submission.at)
                is_alike = size == len(submission.calls) and apart < LONGEST_UPLOAD
                if is_alike and batch.id not in known:
                    alike.append((apart, batch.id))
            if alike:
                self._store_id(submission, min(alike)[1])

        await self._patiently(submission, look)

    async def _await_results(self, submission: Submission) -> dict[str, _Result]:
        calls = counted(len(submission.calls), "call")
        log.info(
            "Waiting for the batch %s: %s of the %s.", submission.batch_id, calls, submission.role
        )

        async def has_ended(connection: "Connection") -> bool:
            batch = await connection.client.messages.batches.retrieve(submission.batch_id)
            return bool(batch.processing_status == "ended")

        wait_s = FIRST_POLL_S
        while not await self._patiently(submission, has_ended):
            await asyncio.sleep(wait_s)
            wait_s = min(1.5 * wait_s, LONGEST_POLL_S)
        return await self._download(submission)

    async def _download(self, submission: Submission) -> dict[str, _Result]:
        ours = set(submission.calls)

        async def read(connection: "Connection") -> dict[str, _Result]:
            batches = connection.client.messages.batches
            batch = await batches.retrieve(submission.batch_id)
            if batch.archived_at or not batch.results_url:
                raise _GoneError
            return {
                line.custom_id: self._read(connection, submission.model, line.result.to_dict())
                async for line in await batches.results(submission.batch_id)
                if line.custom_id in ours
            }

        return await self._patiently(submission, read)

    def _read(self, connection: "Connection", model: str, result: Json) -> _Result:
        charge = Charge(batched=True)
        if result["type"] == "errored":
            return _Result(stream_fault(model, json.dumps(result["error"])), charge)
        if result["type"] != "succeeded":
            return _Result(TransientError(f"The call was {result['type']} in its batch."), charge)
        usage = connection.api.usage(result["message"]) or Usage()
        charge.bill(model, usage, self._spec.prices, "anthropic")
        charge.cost_usd = charge.cost_usd and PRICE_FACTOR * charge.cost_usd
        try:
            reply = connection.reply(result["message"], model)
        except TransientError as error:
            return _Result(error, charge)
        known: dict[str, object] = {
            "usage": usage,
            "cost_usd": charge.cost_usd,
            "turn": (),
            "batched": True,
        }
        return _Result(reply.model_copy(update=known), charge)

    def _pay(self, submission: Submission, results: dict[str, _Result]) -> None:
        """Stores the batch's cost and frees what it held, in one row, so that it counts once."""
        store, run, total = self._context.store, self._context.run, Tally()
        for result in results.values():
            total.add(result.charge)
        held = [row for row in store.read(SPEND, run) if row.batch == submission.key]
        paid = SpendRow(
            run=run,
            at=now(),
            batch=submission.key,
            role=submission.role,
            model=submission.model,
            calls=total.calls,
            cost_usd=total.cost_usd,
            held_usd=-sum(row.held_usd for row in held),
            held_calls=-sum(row.held_calls for row in held),
            **dict(total.usage or Usage()),
        )
        store.append(SPEND, [paid], run)
        del self._unpaid[submission.key]

    async def _patiently(
        self, submission: Submission, ask: Callable[["Connection"], Awaitable[Answered]]
    ) -> Answered:
        """Asks the batches API, which is free, until an outage has lasted `faults.silence_s`."""
        faults, started = self._spec.faults, time.monotonic()
        async with self._connected(submission) as connection:
            while True:
                try:
                    with connection.classing_faults(submission.model):
                        return await ask(connection)
                except TransientError as error:
                    if time.monotonic() - started > faults.silence_s:
                        raise ServiceError(str(error), next_step="resume") from None
                    await asyncio.sleep(max(error.retry_after_s or 0, faults.backoff_s))
                except EvalclimbError as error:
                    status = getattr(error.__context__, "status_code", None)
                    if not submission.batch_id or status not in (404, 410):
                        raise
                    if (now() - submission.at).total_seconds() > min(NEW_FOR_S, faults.silence_s):
                        raise _GoneError from None
                    await asyncio.sleep(faults.backoff_s)

    def _connected(self, submission: Submission) -> "aclosing[Connection]":
        spec = ModelSpec(model=submission.model, base_url=submission.base_url)
        return aclosing(connect(spec, self._context.spec, self._context.credentials))


def _fitting(queued: dict[str, _Call], usd: float, calls: float) -> dict[str, _Call]:
    """Returns the first calls that fit both the cap, at their worst, and one batch."""
    fitting: dict[str, _Call] = {}
    size = 0
    for call_id, call in queued.items():
        usd, size = usd - call.worst_usd, size + call.size
        if usd < 0 or size > MOST_BYTES or len(fitting) + 1 > min(calls, MOST_CALLS):
            break
        fitting[call_id] = call
    return fitting
