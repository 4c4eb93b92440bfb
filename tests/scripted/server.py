"""The server itself: routes, keys, faults on the wire, and Message Batches."""

import asyncio
import inspect
import json
import re
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from tests.scripted import responses
from tests.scripted.chat import ChatApi, chunks_of
from tests.scripted.messages import MessagesApi, as_aws_frame, as_sse, events_of
from tests.scripted.openai_rules import OpenAi
from tests.scripted.script import (
    DROP,
    END_EARLY,
    EXPIRE,
    HANG,
    PINGS,
    Fail,
    FailMidway,
    RejectedError,
    Request,
    Say,
    as_say,
    error_body,
    require,
    tokens_in,
)

PROBE = "This is a test of the connection."
_OF_OPENAI = ("/v1/chat/", "/v1/responses", "/v1/embeddings")


@dataclass
class Batch:
    id: str
    items: list
    headers: dict
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    polls: int = 0
    results: list | None = None
    unseen_for: int = 0
    """How many polls do not find it."""
    is_archived: bool = False
    """Its results have gone, as they do after 29 days."""


class ScriptedServer:
    """Set `script` to a function, sync or async, from a `Request` to a reply."""

    def __init__(self):
        self.script = lambda request: "ok"
        self.requests = []
        """Those that reached the script."""
        self.rejected = []
        """The rule that each other request broke."""
        self.probes = []
        self.probe_script = lambda request: {"ready": True}
        """Answers the one call with which a run tries a role, so that no other script need."""
        self.in_flight = self.most_in_flight = 0
        self.apis = {"messages", "chat"}
        self.thinking_tokens = 0
        """What a model that thinks by default spends on it. With None, it sends no block."""
        self.recases_enums = False
        self.refuses_schemas = None
        """What the Messages API says to any schema, as Bedrock or a policy on Vertex may."""
        self.openai = OpenAi()
        self.messages, self.chat = MessagesApi(self), ChatApi(self.openai)
        self.responses = responses.ResponsesApi(self.openai)
        self.billed = []
        """The model and the usage of each answer outside a batch, whether or not it arrived."""
        self.batches = {}
        self.batch_has_ended = lambda batch: True
        self.after_submission = lambda batch: None
        """May return `DROP` or `HANG`, which keeps the batch's id from the client."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**26, middlewares=[self._guard])
        app.router.add_post("/v1/messages", self._message)
        app.router.add_post("/model/{model}/{verb}", self._message)
        app.router.add_post("/v1/chat/completions", self._completion)
        app.router.add_post("/v1/responses", self._response)
        app.router.add_post("/v1/embeddings", self._embedding)
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        app.router.add_post("/v1/messages/batches", self._submit)
        app.router.add_get("/v1/messages/batches", self._list)
        app.router.add_get("/v1/messages/batches/{id}", self._poll)
        app.router.add_get("/v1/messages/batches/{id}/results", self._results)
        app.router.add_post("/{path:(?!.*(messages|completions)$).*}", self._app)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    @web.middleware
    async def _guard(self, http, handler):
        if http.path.startswith(("/v1/messages", "/model/", *_OF_OPENAI)):
            if ("chat" if http.path.startswith(_OF_OPENAI) else "messages") not in self.apis:
                raise web.HTTPNotFound
            if not (http.headers.get("x-api-key") or http.headers.get("authorization")):
                return _failure(Fail(401, message="a key is required"))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return await handler(http)
        except RejectedError as broken:
            self.rejected.append(str(broken))
            return _failure(Fail(broken.status, message=str(broken)))
        finally:
            self.in_flight -= 1

    async def _reply_to(self, request):
        is_probe = PROBE in str(request.body.get("messages") or request.body.get("input"))
        (self.probes if is_probe else self.requests).append(request)
        reply = (self.probe_script if is_probe else self.script)(request)
        return await reply if inspect.isawaitable(reply) else reply

    async def _message(self, http):
        request = await _read(http)
        if on_bedrock := "model" in http.match_info:
            require(not request.body.keys() & {"model", "stream"}, "extraneous key")
            is_stream = http.match_info["verb"] == "invoke-with-response-stream"
            request.body |= {"model": http.match_info["model"], "stream": is_stream}
        self.messages.check(request)
        looked_up = self.messages.look_up(request)
        reply = await self._reply_to(request)
        if not isinstance(say := await _say(http, request, reply, request.schema), Say):
            return say
        message = self._bill(self.messages.answer(request, say, looked_up))
        if not request.body.get("stream"):
            return web.json_response(message)
        events = list(events_of(message))[: -3 if _breaks(reply) else None]
        if isinstance(reply, FailMidway):
            events.append({"type": "error", "error": {"type": reply.kind, "message": "scripted"}})
        encode, kind = as_sse, "text/event-stream"
        if on_bedrock:
            encode, kind = as_aws_frame, "application/vnd.amazon.eventstream"
        return web.Response(body=b"".join(map(encode, events)), content_type=kind)

    async def _completion(self, http):
        request = await _read(http)
        self.chat.check(request)
        reply = await self._reply_to(request)
        schema = request.schema if self.chat.honours_schemas else None
        if not isinstance(say := await _say(http, request, reply, schema), Say):
            return say
        completion = self._bill(self.chat.answer(request, say))
        if not request.body.get("stream"):
            return web.json_response(completion)
        lines = [json.dumps(chunk) for chunk in chunks_of(request, completion)] + ["[DONE]"]
        if _breaks(reply):
            lines[2:] = [] if reply is END_EARLY else [json.dumps({"error": {"type": reply.kind}})]
        body = "".join(f"data: {line}\n\n" for line in lines)
        return web.Response(text=body, content_type="text/event-stream")

    async def _response(self, http):
        request = await _read(http)
        self.responses.check(request)
        reply = await self._reply_to(request)
        if not isinstance(say := await _say(http, request, reply, request.schema), Say):
            return say
        response = self._bill(self.responses.answer(request, say))
        if not request.body.get("stream"):
            return web.json_response(response)
        events = responses.events_of(response)[: -3 if _breaks(reply) else None]
        if isinstance(reply, FailMidway):
            events.append(responses.failure_event(events, reply.kind))
        return web.Response(body=b"".join(map(as_sse, events)), content_type="text/event-stream")

    async def _embedding(self, http):
        request = await _read(http)
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), tokens_in(request.text))
        data = [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}]
        return web.json_response(self._bill({"model": request.model, "data": data, "usage": usage}))

    async def _count_tokens(self, http):
        return web.json_response({"input_tokens": tokens_in((await _read(http)).text)})

    def _bill(self, answer):
        self.billed.append((answer["model"], answer["usage"]))
        return answer

    async def _app(self, http):
        """Any other path is a user's HTTP app, which has no rules."""
        reply = await self._reply_to(await _read(http))
        fault = await _fault(http, reply)
        return web.json_response(reply) if fault is None else fault

    async def _submit(self, http):
        request = await _read(http)
        ids = [item["custom_id"] for item in request.body["requests"]]
        require(0 < len(ids) == len(set(ids)) <= 100_000, "custom_id: each must be unique")
        require(all(re.fullmatch(r"[\w-]{1,64}", id_) for id_ in ids), "custom_id: invalid")
        batch = Batch(f"msgbatch_{len(self.batches)}", request.body["requests"], request.headers)
        self.batches[batch.id] = batch
        fault = await _fault(http, self.after_submission(batch))
        return web.json_response(self._described(batch)) if fault is None else fault

    async def _list(self, http):
        newest_first = [self._described(batch) for batch in reversed(self.batches.values())]
        return web.json_response({"data": newest_first, "has_more": False})

    async def _poll(self, http):
        if not (batch := self.batches.get(http.match_info["id"])):
            return _failure(Fail(404))
        batch.polls += 1
        if batch.polls <= batch.unseen_for:
            return _failure(Fail(404))
        if batch.results is None and self.batch_has_ended(batch):
            batch.results = [await self._result(batch, item) for item in batch.items][::-1]
        return web.json_response(self._described(batch))

    async def _results(self, http):
        if self.batches[http.match_info["id"]].is_archived:
            return _failure(Fail(404))
        lines = map(json.dumps, self.batches[http.match_info["id"]].results)
        return web.Response(text="\n".join(lines), content_type="application/binary")

    async def _result(self, batch, item):
        """A batch's requests are checked only as they run."""
        request = Request(item["params"], batch.headers, "/v1/messages/batches")
        try:
            require(not request.body.get("stream"), "stream is not supported in a batch")
            self.messages.check(request)
            reply = await self._reply_to(request)
        except RejectedError as broken:
            self.rejected.append(str(broken))
            reply = Fail(400, message=str(broken))
        if reply is EXPIRE:
            result = {"type": "expired"}
        elif isinstance(reply, Fail):
            result = {"type": "errored", "error": error_body(reply)}
        else:
            say, looked_up = as_say(reply, request.schema), self.messages.look_up(request)
            result = {"type": "succeeded", "message": self.messages.answer(request, say, looked_up)}
        return {"custom_id": item["custom_id"], "result": result}

    def _described(self, batch):
        ended = batch.results is not None
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for kind in [line["result"]["type"] for line in batch.results or ()]:
            counts[kind] += 1
        return {
            "id": batch.id,
            "type": "message_batch",
            "created_at": batch.created_at.isoformat(),
            "archived_at": batch.created_at.isoformat() if batch.is_archived else None,
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts | {"processing": 0 if ended else len(batch.items)},
            "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results" if ended else None,
        }


async def _read(http):
    headers = {name.lower(): value for name, value in http.headers.items()}
    return Request(await http.json(), headers, http.path)


def _failure(fail):
    return web.json_response(error_body(fail), status=fail.status, headers=fail.headers)


def _breaks(reply):
    return reply is END_EARLY or isinstance(reply, FailMidway)


async def _say(http, request, reply, schema):
    """Returns what the model says, once it is due, or the response that a fault makes."""
    is_cut = _breaks(reply) and request.body.get("stream")
    if not is_cut and (fault := await _fault(http, reply)) is not None:
        return fault
    say = Say("half an ans") if is_cut else as_say(reply, schema)
    await asyncio.sleep(say.delay_s)
    return say


async def _fault(http, reply):
    """Returns the response that a scripted fault makes, or None for any other reply."""
    if isinstance(reply, web.StreamResponse):
        return reply
    if isinstance(reply, Fail):
        return _failure(reply)
    if reply is HANG:
        await asyncio.sleep(3600)
    if reply is PINGS:
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(http)
        while True:
            await stream.write(as_sse({"type": "ping"}))
            await asyncio.sleep(0.02)
    if reply is DROP or _breaks(reply):
        http.transport.abort()
        return web.Response()
    return None
