"""Posts a request to the user's HTTP app."""

import json
from typing import Any

import aiohttp

from evalclimb.apps.app import CrashError
from evalclimb.apps.environment import expand
from evalclimb.apps.process import MAX_OUTPUT_BYTES, too_much_output
from evalclimb.errors import CallTimeoutError, InputError, TransientError
from evalclimb.models.faults import http_fault
from evalclimb.spec.app import AppSpec


class Endpoint:
    def __init__(self, spec: AppSpec) -> None:
        self._url = expand(spec.url or "", "app.url")
        self._headers = {
            name: expand(value.get_secret_value(), f"app.headers.{name}")
            for name, value in spec.headers.items()
        }
        self._timeout_s = spec.timeout_s
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # a cookie would carry state between trials
            timeout=aiohttp.ClientTimeout(total=spec.timeout_s, sock_connect=10),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def send(self, request: dict[str, Any]) -> object:
        try:
            # A redirect would take the case and the headers to a host that nobody named.
            async with self._session.post(
                self._url, json=request, headers=self._headers, allow_redirects=False
            ) as response:
                body = await _read_capped(response)
        except TimeoutError:
            raise CallTimeoutError(f"The app gave no answer in {self._timeout_s:g} s.") from None
        except ValueError:
            raise InputError("app.url or app.headers is not valid for HTTP; check both.") from None
        except aiohttp.ClientError as error:
            raise TransientError(f"The connection to the app failed: {error}") from None
        if response.status >= 300:
            raise http_fault("The app", response.status, body, response.headers)
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise CrashError(f"The app should answer with JSON, not {body!r:.200}.") from None


async def _read_capped(response: aiohttp.ClientResponse) -> str:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_OUTPUT_BYTES:
            raise too_much_output()
    return body.decode(errors="replace")
