"""The administrator's list of users, and each user's own password and API tokens."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from pulmonode.plugin.auth import accounts, passwords, tokens
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.console.access import Administrator, Anyone, User
from pulmonode.plugin.console.pages import sign_in
from pulmonode.plugin.console.pages.responses import back_to, page
from pulmonode.plugin.console.parameters import Id, Text
from pulmonode.plugin.console.state import AppState, AppStateDep

router = APIRouter()
Name = Annotated[Text, Form()]
Roles = Annotated[list[Role], Form(default_factory=list)]


@router.get("/users")
def users(request: Request, site: AppStateDep, user: Administrator) -> Response:
    return _users(request, site)


@router.post("/users")
def add(request: Request, site: AppStateDep, user: Administrator, name: Name, roles: Roles) -> Response:
    with site.database.write() as session:
        account = accounts.create(session, name, roles, **user.who)
        secret = accounts.invite(session, account, **user.who)
    return _users(request, site, (account.name, accounts.link(site.settings.console_url, secret)))


@router.post("/users/invite")
def invite(request: Request, site: AppStateDep, user: Administrator, name: Name) -> Response:
    with site.database.write() as session:
        secret = accounts.invite(session, accounts.existing(session, name), **user.who)
    return _users(request, site, (name, accounts.link(site.settings.console_url, secret)))


@router.post("/users/change")
def change(
    request: Request,
    site: AppStateDep,
    user: Administrator,
    name: Name,
    roles: Roles,
    disabled: Annotated[bool, Form()] = False,
) -> Response:
    with site.database.write() as session:
        accounts.change(session, accounts.existing(session, name), roles, disabled, **user.who)
    return back_to(request, "/users", f"Saved {name}.")


@router.get("/account")
def account(request: Request, site: AppStateDep, user: Anyone) -> Response:
    return _account(request, site, user)


@router.get("/account/openapi.json")
def description(request: Request, user: Anyone) -> Response:
    return JSONResponse(request.app.openapi())


@router.post("/account/password")
def password(
    request: Request,
    site: AppStateDep,
    user: Anyone,
    current: sign_in.Field = "",
    password: sign_in.Field = "",
    again: sign_in.Field = "",
) -> Response:
    try:
        password_hash = sign_in.new_password(password, again)
        sign_in.authenticate(request, site, user.name, current)
    except (UserError, HTTPException) as error:
        return back_to(request, "/account", f"Not changed: {getattr(error, 'detail', error)}.", ok=False)
    with site.database.write() as session:
        account = accounts.existing(session, user.name)
        accounts.set_password(session, account, password_hash, **user.who)
        sign_in.begin(request, site, session, account)
    return back_to(request, "/account", "Your password is changed, and your other sign-ins have ended.")


@router.post("/account/tokens")
def add_token(
    request: Request,
    site: AppStateDep,
    user: Anyone,
    label: Name,
    roles: Roles,
    days: Annotated[int, Form(ge=1, le=3650)] = 365,
) -> Response:
    with site.database.write() as session:
        secret = accounts.add_api_token(session, accounts.existing(session, user.name), label, roles, days, **user.who)
    return _account(request, site, user, secret)


@router.post("/account/tokens/{token_id}/revoke")
def revoke_token(request: Request, site: AppStateDep, user: Anyone, token_id: Id) -> Response:
    with site.database.write() as session:
        accounts.revoke_api_token(session, accounts.existing(session, user.name), token_id, **user.who)
    return back_to(request, "/account", "The token is revoked.")


def _users(request: Request, site: AppState, invitation: tuple[str, str] | None = None) -> Response:
    with site.database.read() as session:
        found = accounts.listed(session)
    return page(request, "users.html", accounts=found, roles=Role, invitation=invitation)


def _account(request: Request, site: AppState, user: User, secret: str | None = None) -> Response:
    with site.database.read() as session:
        api_tokens = tokens.api_tokens_of(session, user.name)
    values: dict[str, Any] = {"routes": request.app.openapi()["paths"], "shortest": passwords.MIN_LENGTH}
    return page(request, "account.html", tokens=api_tokens, secret=secret, **values)
