"""Signing in and out, and the one-time links that set a password."""

from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Form, HTTPException, Request, Response
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.auth import accounts, passwords, tokens
from pulmonode.plugin.auth.passwords import Attempt
from pulmonode.plugin.auth.tokens import Kind
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import FieldError, NotFoundError
from pulmonode.plugin.console.access import Anyone, address_of
from pulmonode.plugin.console.pages import addresses
from pulmonode.plugin.console.pages.responses import Refusal, back_to, page
from pulmonode.plugin.console.parameters import Text
from pulmonode.plugin.console.state import AppState, AppStateDep
from pulmonode.plugin.db.tables import Account, Token

router = APIRouter()
Field = Annotated[str, Form()]


def authenticate(request: Request, site: AppState, name: str, password: str) -> Account:
    """The account whose password it is. A failure is audited."""
    _check_local_accounts(site)
    with site.database.read() as session:
        account = accounts.named(session, name)
    # What was typed as a name may be a password, so only a known name is recorded.
    who: dict[str, Any] = {"actor": account.name if account else "", "address": address_of(request)}
    attempt = request.app.state.password_checker.check(account, name, password, address_of(request))
    if attempt is Attempt.RIGHT and account:
        return account
    if attempt is Attempt.TOO_MANY:
        site.note_once(Action.SIGN_IN, ok=False, why="too many attempts", **who)
        raise HTTPException(429, f"too many attempts: wait {passwords.LOCKOUT_MINUTES} minutes")
    site.note(Action.SIGN_IN, ok=False, why="wrong name or password", **who)
    raise HTTPException(401, "wrong name or password")


def address(request: Request) -> str:
    """The sign-in page, which leads back to the page that was asked for."""
    if request.method == "GET" and request.url.path != "/":
        asked = request.url.path + addresses.link(request).removesuffix("?")
        return f"/sign-in?{urlencode({'next': asked})}"
    return "/sign-in"


def onward(asked: str) -> str:
    """Where a sign-in leads: to the page that was asked for, if it is one of ours."""
    return asked if addresses.is_our_path(asked.partition("?")[0]) else "/"


@router.get("/sign-in")
def form(request: Request, site: AppStateDep) -> Response:
    return page(request, "sign_in.html", settings=site.settings, problem=None, name="")


@router.post("/sign-in")
def sign_in(request: Request, site: AppStateDep, name: Annotated[Text, Form()] = "", password: Field = "") -> Response:
    try:
        account = authenticate(request, site, name, password)
    except HTTPException as refusal:
        return page(
            request, "sign_in.html", refusal.status_code, settings=site.settings, problem=refusal.detail, name=name
        )
    with site.database.write() as session:
        begin(request, site, session, session.get_one(Account, account.id))
    return back_to(request, onward(request.query_params.get("next", "")))


@router.post("/sign-out")
def sign_out(request: Request, site: AppStateDep, user: Anyone) -> Response:
    with site.database.write() as session:
        if token := tokens.token_of(session, request.session["secret"], Kind.SESSION):
            session.delete(token)
        audit.record(session, Action.SIGN_OUT, **user.who)
    request.session.clear()
    request.session["signed_out"] = True  # The provider must then ask who is there: workstations are shared.
    return back_to(request, "/sign-in")


@router.get("/welcome/{secret}")
def welcome(request: Request, site: AppStateDep, secret: str) -> Response:
    return _welcome(request, site, secret, Refusal())


@router.post("/welcome/{secret}")
def accept(
    request: Request,
    site: AppStateDep,
    secret: str,
    name: Annotated[Text, Form()] = "",
    password: Field = "",
    again: Field = "",
) -> Response:
    _check_local_accounts(site)
    with site.database.read() as session:
        _link(session, secret)
    try:
        password_hash = new_password(password, again)
        with site.database.write() as session:
            invited = _link(session, secret).account
            who = {"actor": invited.name if invited else name.lower(), "address": address_of(request)}
            account = invited or accounts.create(session, name, list(Role), **who)
            accounts.set_password(session, account, password_hash, **who)
            begin(request, site, session, account)
    except FieldError as error:
        return _welcome(request, site, secret, Refusal("password", error), name)
    return back_to(request, "/")


def new_password(password: str, again: str) -> str:
    if password != again:
        raise FieldError("again", "the two passwords differ")
    return passwords.hashed(password)


def begin(request: Request, site: AppState, session: Session, account: Account, via: str = "password") -> None:
    """The cookie holds a secret that the database knows, so a sign-in can be ended from here."""
    request.session.clear()
    life = timedelta(hours=site.settings.console.session_hours)
    request.session["secret"] = tokens.issue(session, account, Kind.SESSION, life)
    audit.record(session, Action.SIGN_IN, actor=account.name, address=address_of(request), via=via)


def _welcome(request: Request, site: AppState, secret: str, refusal: Refusal, name: str = "") -> Response:
    _check_local_accounts(site)
    with site.database.read() as session:
        invited = _link(session, secret).account
    values: dict[str, Any] = {"invited": invited, "name": name, "refusal": refusal, "shortest": passwords.MIN_LENGTH}
    return page(request, "welcome.html", 400 if refusal.error else 200, **values)


def _check_local_accounts(site: AppState) -> None:
    if not site.settings.takes_passwords:
        raise HTTPException(403, "local accounts are switched off: use single sign-on")


def _link(session: Session, secret: str) -> Token:
    if not (token := tokens.token_of(session, secret, Kind.LINK)):
        raise NotFoundError("this link has been used or has expired: ask an administrator for a new one")
    return token
