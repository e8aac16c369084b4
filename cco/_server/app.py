"""The HTTP service: routes over one `Gate`, and what each of its errors becomes."""

import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cco import __version__
from cco._checks import quote
from cco._gate.gate import Gate
from cco._gate.periods import OutdatedSettings
from cco._gate.verdict import StoreError, UnknownVerdict, VerdictConflict
from cco._secrets import masked
from cco._server import access, agent_routes, reviewer_routes
from cco._server.page import routes as page_routes
from cco._server.settings import Settings
from cco._server.tokens import Tokens
from cco._server.views import Problem, Reply
from cco._server.waiting import Waiters

_AGENT_THREADS = 32
_STATUSES = {UnknownVerdict: 404, VerdictConflict: 409}
_DESCRIPTION = (
    "Check each tool call, wait if the gate asks, and run the call only when its claim succeeds. "
    "A route's tag says whose token it takes. A body may have {max_body:,} bytes."
)

_any_token = access.router(access.AGENT, access.REVIEWER, access.METRICS)


def create_app(gate: Gate, tokens: Tokens, settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    app = _Service(
        title="conformal-oversight",
        version=__version__,
        description=_DESCRIPTION.format(max_body=settings.max_body),
        openapi_url=None,  # FastAPI's takes no token, and its /docs loads scripts from elsewhere
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        strict_content_type=False,  # that guards cookies, and there are none
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=_lifespan,
    )
    app.state.gate, app.state.tokens, app.state.waiters = gate, tokens, Waiters(gate)
    app.state.ask_times = agent_routes.AskTimes()
    app.state.max_body, app.state.max_wait = settings.max_body, settings.max_wait
    for router in (
        agent_routes.agents,
        agent_routes.everyone,
        reviewer_routes.reviewers,
        reviewer_routes.monitors,
        _any_token,
        page_routes.data,
        page_routes.router,
    ):
        app.include_router(router)
    for error in (HTTPException, RequestValidationError, StoreError, ValueError):
        app.add_exception_handler(error, _refusal)
    return app


class _Service(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI does not know of the tokens, which `access` checks before it gets a request."""
        description = super().openapi()
        scheme = {"type": "http", "scheme": "bearer"}
        description["components"]["securitySchemes"] = {"token": scheme}
        description["security"] = [{"token": []}]
        return description


@_any_token.get("/openapi.json", response_model=dict[str, Any])
def openapi(request: Request) -> Reply:
    """This description."""
    return Reply(request.app.openapi())


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with ThreadPoolExecutor(_AGENT_THREADS, "cco-agent") as app.state.agent_threads:
        yield


async def _refusal(request: Request, error: Exception) -> Reply:
    if isinstance(error, HTTPException):
        reply = Reply(Problem(error.detail), error.status_code)
        reply.headers.update(error.headers or {})
        return reply
    if isinstance(error, RequestValidationError):
        return Reply(Problem(_first_mistake(error)), 422)
    if isinstance(error, StoreError | OutdatedSettings):  # their words are not for an agent
        logging.getLogger("cco").error("%s", error)
        return Reply(Problem("the gate's store cannot be used; the server's log says why"), 503)
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
    return Reply(Problem(masked(str(error))), status)


def _first_mistake(error: RequestValidationError) -> str:
    """Without the value, which may be huge or secret."""
    first = error.errors()[0]
    if isinstance(error.body, bytes):
        return "send the body as JSON, with the header 'Content-Type: application/json'"
    place = [str(part) for part in first["loc"] if not str(part).startswith("constrained-")]
    return f"{quote('.'.join(place))}: {first['msg']}"
