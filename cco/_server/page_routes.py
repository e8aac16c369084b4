"""The review page's routes: `router` for its static files, and `data` for what needs a token."""

from fastapi import APIRouter

from cco._server import access

router = APIRouter(include_in_schema=False)
data = access.router(access.REVIEWER)
