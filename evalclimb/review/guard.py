"""Keeps other sites and other people away from the review page."""

import hmac
import ipaddress
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

COOKIE = "evalclimb_review"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'none'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str) -> str | None:
    return None if is_loopback(host) else secrets.token_urlsafe(24)


def guard(token: str | None) -> Middleware:
    """Without a token, a foreign Host header is refused: that is how DNS rebinding would look."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_from_another_site(request):
            raise web.HTTPForbidden(text="Requests from other sites are refused.")
        name, _, port = request.host.rpartition(":")
        if token is None and not is_loopback(name if port.isdecimal() else request.host):
            raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.")
        if token and _matches(request.query.get("token", ""), token):
            response = web.Response(status=303, headers={"Location": "/", **HEADERS})
            response.set_cookie(COOKIE, token, httponly=True, samesite="Lax")
            return response
        if token and not _matches(request.cookies.get(COOKIE, ""), token):
            raise web.HTTPForbidden(text="Open the link that `evalclimb review` printed.")
        served = await handler(request)
        served.headers.update(HEADERS)
        return served

    return check


def _is_from_another_site(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        return True
    follows_link = request.path == "/" and request.method == "GET"
    site = request.headers.get("Sec-Fetch-Site", "none")
    return site not in ("none", "same-origin") and not follows_link


def _matches(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())
