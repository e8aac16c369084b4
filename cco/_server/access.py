"""What comes before every route that holds data: the token, and then the body and its limits."""

import json
import math
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute

from cco._files import without_repeats
from cco._server.tokens import Caller, Role
from cco._server.views import Problem

AGENT: Role = "agent"
REVIEWER: Role = "reviewer"
METRICS: Role = "metrics"

_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "The token is not for this route.",
    404: "There is no such verdict.",
    409: "The verdict's state does not allow this, as when someone else has answered.",
    413: "The body is over the limit.",
    422: "A value is not allowed.",
    503: "The store cannot be used. The call must not run.",
}


def router(*roles: Role) -> APIRouter:
    """Its routes take only these roles' tokens, and find the holder in `request.state.caller`."""

    # FastAPI reads the body before it runs a dependency, so a dependency would come too late.
    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                request.state.caller = _caller(request, roles)
                return await handle(_LimitedRequest(request.scope, request.receive))

            return guarded

    return APIRouter(
        route_class=GuardedRoute,
        tags=[" or ".join(roles)],
        responses={code: {"model": Problem, "description": why} for code, why in _PROBLEMS.items()},
    )


def _caller(request: Request, roles: tuple[Role, ...]) -> Caller:
    """Only a header counts, which a browser never adds to another site's request."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    caller: Caller | None = request.app.state.tokens.caller(token.strip())
    if caller is None or scheme.lower() != "bearer":
        detail = "send a valid token, as the header 'Authorization: Bearer TOKEN'"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if caller.role not in roles:
        raise HTTPException(403, f"this route takes the {' or '.join(roles)} token")
    return caller


class _LimitedRequest(Request):
    _content: bytes | None = None

    async def body(self) -> bytes:
        if self._content is None:
            limit, content = self.app.state.max_body, bytearray()
            _check_size(int(self.headers.get("content-length", 0)), limit)
            async for chunk in self.stream():  # a chunked body states no length
                content += chunk
                _check_size(len(content), limit)
            self._content = bytes(content)
        return self._content

    async def json(self) -> Any:
        return strict_json(await self.body(), "the body")


def strict_json(text: str | bytes, name: str) -> Any:
    """Of a key that is given twice, the reviewer might see one value and the tool another."""
    try:
        return json.loads(
            text, object_pairs_hook=without_repeats, parse_constant=_finite, parse_float=_finite
        )
    except RecursionError:
        raise HTTPException(400, f"{name} is nested too deeply") from None
    except ValueError as error:
        raise HTTPException(400, f"{name} is not valid JSON: {error}") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"the body is over the limit of {limit:,} bytes")


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError("numbers must be finite")
    return value
