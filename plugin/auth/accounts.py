"""Who may use the console: accounts, and the tokens that stand for them. Only digests of secrets are stored."""

import hashlib
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from functools import cache
from typing import Any

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.audit.chain import SERVICE
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.db.tables import Account, Token, now

MIN_PASSWORD = 12
MAX_PASSWORD = 256
_LINK_LIFE = timedelta(days=1)
_hasher = PasswordHasher()


class Kind(StrEnum):
    SESSION = "session"
    API = "api"
    LINK = "link"


def link(url: str, secret: str) -> str:
    return f"{url}/welcome/{secret}"


def offer_set_up(session: Session) -> str | None:
    """The secret of a link that creates the first account, with every role. It replaces any earlier one."""
    session.execute(delete(Token).where(Token.account_id.is_(None)))
    return None if session.scalar(select(Account.id).limit(1)) else issue(session, None, Kind.LINK, _LINK_LIFE)


def issue(
    session: Session, account: Account | None, kind: Kind, life: timedelta, label: str = "", roles: Collection[str] = ()
) -> str:
    session.execute(delete(Token).where(Token.expires_at < now()))
    secret = secrets.token_urlsafe(32)
    fields = {"kind": kind, "label": label, "roles": sorted(roles), "expires_at": now() + life}
    session.add(Token(account=account, digest=_digest(secret), **fields))
    return secret


def token_of(session: Session, secret: str, kind: Kind) -> Token | None:
    valid = Token.digest == _digest(secret), Token.kind == kind, Token.expires_at > now()
    token = session.scalar(select(Token).where(*valid))
    return None if token and token.account and token.account.disabled else token


def named(session: Session, name: str) -> Account | None:
    return session.scalar(select(Account).where(Account.name == name.strip().lower()))


def existing(session: Session, name: str) -> Account:
    if not (account := named(session, name)):
        raise NotFoundError(f"there is no user {name!r}")
    return account


def create(session: Session, name: str, roles: Collection[Role], **who: Any) -> Account:
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name):
        raise UserError("a user name has 1 to 64 letters, digits and . _ @ - and starts with a letter or digit")
    if name == SERVICE or named(session, name):
        raise UserError(f"the name {name} is taken")
    if not roles:
        raise UserError("give the user at least one role")
    session.execute(delete(Token).where(Token.account_id.is_(None)))
    session.add(account := Account(name=name, roles=sorted(set(roles)), disabled=False))
    _note(session, account, "created", **who)
    return account


def invite(session: Session, account: Account, **who: Any) -> str:
    """The secret of a link with which the user sets a password. It replaces any earlier link."""
    if account.disabled:
        raise UserError(f"{account.name} is disabled: enable the account first")
    _note(session, account, "invited", **who)
    _revoke(session, account, Kind.LINK)
    return issue(session, account, Kind.LINK, _LINK_LIFE)


def change(session: Session, account: Account, roles: Collection[str], disabled: bool, **who: Any) -> None:
    if not roles:
        raise UserError("give the user at least one role, or disable the account")
    was_administrator = _administers(account)
    account.roles, account.disabled = sorted(set(roles)), disabled
    if was_administrator and not any(map(_administers, session.scalars(select(Account)))):
        raise UserError("that would leave no administrator")
    if disabled:
        _revoke(session, account, *Kind)
    _note(session, account, "disabled" if disabled else "changed", **who)


def hashed(password: str) -> str:
    """This is slow by design, so call it outside a transaction."""
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise UserError(f"a password has {MIN_PASSWORD} to {MAX_PASSWORD} characters")
    return _hasher.hash(password)


def set_password(session: Session, account: Account, password_hash: str, **who: Any) -> None:
    """It signs the user out everywhere."""
    account.password_hash = password_hash
    _note(session, account, "password set", **who)
    _revoke(session, account, Kind.LINK, Kind.SESSION)


def knows_password(account: Account | None, password: str) -> bool:
    """It takes as long for a name that does not exist."""
    stored = account.password_hash if account and not account.disabled else None
    with suppress(VerificationError):
        return _hasher.verify(stored or _decoy(), password) and stored is not None
    return False


def add_api_token(session: Session, account: Account, label: str, roles: Collection[str], days: int, **who: Any) -> str:
    """With no role, a token can read the metrics and nothing else."""
    if not (label := label.strip()) or len(label) > 64 or not label.isprintable():
        raise UserError("a token needs a name of 1 to 64 characters")
    if lacking := set(roles) - set(account.roles):
        raise UserError(f"{account.name} is no {' or '.join(sorted(lacking))}, so the token cannot be")
    _note(session, account, "token added", label=label, token_roles=sorted(roles), **who)
    return issue(session, account, Kind.API, timedelta(days), label, roles)


def revoke_api_token(session: Session, account: Account, token_id: int, **who: Any) -> None:
    token = session.get(Token, token_id)
    if not token or token.account_id != account.id or token.kind != Kind.API:
        raise NotFoundError("there is no such token")
    session.delete(token)
    _note(session, account, "token revoked", label=token.label, **who)


def _administers(account: Account) -> bool:
    return Role.ADMINISTRATOR in account.roles and not account.disabled


def _revoke(session: Session, account: Account, *kinds: Kind) -> None:
    session.flush()
    session.execute(delete(Token).where(Token.account_id == account.id, Token.kind.in_(kinds)))


def _note(session: Session, account: Account, what: str, **detail: Any) -> None:
    audit.record(session, Action.ACCOUNT, user=account.name, what=what, roles=account.roles, **detail)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


@cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_hex())
