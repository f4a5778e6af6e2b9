"""Pages and redirects."""

from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from pulmonode.plugin.console.access import Permission, csrf_guard
from pulmonode.plugin.console.pages.templating import templates
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.workflow.results import health


def page(request: Request, template: str, status: int = 200, *, fragment: bool = False, **values: Any) -> HTMLResponse:
    def link(**changes: Any) -> str:
        """This page's query, with some of its values changed."""
        return "?" + urlencode({key: value for key, value in {**request.query_params, **changes}.items() if value})

    shared = {
        "user": getattr(request.state, "user", None),
        "May": Permission,
        "csrf": csrf_guard(request).csrf_token(id=False),
        "path": request.url.path,
        "query": request.query_params,
        "link": link,
        "troubles": partial(_troubles, request.app.state.site),
        "message": None if fragment or "message" not in request.session else request.session.pop("message"),
    }
    return HTMLResponse(templates.get_template(template).render(shared | values), status)


def _troubles(site: AppState) -> list[str]:
    return [health.advice(trouble) for trouble in health.check(site.database, site.settings)]


def back_to(request: Request, path: str, message: str = "", *, ok: bool = True) -> RedirectResponse:
    """The message travels in the cookie, so it must hold no patient data."""
    if message:
        request.session["message"] = [message, ok]
    return RedirectResponse(path, 303)
