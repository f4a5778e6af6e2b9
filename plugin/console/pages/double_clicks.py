"""A form that is sent twice from one page is acted on once.

A browser shows the answer to the second click and drops the first, so the second must get the first one's answer.
"""

import asyncio
import hashlib
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache
from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.middleware.base import RequestResponseEndpoint

FORM_ID = "form_id"
"""A hidden field that differs each time that a page is shown."""

_MAX_KEPT = 10_000
_KEPT_S = 600


@dataclass(frozen=True)
class _Answer:
    """Where an accepted form led, and the cookie that went with it."""

    location: str
    session: dict[str, Any]


class DoubleClicks:
    def __init__(self) -> None:
        self._turns: TTLCache[bytes, asyncio.Lock] = TTLCache(_MAX_KEPT, _KEPT_S)
        self._answers: TTLCache[tuple[bytes, str], _Answer] = TTLCache(_MAX_KEPT, _KEPT_S)

    async def answer(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        is_form = request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
        if request.method != "POST" or not is_form:
            return await call_next(request)
        body = await request.body()
        if f"{FORM_ID}=".encode() not in body:
            return await call_next(request)
        form = hashlib.sha256(str(request.url).encode() + b"\n" + body).digest()
        async with self._turns.setdefault(form, asyncio.Lock()):
            sign_in = request.session.get("secret", "")
            first = self._answers.get((form, sign_in))
            if first:
                request.session.clear()
                request.session.update(first.session)
                return RedirectResponse(first.location, 303)
            response = await call_next(request)
            if response.status_code == 303:
                answer = _Answer(response.headers["location"], dict(request.session))
                # The form may itself have begun a sign-in, whose cookie the second click has or lacks.
                self._answers[form, sign_in] = answer
                self._answers[form, request.session.get("secret", "")] = answer
            return response
