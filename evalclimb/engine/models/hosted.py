"""A model behind an API: one metered call, whichever provider answers it."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.apis import MALFORMED
from evalclimb.engine.models.attachments import ready_to_send
from evalclimb.engine.models.batches import BatchQueue
from evalclimb.engine.models.dialect import Dialect, refuses_the_size
from evalclimb.engine.models.ledger import Ledger
from evalclimb.engine.models.meter import Charge, Meter
from evalclimb.engine.models.model import Exchange, Json, Prompt, Reply, Usage
from evalclimb.engine.models.names import ANSWER_TOKENS, THINKING_TOKENS, identify, usual_max_tokens
from evalclimb.engine.models.prices import worst_usd
from evalclimb.engine.models.refusals import RefusalWatch
from evalclimb.engine.models.request_size import require_whole_prompt
from evalclimb.engine.models.spend import SPEND, Role
from evalclimb.engine.models.structured import (
    read_structured,
    schema_of,
    with_outline,
    with_outline_alone,
)
from evalclimb.ground.base.errors import (
    BadRequestError,
    BudgetError,
    CallError,
    FlaggedError,
    ServiceError,
    TransientError,
)
from evalclimb.ground.base.thinking import after_thinking
from evalclimb.ground.spec.section import ModelSpec

if TYPE_CHECKING:
    from evalclimb.engine.models.connection import Connection

# No model caches fewer than 512 tokens, and a token of English is about four bytes.
SHORTEST_CACHED_BYTES = 1500
FEWEST_REFUSALS = 5  # fewer could simply be cases that the API refuses
log = logging.getLogger("evalclimb")


class HostedModel:
    def __init__(
        self,
        connection: "Connection",
        spec: ModelSpec,
        role: Role,
        context: RunContext,
        ledger: Ledger,
        batches: BatchQueue | None,
    ) -> None:
        self._connection, self._spec, self._ledger = connection, spec, ledger
        self._role: Role = role
        self._batches = batches if batches and batches.takes(spec, role) else None
        self._prices = context.spec.prices
        self._case_files = context.store.case_files
        self._cache = _CacheWarmer()
        # A ladder's model that takes its probe and refuses the app's prompt loses only its round.
        answered = partial(has_answered, context, role, spec, with_probes=role == "app")
        self._refusals = RefusalWatch(FEWEST_REFUSALS, answered)
        self._ignores_schemas = False
        self._dialect, self._room = Dialect.of(spec.model), usual_max_tokens(spec)
        self._warnings = context.warnings

    async def complete(self, prompt: Prompt, meter: Meter | None = None) -> Reply:
        meter = meter or Meter()
        if prompt.attachments:
            with meter.off_the_clock():
                prompt = await asyncio.to_thread(ready_to_send, prompt, self._case_files)
        async with self._cache.turn(prompt, meter) as on_begin:
            with self._watching_for_refusals(prompt):
                try:
                    reply = await self._call_with_room(prompt, on_begin, meter)
                except FlaggedError:
                    self._warnings.log_once(
                        f"The provider's moderation turns away some requests of the {self._role}, "
                        "and each counts as a refusal."
                    )
                    return Reply(text="", stop_reason="refusal", cost_usd=0)
        asked_for = prompt.system if self._role == "app" else ""
        reply = reply.model_copy(update={"text": after_thinking(reply.text, asked_for)})
        schema = schema_of(prompt)
        if not schema or reply.stop_reason != "end_turn":
            return reply
        text = read_structured(reply.text, schema, prompt.labels)
        if text is None and not self._ignores_schemas:
            self._ignores_schemas = True
            log.warning(
                "The server at %s ignored the JSON schema that the %s's reply must fit, and %s "
                "wrote %.60r. Use a server with structured output.",
                *(self._connection.base_url, self._role, self._spec.model, reply.text),
            )
        return reply if text is None else reply.model_copy(update={"text": text})

    @contextmanager
    def _watching_for_refusals(self, prompt: Prompt) -> Iterator[None]:
        texts = (message.text for message in prompt.messages)
        request = (*texts, *(attachment.sha256 for attachment in prompt.attachments))
        self._refusals.began(request)
        try:
            yield
        except CallError as error:
            if not isinstance(error, TransientError):
                refusal = ServiceError(
                    f"Every call of the {self._role} is refused. {error}\nCorrect what it names. "
                    "`evalclimb doctor` tries each model with one small call."
                )
                self._refusals.refused(request, refusal)
            raise
        self._refusals.answered()

    async def _call_with_room(
        self, prompt: Prompt, on_begin: Callable[[], None], meter: Meter
    ) -> Reply:
        """Makes the call with the eval's limit on tokens, or else with room to think."""
        call = partial(self._call, prompt, on_begin, meter)
        limit = self._spec.token_limit or prompt.max_tokens
        short = None
        if not limit and self._room == ANSWER_TOKENS:
            short = await call(ANSWER_TOKENS)
            if not self._may_have_thought(short):
                return short
            self._room = THINKING_TOKENS
        try:
            return await call(limit or self._room)
        except BadRequestError as refusal:
            is_the_users = self._spec.token_limit or (limit and self._role == "app")
            if is_the_users or not refuses_the_size(str(refusal)):
                raise
            if not identify(self._spec.model).maker:  # a server with a small context
                self._room = ANSWER_TOKENS
            return short or await call(ANSWER_TOKENS)
        except BudgetError:
            if limit:
                raise
            # Near the cap the room shrinks, so that the last of a budget still buys calls. A reply
            # that this cuts off is the cap's doing, and never counts against the app.
            reply = short or await call(ANSWER_TOKENS)
            if reply.stop_reason == "max_tokens":
                raise
            return reply

    def _may_have_thought(self, reply: Reply) -> bool:
        """Returns whether a model that we do not know was cut off by a limit that we chose."""
        is_spent = not reply.text or reply.usage.output_tokens >= 0.9 * ANSWER_TOKENS
        is_unknown = not identify(self._spec.model).is_id
        return reply.stop_reason == "max_tokens" and is_spent and is_unknown

    async def _call(
        self, prompt: Prompt, on_begin: Callable[[], None], meter: Meter, max_tokens: int
    ) -> Reply:
        spec, request = self._spec, partial(self._request, prompt, max_tokens)
        if self._batches:
            return self._batches.reply_to(spec, self._role, request(), max_tokens, meter)

        def bound() -> float:
            return worst_usd(spec.model, request(), max_tokens, self._prices, spec.provider)

        async with self._ledger.charge(self._role, spec.model, bound, meter) as charge:
            connection, answer = await self._send(prompt, max_tokens, on_begin, charge)
            try:
                reply = connection.reply(answer, spec.model, max_tokens)
            except MALFORMED:
                charge.lost = True
                raise TransientError(f"The reply of {spec.model} is not whole.") from None
            if charge.usage is None:
                charge.cost_usd = None
        usage = charge.usage or Usage()
        if usage.cache_write_tokens and self._dialect.breakpoints is None:
            self._dialect.breakpoints = True
        if not identify(spec.model).maker:
            require_whole_prompt(spec.model, prompt, usage)
        return reply.model_copy(update={"usage": usage, "cost_usd": charge.cost_usd})

    def _request(self, prompt: Prompt, max_tokens: int) -> Json:
        spec, dialect = self._spec, self._dialect
        if not dialect.schemas:
            prompt = with_outline_alone(prompt)
        elif spec.base_url:
            prompt = with_outline(prompt)
        connection = self._connection.speaking(dialect)
        return connection.request(spec, prompt, max_tokens, dialect) | spec.passed_on

    async def _send(
        self, prompt: Prompt, max_tokens: int, on_begin: Callable[[], None], charge: Charge
    ) -> tuple["Connection", Json]:
        """Sends the request, and sends it again if a refusal, which is free, asks for a change."""
        while True:
            connection = self._connection.speaking(self._dialect)
            exchange = Exchange(self._request(prompt, max_tokens), max_tokens, on_begin)
            try:
                await connection.send(exchange)
                return connection, exchange.answer or {}
            except FlaggedError:
                raise
            except (BadRequestError, ServiceError) as refusal:
                self._dialect.learn_from(str(refusal))
                if exchange.answer or self._request(prompt, max_tokens) == exchange.body:
                    raise
            finally:
                body, answer, provider = exchange.body, exchange.answer, self._spec.provider
                with suppress(*MALFORMED):
                    charge.bill_answer(connection.api, body, answer or {}, self._prices, provider)
                charge.lost = exchange.lost or (answer is not None and charge.usage is None)


def has_answered(
    context: RunContext, role: Role, spec: ModelSpec, with_probes: bool = True
) -> bool:
    """Returns whether the store shows that a model has answered in this role, in this run."""
    rows = [row for row in context.store.read(SPEND, context.run) if with_probes or not row.probe]
    ours = [row for row in rows if (row.role, row.model) == (role, spec.model)]
    return any(row.input_tokens or row.output_tokens or row.cost_usd is None for row in ours)


class _CacheWarmer:
    """Sends the first call with a long prefix alone.

    A cache entry can be read only once the answer that writes it has begun, so calls that start
    together would each pay for writing it.
    """

    def __init__(self) -> None:
        self._begun: dict[str, asyncio.Event] = {}

    @asynccontextmanager
    async def turn(self, prompt: Prompt, meter: Meter) -> AsyncIterator[Callable[[], None]]:
        """Waits for the first call, and gives what that one calls when its answer begins."""
        prefix = json.dumps(prompt.tools) + prompt.system if prompt.tools else prompt.system
        begun = asyncio.Event()
        if prefix in self._begun:
            with meter.off_the_clock():
                await self._begun[prefix].wait()
        elif len(prefix.encode(errors="replace")) >= SHORTEST_CACHED_BYTES:
            self._begun[prefix] = begun
        try:
            yield begun.set
        finally:
            begun.set()
