"""One request of a user's code to a model API, and what has come of it."""

import hashlib
import json
import math
import re
import time
from contextlib import suppress

from evalclimb.engine.models.apis import CHAT, MALFORMED, OLD_LIMIT, SYSTEM_ROLES, api_at
from evalclimb.engine.models.faults import stream_fault
from evalclimb.engine.models.meter import Charge
from evalclimb.engine.models.model import Json
from evalclimb.engine.models.names import identify, same_model, served_name, usual_max_tokens
from evalclimb.engine.models.prices import is_priced, worst_usd
from evalclimb.engine.models.stops import known_stop
from evalclimb.ground.base.errors import (
    CallError,
    EvalclimbError,
    TransientError,
    WrongModelError,
)
from evalclimb.ground.base.frozen import fingerprint, now
from evalclimb.ground.formats.blocks import text_of
from evalclimb.ground.formats.messages import role_of
from evalclimb.ground.spec.evalfile import Price
from evalclimb.ground.spec.section import ModelSpec, ProviderName

_FREE_PATH = re.compile(r"/(count_tokens|input_tokens|moderations|files|conversations|cancel)\b")


class Call:
    def __init__(
        self, provider: ProviderName, method: str, path: str, raw: bytes, destination: object = None
    ) -> None:
        """`destination` is all but the body that decides the answer, such as the address."""
        self.path, self.raw = path, raw
        self.is_free = method != "POST" or bool(_FREE_PATH.search(path))
        self.api = None if self.is_free else api_at(path)
        self.digest = hashlib.sha256(raw).hexdigest()[:16]
        self.identity = fingerprint(destination, self.digest)
        self.body: Json = {}
        self.system = self.opening = ""
        self.messages: list[Json] = []
        """The conversation that was sent, until `Invocation` cuts it down to what is new."""
        with suppress(*MALFORMED, RecursionError):  # the provider says what is wrong with it
            self._read(dict(json.loads(raw)))
        self.length = len(self.messages)
        self.model = str(self.body.get("model") or path)
        maker = identify(self.model).maker
        self.provider: ProviderName = (
            "anthropic" if maker == "anthropic" else "openai" if maker else provider
        )
        """Whose prices apply: a proxy may serve one maker's models through another's API."""
        self.our_limit: int | None = None
        self.hides_usage = False
        """The stream's last chunk is there only because the gateway asked for it."""

        self.started_at, self.asked_at = now(), time.perf_counter()
        self.sent_at = self.heard_at = self.ended_at = math.inf
        """`heard_at` is when the provider's latest silence began."""
        self.answer: Json = {}
        self.received, self.content_type = bytearray(), ""
        """The answer as it came, until the call ends."""
        self.is_answered = self.is_abandoned = self.is_replayed = False
        self.charge = Charge()
        self.cost_usd: float | None = None
        self.fault: EvalclimbError | None = None

    def _read(self, body: Json) -> None:
        self.body = body
        turns = self.api.asked(body) if self.api else []
        given = [it["content"] for it in turns[:1] if it.get("role") in SYSTEM_ROLES]
        self.system = text_of(
            body.get("system") or body.get("instructions") or next(iter(given), "")
        )
        self.messages = [it for it in turns if it.get("role") not in SYSTEM_ROLES]
        self.opening = text_of(self.messages[0].get("content")) if self.messages else ""

    def new_messages(self) -> list[Json]:
        """Returns those that come after the model's last reply."""
        start = len(self.messages)
        while start and _is_input(self.messages[start - 1]):
            start -= 1
        return self.messages[start:]

    def said(self) -> list[Json]:
        with suppress(*MALFORMED):
            return self.api.said(self.answer) if self.api and not self.fault else []
        return []

    def repeats(self, other: "Call") -> bool:
        """A retry may differ in its settings, as when a client stops streaming."""
        mine, theirs = ((it.model, it.system, it.opening, it.length) for it in (self, other))
        return self.digest == other.digest or (self.length > 0 and mine == theirs)

    @property
    def limit(self) -> int | None:
        limits = [self.body.get(name) for name in (self.api.limits if self.api else ())]
        return max((limit for limit in limits if isinstance(limit, int)), default=None)

    @property
    def usual_limit(self) -> int:
        thinks = self.body.get("reasoning_effort") or self.body.get("reasoning")
        spec = ModelSpec(model=self.model, provider=self.provider)
        return usual_max_tokens(spec.model_copy(update={"effort": "high" if thinks else None}))

    def set_limit(self, tokens: int) -> None:
        assert self.api
        is_old = OLD_LIMIT in self.api.limits and identify(self.model).maker != "openai"
        given = [name for name in self.api.limits if self.body.get(name)]
        self._change(dict.fromkeys(given or [OLD_LIMIT if is_old else self.api.limits[0]], tokens))
        self.our_limit = tokens

    def ask_for_usage(self) -> None:
        """A stream of Chat Completions reports none unless it is asked to."""
        options = self.body.get("stream_options") or {}
        if self.api is CHAT and self.body.get("stream") and not options.get("include_usage"):
            self._change({"stream_options": options | {"include_usage": True}})
            self.hides_usage = True

    def _change(self, fields: Json) -> None:
        self.body |= fields
        self.raw = json.dumps(self.body).encode()

    def has_price(self, prices: dict[str, Price]) -> bool:
        spec = ModelSpec(model=self.model, provider=self.provider)
        return self.api is not None and is_priced(spec, prices)

    def worst_usd(self, prices: dict[str, Price], earlier_tokens: float) -> float:
        replies = self.body.get("n")
        written = (self.limit or 0) * (replies if isinstance(replies, int) else 1)
        return worst_usd(self.model, self.body, written, prices, self.provider, earlier_tokens)

    def hear(self) -> None:
        """Ends a silence, unless the code has given up: its retry is known by coming later."""
        if not self.fault:
            self.heard_at = time.perf_counter()

    def read_event(self, data: bytes) -> bool:
        """Takes in one event of a stream, and returns whether the user's code should get it."""
        assert self.api
        with suppress(*MALFORMED):  # such as `[DONE]`
            event = json.loads(data)
            if event.get("error") or event.get("type") == "error":
                self.answer["error"] = event.get("error") or event
            if event.get("type") != "ping":
                self.hear()
            self.api.add_event(self.answer, event)
            return not (self.hides_usage and event.get("usage") and not event.get("choices"))
        return True

    @property
    def stop_reason(self) -> str | None:
        with suppress(*MALFORMED):
            reason = self.api.stop_reason(self.answer) if self.api else None
            return "max_tokens" if known_stop(reason) == "max_tokens" else reason
        return None

    def check_answer(self, is_stream: bool, address: str) -> None:
        """Raises what is wrong with an answer that came with a status of 200."""
        if error := self.answer.get("error"):
            raise stream_fault(self.model, json.dumps({"error": error}))
        if not self.answer or (is_stream and not self.stop_reason and not self._has_final_usage):
            raise TransientError(f"The reply of {self.model} is not whole.")
        if known_stop(self.stop_reason) == "error":
            raise TransientError(f"{self.model} broke off its reply ({self.stop_reason}).")
        if not same_model(self.model, served := served_name(self.model, self.answer, address)):
            raise WrongModelError(f"Asked for {self.model}, but {served} answered.")

    @property
    def _has_final_usage(self) -> bool:
        """Some servers of Chat Completions give no reason for stopping."""
        return self.api is CHAT and "usage" in self.answer

    @property
    def can_be_replayed(self) -> bool:
        """An answer that names a container would let two trials work in the same one."""
        return bool(self.charge.usage) and not (self.fault or self.answer.get("container"))

    def cut_by_our_limit(self) -> CallError:
        return CallError(
            f"A reply of {self.model} reached {self.our_limit:,} tokens, the limit that budget_usd "
            "puts on a request that has none. Set a limit in the request."
        )

    def bill(self, prices: dict[str, Price]) -> None:
        with suppress(*MALFORMED):
            if self.api:
                self.charge.bill_answer(self.api, self.body, self.answer, prices, self.provider)
        if self.is_answered and self.charge.usage is None:
            self.charge.cost_usd, self.charge.lost = None, True
        self.cost_usd = self.charge.cost_usd


def _is_input(message: Json) -> bool:
    if "role" in message:
        return role_of(message) != "assistant"
    return str(message.get("type")).endswith("_output")
