"""Who is asking, and whether they may. Pages go by the sign-in cookie, and the API by a bearer token alone."""

from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import FormData
from wtforms import Form
from wtforms.csrf.session import SessionCSRF

from pulmonode.plugin.audit import Action
from pulmonode.plugin.auth import tokens
from pulmonode.plugin.auth.tokens import Kind
from pulmonode.plugin.config.choices import ReportName, Role
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.console.state import AppState, AppStateDep
from pulmonode.plugin.db.tables import Account


class Permission(Enum):
    """What can be done, and by which roles."""

    SEE_STUDIES = "see studies", Role.ADMINISTRATOR, Role.READER
    REVIEW = "review", Role.READER
    FETCH = "search the PACS", Role.ADMINISTRATOR, Role.READER
    SEND_IMAGES = "send images", Role.ADMINISTRATOR, Role.SENDER
    ADMINISTER = "administer", Role.ADMINISTRATOR
    AUDIT = "read the audit log", Role.ADMINISTRATOR, Role.AUDITOR
    SEE_OPERATIONS = "see the operations report", Role.ADMINISTRATOR, Role.AUDITOR
    WATCH_MODEL = "see the model watch", Role.ADMINISTRATOR, Role.READER, Role.AUDITOR


REPORTS = {
    ReportName.TRAIL: Permission.AUDIT,
    ReportName.OPERATIONS: Permission.SEE_OPERATIONS,
    ReportName.MODEL: Permission.WATCH_MODEL,
}


class SignInError(Exception):
    """A page was asked for without a valid sign-in."""


@dataclass(frozen=True)
class User:
    name: str
    roles: frozenset[str]
    address: str
    token_label: str | None = None

    @property
    def who(self) -> dict[str, Any]:
        """For the audit log."""
        return {"actor": self.name, "address": self.address} | ({"token": self.token_label} if self.token_label else {})

    def may(self, what: Permission) -> bool:
        return bool(self.roles & set(what.value[1:]))

    def check(self, site: AppState, what: Permission) -> "User":
        if not self.may(what):
            site.note_once(Action.DENY, ok=False, why=f"may not {what.value[0]}", **self.who)
            raise HTTPException(403, f"to {what.value[0]}, you need the role {' or '.join(what.value[1:])}")
        return self


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def _signed_in(request: Request, site: AppStateDep) -> User:
    with site.database.read() as session:
        token = tokens.token_of(session, request.session.get("secret", ""), Kind.SESSION)
        if not token or not token.account or not _may_sign_in(token.account, site.settings):
            raise SignInError
        request.state.user = user = User(token.account.name, frozenset(token.account.roles), address_of(request))
    return user


def _may_sign_in(account: Account, settings: Settings) -> bool:
    """Switching a way in off also ends the sign-ins that came by it."""
    return settings.sign_on is not None if account.subject else settings.takes_passwords


def _bearer(
    request: Request,
    site: AppStateDep,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> User:
    with site.database.read() as session:
        token = tokens.token_of(session, given.credentials, Kind.API) if given else None
        if token and token.account:  # A token loses the roles that its owner loses.
            roles = frozenset(token.roles) & frozenset(token.account.roles)
            return User(token.account.name, roles, address_of(request), token.label)
    if given:
        site.note_once(Action.DENY, ok=False, actor="", address=address_of(request), why="an unknown or expired token")
    raise HTTPException(401, "give a valid token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})


Anyone = Annotated[User, Depends(_signed_in)]
AnyToken = Annotated[User, Depends(_bearer)]


def page_for(what: Permission) -> Any:
    def allowed(site: AppStateDep, user: Anyone) -> User:
        return user.check(site, what)

    return Depends(allowed)


Administrator = Annotated[User, page_for(Permission.ADMINISTER)]


def api_for(what: Permission) -> Any:
    def allowed(site: AppStateDep, user: AnyToken) -> User:
        return user.check(site, what)

    return Depends(allowed)


def csrf_guard(request: Request, posted: FormData | None = None) -> Any:
    """A form that has nothing but its CSRF token."""
    options = {"csrf_class": SessionCSRF, "csrf_secret": request.app.state.site.csrf_key, "csrf_time_limit": None}
    sent = None if posted is None else FormData([("csrf_token", str(posted.get("csrf_token", "")))])
    return Form(sent, meta={"csrf": True, "csrf_context": request.session, **options})


async def check_csrf(request: Request) -> None:
    """Every page's router depends on this, so no form can forget it."""
    if request.method not in ("GET", "HEAD") and not csrf_guard(request, await request.form()).validate():
        raise HTTPException(403, "the form is out of date, or came from another site: go back, reload it and try again")
