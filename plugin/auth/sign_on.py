"""The accounts of people whom the provider vouches for. Their roles follow their groups at each sign-in."""

import re
import unicodedata
from itertools import count
from typing import TYPE_CHECKING, Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin.audit.chain import SERVICE
from pulmonode.plugin.auth import accounts, tokens
from pulmonode.plugin.auth.tokens import Kind
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.settings import SignOn
from pulmonode.plugin.db.tables import Account

if TYPE_CHECKING:
    from pulmonode.plugin.auth.provider import Person

_MAX_NAME_LENGTH = 60  # Leaves room for a number.


def account_for(session: Session, person: "Person", settings: SignOn, address: str) -> Account | None:
    """None for a stranger without a role. An account that comes back may be disabled, or have lost its roles."""
    groups = {group.casefold() for group in person.groups}
    roles = [role for role, wanted in settings.roles.items() if groups & {group.casefold() for group in wanted}]
    account = session.scalar(select(Account).where(Account.subject == person.subject))
    if not account and not roles:
        return None
    if not account:
        account = _first_account(session, person, roles, address)
    if set(account.roles) != set(roles):
        account.roles = sorted(roles)
        accounts.note(session, account, "roles set by the provider", address=address)
    if not roles:
        tokens.revoke(session, account, *Kind)
    return account


def hand_over(session: Session, account: Account, **who: Any) -> None:
    """Give an account to the next newcomer whom the provider knows by its name. Its password and tokens end."""
    account.subject = _awaiting(account.name)
    account.password_hash = None
    tokens.revoke(session, account, *Kind)
    accounts.note(session, account, "handed over to the provider", **who)


def user_name(given: str) -> str:
    unaccented = unicodedata.normalize("NFKD", given.casefold()).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9._@-]+", "-", unaccented).strip("._@-")[:_MAX_NAME_LENGTH] or "user"


def _first_account(session: Session, person: "Person", roles: list[Role], address: str) -> Account:
    """A name alone never leads into another's account, as it may have been reused or be chosen by its bearer."""
    account = session.scalar(select(Account).where(Account.subject == _awaiting(person.name.lower())))
    if not account:
        wanted = user_name(person.name)
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        name = next(name for name in names if name != SERVICE and not accounts.named(session, name))
        account = accounts.create(session, name, roles, address=address)
    account.subject = person.subject
    accounts.note(session, account, "linked to the provider", subject=person.subject, address=address)
    return account


def _awaiting(name: str) -> str:
    """No subject looks like this, as each begins with its issuer's URL."""
    return f"awaiting {name}"
