"""Signing in through the site's OpenID Connect provider."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.auth import sign_on, tokens
from pulmonode.plugin.auth.tokens import Kind
from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.console.access import address_of
from pulmonode.plugin.console.pages import sign_in
from pulmonode.plugin.console.pages.responses import back_to
from pulmonode.plugin.console.state import AppState, AppStateDep

if TYPE_CHECKING:
    from pulmonode.plugin.auth.provider import Person, Provider

_VIA = "OpenID Connect"
# A cookie holds 4 kB.
_MAX_DEPARTURES = 3
_MAX_NEXT_LENGTH = 500

router = APIRouter()


@router.get("/sign-on")
def depart(request: Request, site: AppStateDep, next: str = "", moved: bool = False) -> Response:
    """A link, not a form: a page's policy would stop a form from leading to another site."""
    provider = _provider(site)
    onward = sign_in.onward(next if len(next) <= _MAX_NEXT_LENGTH else "")
    home = site.settings.console_url
    if not moved and request.url.hostname != urlsplit(home).hostname:  # The cookie must be where the way back leads.
        return RedirectResponse(f"{home}/sign-on?{urlencode({'next': onward, 'moved': 1})}", 303)
    try:
        url, departure = provider.depart(ask_again=request.session.get("signed_out", False))
    except UserError as error:
        return _refuse(request, site, str(error), onward)
    request.session["departures"] = [*request.session.get("departures", []), [departure, onward]][-_MAX_DEPARTURES:]
    return RedirectResponse(url, 303)


@router.get("/sign-on/callback")
def come_back(request: Request, site: AppStateDep, state: str = "") -> Response:
    provider = _provider(site)
    departures = request.session.get("departures", [])
    ours = [entry for entry in departures if entry[0]["state"] == state]
    if not ours and _is_signed_in(request, site):  # By another tab, or before the browser's Back.
        return back_to(request, "/")
    if not ours:
        return _refuse(request, site, "that sign-in is out of date, or began in another browser: try again", "/")
    request.session["departures"] = [entry for entry in departures if entry not in ours]
    departure, onward = ours[0]
    try:
        person = provider.identify(request.query_params, departure)
    except UserError as error:
        return _refuse(request, site, str(error), onward)
    return _admit(request, site, person, onward)


def _admit(request: Request, site: AppState, person: "Person", onward: str) -> Response:
    assert site.settings.sign_on
    address = address_of(request)
    with site.database.write() as session:
        account = sign_on.account_for(session, person, site.settings.sign_on, address)
        if account and account.roles and not account.disabled:
            sign_in.begin(request, site, session, account, via=_VIA)
            return back_to(request, onward)
        if account and account.disabled:
            why = "your account here is disabled"
        elif person.groups:
            why = "none of your groups has a role here"
        else:
            why = "the provider named none of your groups"
        actor = account.name if account else ""
        given: dict[str, Any] = {"subject": person.subject, "provider_name": person.name}
        audit.record(session, Action.SIGN_IN, ok=False, actor=actor, address=address, via=_VIA, why=why, **given)
    request.session["signed_out"] = True  # So that another person can try.
    return _back_to_sign_in(request, f"{why}: ask an administrator", onward)


def _refuse(request: Request, site: AppState, why: str, onward: str) -> Response:
    site.note_once(Action.SIGN_IN, ok=False, actor="", address=address_of(request), via=_VIA, why=why)
    return _back_to_sign_in(request, why, onward)


def _back_to_sign_in(request: Request, why: str, onward: str) -> Response:
    return back_to(request, f"/sign-in?{urlencode({'next': onward})}", f"{why[0].upper()}{why[1:]}.", ok=False)


def _is_signed_in(request: Request, site: AppState) -> bool:
    with site.database.read() as session:
        return tokens.token_of(session, request.session.get("secret", ""), Kind.SESSION) is not None


def _provider(site: AppState) -> "Provider":
    if not site.settings.sign_on:
        raise NotFoundError("single sign-on is not set up")
    from pulmonode.plugin.auth.provider import Provider  # Authlib is slow to import.

    return Provider(site.settings.sign_on, site.settings.console_url)
