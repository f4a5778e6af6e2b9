"""Who may use the console: accounts and their roles. Every change is audited."""

import re
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.audit.chain import SERVICE
from pulmonode.plugin.auth import tokens
from pulmonode.plugin.auth.tokens import Kind
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import FieldError, NotFoundError
from pulmonode.plugin.db.tables import Account, Token

_LINK_LIFE = timedelta(days=1)
_MAX_TOKEN_DAYS = 3650
MAX_PROVIDED_TOKEN_DAYS = 7
"""For an account of the sign-on provider, which does not tell us when its owner has left."""


def link(url: str, secret: str) -> str:
    return f"{url}/welcome/{secret}"


def offer_set_up(session: Session) -> str | None:
    """The secret of a link that creates the first account, with every role. It replaces any earlier one."""
    tokens.revoke_set_up_link(session)
    return None if session.scalar(select(Account.id).limit(1)) else tokens.issue(session, None, Kind.LINK, _LINK_LIFE)


def listed(session: Session) -> list[Account]:
    return list(session.scalars(select(Account).order_by(Account.name)))


def named(session: Session, name: str) -> Account | None:
    return session.scalar(select(Account).where(Account.name == name.strip().lower()))


def existing(session: Session, name: str) -> Account:
    if not (account := named(session, name)):
        raise NotFoundError(f"there is no user {name!r}")
    return account


def create(session: Session, name: str, roles: Collection[Role], **who: Any) -> Account:
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name):
        raise FieldError(
            "name", "a user name has 1 to 64 letters, digits and . _ @ - and starts with a letter or digit"
        )
    if name == SERVICE or named(session, name):
        raise FieldError("name", f"the name {name} is taken")
    if not roles:
        raise FieldError("roles", "give the user at least one role")
    tokens.revoke_set_up_link(session)
    account = Account(name=name, roles=sorted(set(roles)), disabled=False)
    session.add(account)
    note(session, account, "created", **who)
    return account


def invite(session: Session, account: Account, **who: Any) -> str:
    """The secret of a link with which the user sets a password. It replaces any earlier link."""
    if account.disabled:
        raise FieldError("disabled", f"{account.name} is disabled: enable the account first")
    if account.subject:
        raise FieldError("roles", f"{account.name} signs in through the provider, and has no password here")
    note(session, account, "invited", **who)
    tokens.revoke(session, account, Kind.LINK)
    return tokens.issue(session, account, Kind.LINK, _LINK_LIFE)


def change(session: Session, account: Account, roles: Collection[str], disabled: bool, **who: Any) -> None:
    if account.subject:  # Its roles are the provider's to give.
        roles = account.roles
    elif not roles and not disabled:
        raise FieldError("roles", "give the user at least one role, or disable the account")
    was_administrator = _administers(account)
    account.roles = sorted(set(roles))
    account.disabled = disabled
    if was_administrator and not any(map(_administers, session.scalars(select(Account)))):
        raise FieldError("roles", "that would leave no administrator")
    if disabled:
        tokens.revoke(session, account, *Kind)
    note(session, account, "disabled" if disabled else "changed", **who)


def set_password(session: Session, account: Account, password_hash: str, **who: Any) -> None:
    """It signs the user out everywhere. API tokens end with the password under which they could have been made."""
    ended = tokens.api_tokens(session, account.name) if account.password_hash else []
    account.password_hash = password_hash
    note(session, account, "password set", tokens_revoked=[token.label for token in ended], **who)
    for token in ended:
        session.delete(token)
    tokens.revoke(session, account, Kind.LINK, Kind.SESSION)


def add_api_token(session: Session, account: Account, label: str, roles: Collection[str], days: int, **who: Any) -> str:
    """With no role, a token can read the metrics and nothing else."""
    label = label.strip()
    if not label or len(label) > 64 or not label.isprintable():
        raise FieldError("label", "a token needs a name of 1 to 64 characters")
    if not 1 <= days <= _MAX_TOKEN_DAYS:
        raise FieldError("days", f"a token lasts 1 to {_MAX_TOKEN_DAYS} days")
    if account.subject and days > MAX_PROVIDED_TOKEN_DAYS:
        raise FieldError(
            "days", f"with single sign-on, at most {MAX_PROVIDED_TOKEN_DAYS} days: give a program a local account"
        )
    if account.disabled:
        raise FieldError("roles", f"{account.name} is disabled")
    if lacking := set(roles) - set(account.roles):
        raise FieldError("roles", f"{account.name} is no {' or '.join(sorted(lacking))}, so the token cannot be")
    note(session, account, "token added", label=label, token_roles=sorted(roles), **who)
    return tokens.issue(session, account, Kind.API, timedelta(days), label, roles)


def revoke_api_token(session: Session, token: Token, **who: Any) -> None:
    assert token.account
    session.delete(token)
    note(session, token.account, "token revoked", label=token.label, **who)


def _administers(account: Account) -> bool:
    return Role.ADMINISTRATOR in account.roles and not account.disabled


def note(session: Session, account: Account, what: str, **detail: Any) -> None:
    audit.record(session, Action.ACCOUNT, user=account.name, what=what, roles=account.roles, **detail)
