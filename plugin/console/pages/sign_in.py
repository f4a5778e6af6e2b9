"""Signing in and out, and the one-time links that set a password."""

import re
from datetime import timedelta
from threading import Semaphore
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Form, HTTPException, Request, Response
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.auth import accounts
from pulmonode.plugin.auth.accounts import Kind
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.console.access import Anyone, address_of
from pulmonode.plugin.console.responses import Text, back_to, page
from pulmonode.plugin.console.state import AppState, AppStateDep
from pulmonode.plugin.db.tables import Account, Token

_MINUTES = 5
_FOR_A_NAME = RateLimitItemPerMinute(5, _MINUTES)
_FROM_AN_ADDRESS = RateLimitItemPerMinute(30, _MINUTES)

router = APIRouter()
Field = Annotated[str, Form()]


class Gate:
    """Checks passwords, and limits the wrong ones."""

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._hashing = Semaphore(2)  # A check takes 64 MB.

    def admit(self, site: AppState, name: str, password: str, address: str) -> Account:
        with site.database.read() as session:
            account = accounts.named(session, name)
        # What was typed as a name may be a password, so only a known name is recorded.
        who: dict[str, Any] = {"actor": account.name if account else "", "address": address}
        limiter, name = self._limiter, name.lower()
        with self._hashing:
            if not (limiter.test(_FROM_AN_ADDRESS, address) and limiter.hit(_FOR_A_NAME, name)):
                site.note_once(Action.SIGN_IN, ok=False, why="too many attempts", **who)
                raise HTTPException(429, f"too many attempts: wait {_MINUTES} minutes")
            if accounts.knows_password(account, password) and account:
                limiter.clear(_FOR_A_NAME, name)
                return account
            limiter.hit(_FROM_AN_ADDRESS, address)
        site.note(Action.SIGN_IN, ok=False, why="wrong name or password", **who)
        raise HTTPException(401, "wrong name or password")


def address(request: Request) -> str:
    """The sign-in page, which leads back to the page that was asked for."""
    return "/sign-in" + f"?{urlencode({'next': request.url.path})}" * (
        request.method == "GET" and request.url.path != "/"
    )


@router.get("/sign-in")
def form(request: Request) -> Response:
    return page(request, "sign_in.html", problem=None, name="")


@router.post("/sign-in")
def sign_in(request: Request, site: AppStateDep, name: Annotated[Text, Form()] = "", password: Field = "") -> Response:
    try:
        account = request.app.state.gate.admit(site, name, password, address_of(request))
    except HTTPException as refusal:
        return page(request, "sign_in.html", refusal.status_code, problem=refusal.detail, name=name)
    with site.database.write() as session:
        begin(request, site, session, session.get_one(Account, account.id))
    onward = request.query_params.get("next", "")
    return back_to(request, onward if re.fullmatch(r"(/[\w-]+)+", onward) else "/")


@router.post("/sign-out")
def sign_out(request: Request, site: AppStateDep, user: Anyone) -> Response:
    with site.database.write() as session:
        if token := accounts.token_of(session, request.session["secret"], Kind.SESSION):
            session.delete(token)
        audit.record(session, Action.SIGN_OUT, **user.who)
    request.session.clear()
    return back_to(request, "/sign-in")


@router.get("/welcome/{secret}")
def welcome(request: Request, site: AppStateDep, secret: str) -> Response:
    return _welcome(request, site, secret)


@router.post("/welcome/{secret}")
def accept(
    request: Request,
    site: AppStateDep,
    secret: str,
    name: Annotated[Text, Form()] = "",
    password: Field = "",
    again: Field = "",
) -> Response:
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
    except UserError as error:
        return _welcome(request, site, secret, name, str(error))
    return back_to(request, "/")


def new_password(password: str, again: str) -> str:
    if password != again:
        raise UserError("the two passwords differ")
    return accounts.hashed(password)


def begin(request: Request, site: AppState, session: Session, account: Account) -> None:
    """The cookie holds a secret that the database knows, so a sign-in can be ended from here."""
    request.session.clear()
    life = timedelta(hours=site.settings.console.session_hours)
    request.session["secret"] = accounts.issue(session, account, Kind.SESSION, life)
    audit.record(session, Action.SIGN_IN, actor=account.name, address=address_of(request))


def _welcome(request: Request, site: AppState, secret: str, name: str = "", problem: str | None = None) -> Response:
    with site.database.read() as session:
        invited = _link(session, secret).account
    values: dict[str, Any] = {"invited": invited, "name": name, "problem": problem, "shortest": accounts.MIN_PASSWORD}
    return page(request, "welcome.html", 400 if problem else 200, **values)


def _link(session: Session, secret: str) -> Token:
    if not (token := accounts.token_of(session, secret, Kind.LINK)):
        raise NotFoundError("this link has been used or has expired: ask an administrator for a new one")
    return token
