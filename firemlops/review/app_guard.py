"""Access control for the FiftyOne App, which has none and serves any path that it is given."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from firemlops.core.environment import CONTENT_SECURITY_POLICY


@dataclass(frozen=True)
class AppGuard:
    """ASGI middleware. A request needs `token`, in its query or in the cookie that this sets."""

    app: ASGIApp
    token: str
    cookie_name: str
    allowed_hosts: frozenset[str] | None  # None allows any
    is_queue_media: Callable[[str], bool]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        if error_response := await self._check_request(request):
            return await error_response(scope, receive, send)
        app, is_login = self.app, self._is_token(request.query_params.get("token"))
        if is_login and "text/html" in request.headers.get("accept", ""):
            # The redirect keeps the token out of the browser's address bar.
            app = RedirectResponse(request.url.remove_query_params("token"), 303)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["content-security-policy"] = CONTENT_SECURITY_POLICY
                headers["cross-origin-resource-policy"] = "same-origin"
                if is_login:
                    cookie = f"{self.cookie_name}={self.token}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("set-cookie", cookie)
            await send(message)

        await app(scope, receive, send_with_headers)

    async def _check_request(self, request: HTTPConnection) -> Response | None:
        """Return the error response, or None for a request that is allowed."""
        host = request.headers.get("host", "")
        if self.allowed_hosts and host.partition(":")[0] not in self.allowed_hosts:
            return PlainTextResponse("The Host header does not name this server.", 403)
        # SameSite ignores ports, so a page on another local port would send the cookie.
        if "origin" in request.headers and request.headers["origin"].partition("://")[2] != host:
            return PlainTextResponse("Cross-origin requests are not allowed.", 403)
        tokens = (request.query_params.get("token"), request.cookies.get(self.cookie_name))
        if not any(map(self._is_token, tokens)):
            message = "Open the URL, with its token, that `firemlops review` or `up` printed."
            return PlainTextResponse(message, 403)
        # On every route, since more than one spelling of a path reaches `/media`.
        for path in request.query_params.getlist("filepath"):
            if not await run_in_threadpool(self.is_queue_media, path):
                return PlainTextResponse("filepath is not an image of the review queue.", 404)
        return None

    def _is_token(self, value: str | None) -> bool:
        return secrets.compare_digest((value or "").encode(), self.token.encode())
