"""The proxy itself: it finds whose a request is, and passes it on to the real address."""

import asyncio
import json
import math
import re
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache, partial

import aiohttp
import httpx2
from aiohttp import web
from yarl import URL

from evalclimb.engine.models.faults import api_fault, deadline_s
from evalclimb.engine.models.gateway.call import Call
from evalclimb.engine.models.gateway.channel import HOST, TOKEN, Channel, Setting
from evalclimb.engine.models.gateway.invocation import Transport
from evalclimb.engine.models.gateway.replay import Reply
from evalclimb.engine.models.names import LONG_THINKING_TOKENS
from evalclimb.engine.models.network import certificate_files, proxy_for
from evalclimb.ground.base.errors import (
    CallTimeoutError,
    InputError,
    TransientError,
)

_KEY_HEADERS = ("x-api-key", "authorization", "api-key")
_VERSION_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_STREAM = "text/event-stream"
# These describe one connection, or the body as it was encoded on it.
_NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "transfer-encoding", "te", "upgrade", "expect"),
    *("content-length", "content-encoding", "accept-encoding", "proxy-authorization"),
}
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_NOT_REACHED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


@asynccontextmanager
async def open_gateway(silence_s: float) -> AsyncIterator["Gateway"]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),  # a cookie would carry state between trials
        timeout=aiohttp.ClientTimeout(sock_connect=min(10, silence_s)),
        skip_auto_headers=("content-type",),
    ) as client:
        gateway = Gateway(client, silence_s)
        server = web.Server(gateway.handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, 0, backlog=1024).start()
            gateway.url = f"http://{HOST}:{runner.addresses[0][1]}"
            yield gateway
        finally:
            await runner.cleanup()


class Gateway:
    url: str

    def __init__(self, client: aiohttp.ClientSession, silence_s: float) -> None:
        self._client, self._silence_s = client, silence_s
        self._channels: dict[str, Channel] = {}
        self._paused_until: dict[tuple[str, str], float] = {}
        self._proxy_for = cache(proxy_for)

    @contextmanager
    def channel(self) -> Iterator[Channel]:
        channel = Channel(self.url)
        self._channels[channel.id] = channel
        try:
            yield channel
        finally:
            del self._channels[channel.id]

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        channel, address, path = self._route(http)
        if not (channel and address):
            return _refusal(401, "This request has no token of a trial that is running.")
        if "upgrade" in http.headers.get("connection", "").lower():
            return _refusal(400, "A WebSocket cannot be metered. Set `app.gateway: false`.")
        if http.headers.get("expect", "").lower() == "100-continue":
            await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            raw = await http.content.read()
        except (OSError, aiohttp.ClientError, web.RequestPayloadError):
            return _refusal(400, "The request is not whole.")
        if not channel.invocation:
            return _refusal(403, "This request was made while the code had not been called.")
        versions = [it for it in http.headers.items() if it[0].lower() in _VERSION_HEADERS]
        destination = (address.value, path, sorted(versions))
        call = Call(address.provider, http.method, path.partition("?")[0], raw, destination)
        relay = _Relay(http, call, channel)
        send = partial(self._send, relay, address, path)
        wait = partial(self._wait, address.value, call.model)
        await channel.invocation.make(call, Transport(wait, send, relay.replay))
        return relay.response if relay.response is not None else _failure(call)

    def _route(self, http: web.BaseRequest) -> tuple[Channel | None, Setting | None, str]:
        """Code that drops the path of its address is known by its key."""
        path = http.raw_path
        in_path = TOKEN.match(path, 1)
        found = in_path or TOKEN.search(" ".join(http.headers.get(it, "") for it in _KEY_HEADERS))
        channel = found and self._channels.get(found[1])
        if not (found and channel and int(found[2]) < len(channel.settings)):
            return None, None, path
        named = channel.settings[int(found[2])]
        if in_path:
            return channel, None if named.is_key else named, path[in_path.end() :]
        address = next(it for it in channel.settings if it[::2] == (named.provider, False))
        return channel, address._replace(value=str(URL(address.value).origin())), path

    async def _wait(self, address: str, model: str) -> None:
        """Retry-After speaks for the account, so it holds back every trial's calls."""
        while (wait_s := self._paused_until.get((address, model), 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)

    async def _send(self, relay: "_Relay", address: Setting, path: str) -> None:
        http, call = relay.http, relay.call
        call.ask_for_usage()
        headers = [
            (name, relay.channel.with_real_keys(value, address.provider))
            if name.lower() in _KEY_HEADERS
            else (name, value)
            for name, value in http.headers.items()
            if name.lower() not in _NOT_PASSED_ON
        ]
        limit = call.limit or (LONG_THINKING_TOKENS if call.api and call.api.limits else 0)
        call.sent_at = call.heard_at = time.perf_counter()
        try:
            async with (
                asyncio.timeout(deadline_s(self._silence_s, limit)),
                self._client.request(
                    http.method,
                    URL(address.value.rstrip("/") + path, encoded=True),
                    data=call.raw or None,
                    headers=headers,
                    proxy=self._proxy_for(address.value),
                    ssl=_trust() if address.value.startswith("https") else True,
                    allow_redirects=False,
                ) as upstream,
            ):
                await relay.pass_on(upstream, self._silence_s)
        except TransientError as error:
            if error.rate_limited and 0 < (error.retry_after_s or 0) <= self._silence_s:
                until = time.monotonic() + (error.retry_after_s or 0)
                key = (address.value, call.model)
                self._paused_until[key] = max(until, self._paused_until.get(key, 0))
            raise
        except ValueError:
            raise InputError(
                f"The address or the key of {address.provider} is not valid for HTTP. Check "
                f"{address.provider.upper()}_BASE_URL and the key, in the environment, app.env "
                "and any .env file."
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            call.charge.lost = not isinstance(error, _NOT_REACHED)
            relay.break_off()
            if isinstance(error, TimeoutError):
                slow = f"{call.model} took longer than faults.silence_s allows."
                raise CallTimeoutError(slow) from None
            host = URL(address.value).host_port_subcomponent
            failure = f"The connection to {host} failed: {type(error).__name__}"
            raise TransientError(f"{failure}: {getattr(error, 'strerror', '') or ''}") from None


class _Relay:
    """Passes an answer to the code. If that has hung up, the answer is still read, for its cost."""

    def __init__(self, http: web.BaseRequest, call: Call, channel: Channel) -> None:
        self.http, self.call, self.channel = http, call, channel
        self.response: web.StreamResponse | None = None

    async def pass_on(self, upstream: aiohttp.ClientResponse, silence_s: float) -> None:
        call, status = self.call, upstream.status
        headers = [it for it in upstream.headers.items() if it[0].lower() not in _NOT_PASSED_ON]
        call.content_type = upstream.content_type
        is_stream = status == 200 and upstream.content_type == _STREAM
        if is_stream:
            self.response = web.StreamResponse(headers=headers)
            await self._stream(upstream, self.response, silence_s)
        else:
            body = await upstream.read()
            call.received += body
            call.hear()
            body = body if status < 300 else self.channel.without_keys(body)
            self.response = web.Response(status=status, headers=headers, body=body)
            if status >= 300:
                raise api_fault(call.model, status, body.decode(errors="replace"), upstream.headers)
            with suppress(ValueError, TypeError):
                call.answer = dict(json.loads(body)) if call.api else {}
        if call.api:
            call.charge.lost = True
            call.check_answer(is_stream, str(upstream.url))
            call.charge.lost = False

    def replay(self, reply: Reply) -> None:
        body = reply.body
        if reply.content_type == _STREAM:
            self.call.ask_for_usage()
            body = b"".join(event for event in _EVENT_END.split(body) if self._read_event(event))
        else:
            self.call.answer = json.loads(body)
        self.response = web.Response(body=body, content_type=reply.content_type, charset="utf-8")

    async def _stream(
        self, upstream: aiohttp.ClientResponse, response: web.StreamResponse, silence_s: float
    ) -> None:
        with suppress(ConnectionError):
            await response.prepare(self.http)
        rest, is_over = b"", False
        while not is_over:
            async with asyncio.timeout(silence_s):
                chunk = await upstream.content.readany()
            self.call.received += chunk
            *events, rest = _EVENT_END.split(rest + chunk)
            if is_over := not chunk:
                events.append(rest)
            wanted = b"".join(event for event in events if self._read_event(event))
            if wanted and self.http.transport:
                with suppress(ConnectionError):
                    await response.write(wanted)

    def _read_event(self, event: bytes) -> bool:
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        return self.call.read_event(data) if data and self.call.api else True

    def break_off(self) -> None:
        """A stream that broke must not reach the code as one that ended."""
        if self.response is not None and self.http.transport:
            self.http.transport.close()


@cache
def _trust() -> ssl.SSLContext:
    """Trusts what the SDKs do, and the authorities that the user's code would have been given."""
    context = httpx2.create_ssl_context()
    for file in certificate_files().values():
        with suppress(OSError):
            context.load_verify_locations(file)
    return context


def _failure(call: Call) -> web.Response:
    """A call that was never sent gets a status that no SDK retries."""
    if isinstance(fault := call.fault, TransientError) and call.sent_at < math.inf:
        return _refusal(504 if isinstance(fault, CallTimeoutError) else 502, str(fault))
    return _refusal(400, str(fault or "The trial is over."))


def _refusal(status: int, message: str) -> web.Response:
    """Both providers' SDKs read an error of this form."""
    kind = "api_error" if status >= 500 else "invalid_request_error"
    error = {"type": kind, "message": f"evalclimb: {message}"}
    return web.json_response({"type": "error", "error": error}, status=status)
