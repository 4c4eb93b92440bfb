"""Adds up the calls of one trial, which is handed its meter along with its case."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from evalclimb.engine.models.apis import Api, marks_shared_prefix
from evalclimb.engine.models.gateway.record import ModelCall
from evalclimb.engine.models.gateway.replay import AttemptReplies
from evalclimb.engine.models.model import Json, Usage
from evalclimb.engine.models.prices import (
    STANDARD,
    Tier,
    at_steady_state,
    billed_model,
    cost_usd,
    hour_cache_usd,
    search_usd,
)
from evalclimb.engine.models.spend import total_usd
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.evalfile import Price
from evalclimb.ground.spec.section import ProviderName


@dataclass(eq=False)
class Tally:
    calls: int = 0
    unreported: int = 0
    usage: Usage | None = None
    cost_usd: float | None = 0.0
    steady_usd: float | None = 0.0
    """The cost at steady state: at the list price, and with the prompt cache warm."""
    batched: bool = False
    waited_s: float = 0
    """For room under a cap, or for the SDK to start: no part of a trial's latency."""

    def add(self, other: "Tally") -> None:
        self.waited_s += other.waited_s
        self.calls += other.calls
        self.unreported += other.unreported
        self.cost_usd = total_usd(self.cost_usd, other.cost_usd)
        self.steady_usd = total_usd(self.steady_usd, other.steady_usd or other.cost_usd)
        self.batched |= other.batched
        if other.usage:
            self.usage = self.usage + other.usage if self.usage else other.usage


@dataclass(eq=False)
class Charge(Tally):
    """One call. The caller fills in its usage and cost."""

    calls: int = 1
    lost: bool = False
    """No answer came, but the call may have been billed: its worst case stays held."""
    held_usd: float = 0
    held_calls: int = 0
    """These two are set aside under the caps while the call is in flight."""

    def bill(
        self,
        model: str,
        usage: Usage | None,
        prices: dict[str, Price],
        provider: ProviderName,
        tier: Tier = STANDARD,
    ) -> None:
        self.usage = usage
        if usage:
            self.cost_usd = cost_usd(model, usage, prices, provider, tier)
            self.steady_usd = cost_usd(model, at_steady_state(usage), prices, provider, tier)

    def bill_answer(
        self, api: Api, body: Json, answer: Json, prices: dict[str, Price], provider: ProviderName
    ) -> None:
        """Bills what an API's answer, whole or not, reports."""
        if not (usage := api.usage(answer)):
            return
        model = billed_model(str(body.get("model")), str(answer.get("model")), prices, provider)
        self.bill(model, usage, prices, provider, Tier.of(body, answer, answer["usage"]))
        if usage.cache_write_tokens and not marks_shared_prefix(body):
            self.steady_usd = self.cost_usd  # no other case's call would read what it wrote
        cached, searches = api.extras(answer)
        if (cached or searches) and self.cost_usd and self.steady_usd:
            fees_usd = searches * search_usd(model, provider)
            self.cost_usd += fees_usd + hour_cache_usd(model, cached, prices, provider)
            self.steady_usd += fees_usd


class Meter:
    """The calls of one attempt at a trial, or of one grading of it.

    `trial` and `stage` name the calls in the same way in every process, so that their answers can
    be found in a batch. `stage` changes once a result is stored, so another try gets new answers.
    """

    def __init__(self, trial: Hashable = None, stage: int = 0) -> None:
        self.trial, self._stage = trial, stage
        self.tally = Tally()
        self.recorded: list[ModelCall] = []
        """The calls that a user's code made through the gateway."""
        self.replies: AttemptReplies | None = None
        """Set within a climb's search, where those calls may be replayed."""
        self._requests: Counter[str] = Counter()
        self._waits, self._waiting_since = 0, 0.0

    def next_call_id(self, run: str, request: str) -> str:
        """Returns the id of a call. The same request made again, as for a vote, gets another."""
        self._requests[request] += 1
        return fingerprint(run, self.trial, self._stage, request, self._requests[request])

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Leaves the time spent in the block out of the trial's latency."""
        self._waits += 1
        if self._waits == 1:
            self._waiting_since = time.perf_counter()
        try:
            yield
        finally:
            if self._waits == 1:
                self.tally.waited_s = self.off_clock_s()
            self._waits -= 1

    def off_clock_s(self) -> float:
        """Returns the time that has been left out, with any wait that is going on."""
        ongoing_s = time.perf_counter() - self._waiting_since if self._waits else 0
        return self.tally.waited_s + ongoing_s
