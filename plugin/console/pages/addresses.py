"""Keep names and IDs out of addresses, which proxies log and browsers remember.

A search form posts to /find/PAGE, which leads to PAGE with those terms encrypted in one parameter. They are put back
before a page's handler reads its query.
"""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from cryptography.fernet import InvalidToken
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import QueryParams

from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.console.pages.double_clicks import FORM_ID

_PRIVATE = ("q", "patient", "accession", "study", "actor")
_SEALED = "find"
_NO_TERMS = (_SEALED, "csrf_token", FORM_ID, "checkpoint")

router = APIRouter()


@router.post("/find/{page:path}")
async def find(request: Request, page: str) -> Response:
    """It needs no sign-in, so that a search outlasts one that has run out."""
    if not is_our_path(f"/{page}"):
        raise NotFoundError("there is no such page")
    terms = await posted_terms(request)
    # Without any query, a report would take its default period in place of the one that was left open.
    address = sealed_link(request, f"/{page}", **terms)
    return RedirectResponse(f"{address}first=" if address.endswith("?") and "first" in terms else address, 303)


async def posted_terms(request: Request) -> dict[str, str]:
    posted = await request.form()
    return {name: value for name, value in posted.items() if isinstance(value, str) and name.isidentifier()}


def is_our_path(path: str) -> bool:
    first, *parts = path.split("/")
    return not first and bool(parts) and all(part.replace("-", "").isalnum() for part in parts)


def sealed_link(request: Request, path: str, /, **terms: Any) -> str:
    """A page's address. Empty terms are left out."""
    private = _private(terms)
    public = {name: value for name, value in terms.items() if value and name not in (*_PRIVATE, *_NO_TERMS)}
    if private and private == getattr(request.state, "unsealed", None):
        public[_SEALED] = request.query_params[_SEALED]  # Each sealing differs, and a live list would flicker.
    elif private:
        public[_SEALED] = request.app.state.site.cipher.encrypt(json.dumps(private).encode()).decode()
    return f"{path}?{urlencode(public)}"


def link(request: Request, /, **changes: Any) -> str:
    """This page's query, with some of its values changed."""
    return sealed_link(request, "", **{**request.query_params, **changes})


def unseal(request: Request) -> None:
    """Put the private terms back into the query of a request that is on its way to a handler."""
    query = QueryParams(request.scope["query_string"])
    if _SEALED not in query:
        return
    try:
        request.state.unsealed = json.loads(request.app.state.site.cipher.decrypt(query[_SEALED]))
    except (InvalidToken, ValueError):
        raise UserError("the link is incomplete, or is from another installation: search again") from None
    request.scope["query_string"] = urlencode({**query, **request.state.unsealed}).encode()


def _private(terms: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(terms[name]) for name in _PRIVATE if terms.get(name)}
