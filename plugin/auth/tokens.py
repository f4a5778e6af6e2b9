"""Secrets that stand for an account: sign-ins, API tokens and one-time links. Only their digests are stored."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import timedelta
from enum import StrEnum

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Account, Token


class Kind(StrEnum):
    SESSION = "session"
    API = "api"
    LINK = "link"


def issue(
    session: Session, account: Account | None, kind: Kind, life: timedelta, label: str = "", roles: Collection[str] = ()
) -> str:
    """A new token's secret. One without an account is the link that creates the first."""
    session.execute(delete(Token).where(Token.expires_at < now()))
    secret = secrets.token_urlsafe(32)
    session.add(
        Token(
            account=account,
            digest=_digest(secret),
            kind=kind,
            label=label,
            roles=sorted(roles),
            expires_at=now() + life,
        )
    )
    return secret


def token_of(session: Session, secret: str, kind: Kind) -> Token | None:
    """None if it is unknown, has expired, or belongs to a disabled account."""
    token = session.scalar(
        select(Token).where(Token.digest == _digest(secret), Token.kind == kind, Token.expires_at > now())
    )
    return None if token and token.account and token.account.disabled else token


def api_tokens(session: Session, owner: str | None = None) -> list[Token]:
    """Those in force, of the named user or of all."""
    valid = select(Token).join(Token.account).where(Token.kind == Kind.API, Token.expires_at > now())
    if owner is not None:
        valid = valid.where(Account.name == owner)
    return list(session.scalars(valid.order_by(Account.name, Token.id)))


def api_token(session: Session, handle: str, owner: str | None = None) -> Token | None:
    return next((token for token in api_tokens(session, owner) if token.handle == handle), None)


def revoke(session: Session, account: Account, *kinds: Kind) -> None:
    session.flush()
    session.execute(delete(Token).where(Token.account_id == account.id, Token.kind.in_(kinds)))


def revoke_set_up_link(session: Session) -> None:
    session.execute(delete(Token).where(Token.account_id.is_(None)))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
