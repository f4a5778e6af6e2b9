"""The administrator's list of users, and each user's own password and API tokens."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from pulmonode.plugin.auth import accounts, passwords, tokens
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import FieldError, UserError
from pulmonode.plugin.console.access import Administrator, Anyone, User
from pulmonode.plugin.console.pages import sign_in
from pulmonode.plugin.console.pages.responses import Refusal, back_to, page
from pulmonode.plugin.console.parameters import Text
from pulmonode.plugin.console.state import AppState, AppStateDep

router = APIRouter()
Entered = Annotated[Text, Form()]
Roles = Annotated[list[Role], Form(default_factory=list)]


@router.get("/users")
def users(request: Request, site: AppStateDep, user: Administrator) -> Response:
    return _users(request, site, Refusal())


@router.post("/users")
def add(request: Request, site: AppStateDep, user: Administrator, roles: Roles, name: Entered = "") -> Response:
    try:
        with site.database.write() as session:
            account = accounts.create(session, name, roles, **user.who)
            secret = accounts.invite(session, account, **user.who)
    except UserError as error:
        return _users(request, site, Refusal("new", error, {"name": name, "roles": roles}))
    return _show_link(request, site, account.name, secret)


@router.post("/users/invite")
def invite(request: Request, site: AppStateDep, user: Administrator, name: Entered) -> Response:
    try:
        with site.database.write() as session:
            secret = accounts.invite(session, accounts.existing(session, name), **user.who)
    except FieldError as error:
        return _users(request, site, Refusal(f"user {name}", error))
    return _show_link(request, site, name, secret)


@router.post("/users/change")
def change(
    request: Request,
    site: AppStateDep,
    user: Administrator,
    name: Entered,
    roles: Roles,
    seen: Entered = "",
    disabled: Annotated[bool, Form()] = False,
) -> Response:
    """`seen` is the account's standing as the page showed it."""
    try:
        with site.database.write() as session:
            account = accounts.existing(session, name)
            if account.standing != seen:
                raise FieldError(
                    "roles", f"not saved: {name} was changed after you opened the page, and is now as shown"
                )
            accounts.change(session, account, roles, disabled, **user.who)
    except FieldError as error:
        return _users(request, site, Refusal(f"user {name}", error))
    return back_to(
        request, "/users", f"Disabled {name}, whose sign-ins and tokens have ended." if disabled else f"Saved {name}."
    )


@router.post("/users/tokens/{handle}/revoke")
def revoke_any_token(request: Request, site: AppStateDep, user: Administrator, handle: Text) -> Response:
    return _revoke(request, site, user, handle, None, "/users")


@router.get("/account")
def account(request: Request, site: AppStateDep, user: Anyone) -> Response:
    return _account(request, site, user, Refusal())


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
    except FieldError as error:
        return _account(request, site, user, Refusal("password", error))
    except HTTPException as error:
        why = "that is not your password" if error.status_code == 401 else error.detail
        return _account(request, site, user, Refusal("password", FieldError("current", why)))
    with site.database.write() as session:
        account = accounts.existing(session, user.name)
        accounts.set_password(session, account, password_hash, **user.who)
        sign_in.begin(request, site, session, account)
    return back_to(request, "/account", "Your password is changed. Your other sign-ins and your API tokens have ended.")


@router.post("/account/tokens")
def add_token(
    request: Request, site: AppStateDep, user: Anyone, roles: Roles, label: Entered = "", days: Entered = "365"
) -> Response:
    try:
        with site.database.write() as session:
            account = accounts.existing(session, user.name)
            life_days = int(days) if days.isdecimal() else 0
            secret = accounts.add_api_token(session, account, label, roles, life_days, **user.who)
    except FieldError as error:
        return _account(request, site, user, Refusal("token", error, {"label": label, "days": days, "roles": roles}))
    return back_to(request, "/account", "Copy the token now. It is not shown again.", secret=secret)


@router.post("/account/tokens/{handle}/revoke")
def revoke_own_token(request: Request, site: AppStateDep, user: Anyone, handle: Text) -> Response:
    return _revoke(request, site, user, handle, user.name, "/account")


def _revoke(request: Request, site: AppState, user: User, handle: str, owner: str | None, path: str) -> Response:
    with site.database.write() as session:
        token = tokens.api_token(session, handle, owner)
        if not token:
            return back_to(request, path, "That token had already ended.")
        accounts.revoke_api_token(session, token, **user.who)
    return back_to(request, path, f"The token “{token.label}” is revoked.")


def _show_link(request: Request, site: AppState, name: str, secret: str) -> Response:
    if not site.settings.takes_passwords:
        return back_to(request, "/users", f"Local accounts are off, so {name} can act only through an API token.")
    message = f"Give {name} this link to set a password. It works once, for a day."
    return back_to(request, "/users", message, secret=accounts.link(site.settings.console_url, secret))


def _users(request: Request, site: AppState, refusal: Refusal) -> Response:
    with site.database.read() as session:
        values: dict[str, Any] = {"accounts": accounts.listed(session), "tokens": tokens.api_tokens(session)}
    return page(request, "users.html", 400 if refusal.error else 200, roles=Role, refusal=refusal, **values)


def _account(request: Request, site: AppState, user: User, refusal: Refusal) -> Response:
    with site.database.read() as session:
        api_tokens = tokens.api_tokens(session, user.name)
        is_local = accounts.existing(session, user.name).subject is None
    values: dict[str, Any] = {"routes": request.app.openapi()["paths"], "shortest": passwords.MIN_LENGTH}
    values |= {"is_local": is_local, "days": 365 if is_local else accounts.MAX_PROVIDED_TOKEN_DAYS}
    return page(request, "account.html", 400 if refusal.error else 200, tokens=api_tokens, refusal=refusal, **values)
