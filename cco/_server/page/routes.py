"""The review page's files, and what it reads. It answers through the service's own routes."""

from contextlib import suppress
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from cco._gate.verdict import UnknownVerdict
from cco._server import access
from cco._server.page.views import call_view, row
from cco._server.reviewer_routes import Filters, gate_of
from cco._server.views import Reply

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_FILES = {
    file.name: (file.read_bytes(), media_type)
    for file in (files("cco._server.page") / "static").iterdir()
    if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
}
_HEADERS = {
    # Trusted types make the browser refuse any string that a script would have it read as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)  # the files hold no data, so they take no token
data = access.router(access.REVIEWER)


@router.get("/")
async def index() -> Response:
    return await page_file("index.html")


@router.get("/page/{name}")
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "the review page has no such file")
    content, media_type = _FILES[name]
    return Response(content, headers=_HEADERS, media_type=media_type)


@data.get("/page/data/queue", include_in_schema=False)
def queue_rows(filters: Annotated[Filters, Query()], request: Request) -> Reply:
    gate = gate_of(request)
    rows = [row(one) for one in gate.unlabelled(filters.limit, **filters.given())]
    return Reply({"rows": rows, "total": gate.count_unlabelled(**filters.given())})


@data.get("/page/data/answers", include_in_schema=False)
def answer_rows(filters: Annotated[Filters, Query()], request: Request) -> Reply:
    gate = gate_of(request)
    return Reply({"rows": [row(one) for one in gate.answered(filters.limit, **filters.given())]})


@data.get("/page/data/rows", include_in_schema=False)
def named_rows(id: Annotated[list[str], Query(max_length=100)], request: Request) -> Reply:
    """What became of calls that the page still shows. Those that the store lacks are left out."""
    gate = gate_of(request)
    rows = []
    for one in id:
        with suppress(UnknownVerdict):
            rows.append(row(gate.verdict(one, masked=True)))
    return Reply({"rows": rows})


@data.get("/page/data/calls/{id}", include_in_schema=False)
def whole_call(id: str, request: Request, unmask: bool = False) -> Reply:
    gate = gate_of(request)
    return Reply(call_view(gate.verdict(id, masked=not unmask), gate.conversation(id)))
