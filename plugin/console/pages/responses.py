"""Pages and redirects."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from pulmonode.plugin.audit import alarm
from pulmonode.plugin.config.errors import FieldError, UserError
from pulmonode.plugin.console.access import Permission, csrf_guard
from pulmonode.plugin.console.pages import addresses
from pulmonode.plugin.console.pages.double_clicks import FORM_ID
from pulmonode.plugin.console.pages.templating import templates
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.workflow.results import health


@dataclass(frozen=True)
class Message:
    """Shown once, at the top of the next page. `secret` is a token or link for the user to copy."""

    text: str
    ok: bool
    secret: str | None


@dataclass(frozen=True)
class Refusal:
    """Why one of a page's forms was not accepted, and what had been entered in it."""

    form: str = ""
    error: UserError | None = None
    entered: Mapping[str, Any] = field(default_factory=dict)

    def at(self, form: str, name: str = "") -> str:
        """The words to show at a field. Without a name, those that are about the whole form."""
        faulty = self.error.field if isinstance(self.error, FieldError) else ""
        return str(self.error) if (form, name) == (self.form, faulty) else ""


def page(request: Request, template: str, status: int = 200, *, fragment: bool = False, **values: Any) -> HTMLResponse:
    form_id = Markup('<input type="hidden" name="{}" value="{}">').format(FORM_ID, secrets.token_hex(16))
    shared = {
        "user": getattr(request.state, "user", None),
        "May": Permission,
        "csrf": csrf_guard(request).csrf_token(id=False) + ("" if fragment else form_id),
        "path": request.url.path,
        "query": request.query_params,
        "link": partial(addresses.link, request),
        "sealed_link": partial(addresses.sealed_link, request),
        "troubles": partial(_troubles, request.app.state.site),
        "audit_alarm": cache(partial(alarm.current, request.app.state.site.settings)),
        "message": None if fragment else _take_message(request),
        "refusal": Refusal(),
    }
    return HTMLResponse(templates.get_template(template).render(shared | values), status)


def back_to(request: Request, path: str, message: str = "", *, ok: bool = True, secret: str = "") -> RedirectResponse:
    """How every accepted form ends, so that a reload repeats nothing.

    The message travels in the cookie, so it must hold no patient data.
    """
    if message:
        request.session["message"] = [message, ok]
    if secret:
        request.session["sealed"] = request.app.state.site.cipher.encrypt(secret.encode()).decode()
    return RedirectResponse(path, 303)


def _take_message(request: Request) -> Message | None:
    if "message" not in request.session:
        return None
    text, ok = request.session.pop("message")
    sealed = request.session.pop("sealed", None)
    return Message(text, ok, sealed and request.app.state.site.cipher.decrypt(sealed).decode())


def _troubles(site: AppState) -> list[str]:
    return [health.advice(trouble) for trouble in health.check(site.database, site.settings)]
