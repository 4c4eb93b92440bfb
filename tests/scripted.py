"""A scripted Messages server on loopback: a test double that the real SDK talks to."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Request:
    body: dict
    headers: dict

    @property
    def model(self):
        return self.body.get("model")

    @property
    def system(self):
        return _text(self.body.get("system", ""))

    @property
    def user(self):
        """The text of the last message."""
        return _text(self.body["messages"][-1]["content"])

    @property
    def schema(self):
        return self.body.get("output_config", {}).get("format", {}).get("schema")

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


@dataclass
class Say:
    """A reply in full. A script may also return plain text, or a dict to be sent as JSON."""

    text: str = ""
    stop_reason: str = "end_turn"
    blocks: list | None = None
    model: str | None = None
    usage: dict | None = None
    delay_s: float = 0


@dataclass
class Fail:
    status: int
    headers: dict = field(default_factory=dict)
    code: str | None = None


DROP, HANG, END_EARLY, OVERLOAD_MIDWAY = (object() for _ in range(4))


def use_tool(name, **arguments):
    block = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}
    return Say(blocks=[block], stop_reason="tool_use")


def appending(line):
    """A model proposer's reply."""
    edit = {"file": "prompt.md", "old": "", "new": line}
    return {"causes": [], "why": "Guidance is missing.", "edits": [edit], "fixes": []}


class ScriptedServer:
    """Set `script` to a function, sync or async, from a `Request` to a reply."""

    def __init__(self):
        self.script = lambda request: "ok"
        self.requests = []
        self.in_flight = self.most_in_flight = 0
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
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, http):
        request = Request(await http.json(), {k.lower(): v for k, v in http.headers.items()})
        self.requests.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.script(request)
            reply = await reply if inspect.isawaitable(reply) else reply
            return await _respond(http, request, reply)
        finally:
            self.in_flight -= 1


async def _respond(http, request, reply):
    if isinstance(reply, web.StreamResponse):
        return reply
    if isinstance(reply, Fail):
        error = {"type": "api_error", "message": "scripted", "details": {"error_code": reply.code}}
        body = {"type": "error", "error": error}
        return web.json_response(body, status=reply.status, headers=reply.headers)
    if reply is HANG:
        await asyncio.sleep(3600)
    broken = reply in (END_EARLY, OVERLOAD_MIDWAY)
    if reply is DROP or (broken and not request.body.get("stream")):
        http.transport.abort()
        return web.Response()
    say = Say("half an ans") if broken else _as_say(request, reply)
    await asyncio.sleep(say.delay_s)
    message = _message(request, say)
    if not request.body.get("stream"):
        return web.json_response(message)
    events = list(_events(message))
    if broken:
        overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        events = events[:3] + ([overload] if reply is OVERLOAD_MIDWAY else [])
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=stream, content_type="text/event-stream")


def _as_say(request, reply):
    if isinstance(reply, Say):
        return reply
    if isinstance(reply, str) and list((request.schema or {}).get("properties", ())) == ["label"]:
        reply = {"label": reply}
    return Say(reply if isinstance(reply, str) else json.dumps(reply))


def _message(request, say):
    tokens = {"input_tokens": len(request.text) // 4, "output_tokens": len(say.text) // 4 + 1}
    return {
        "id": "msg_scripted",
        "type": "message",
        "role": "assistant",
        "model": say.model or request.model,
        "content": say.blocks or [{"type": "text", "text": say.text}],
        "stop_reason": say.stop_reason,
        "usage": say.usage or tokens,
    }


def _events(message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        is_text = block["type"] == "text"
        start = block | {"text": ""} if is_text else block
        yield {"type": "content_block_start", "index": index, "content_block": start}
        if is_text:
            delta = {"type": "text_delta", "text": block["text"]}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _text(content):
    if isinstance(content, str):
        return content
    return "".join(block.get("text") or _text(block.get("content", "")) for block in content)
