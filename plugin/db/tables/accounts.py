"""The console's users and their secrets."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.plugin.db.tables.base import Base


class Account(Base):
    """A user of the console. It is disabled and never removed, so that a name in the audit log means one person."""

    __tablename__ = "account"

    name: Mapped[str] = mapped_column(unique=True)
    roles: Mapped[list[str]]
    password_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)
    subject: Mapped[str | None] = mapped_column(index=True, unique=True)
    """Who it is at the sign-on provider. A local account has none."""

    @property
    def state(self) -> str:
        return "disabled" if self.disabled else "active" if self.password_hash or self.subject else "invited"

    @property
    def standing(self) -> str:
        """All that an administrator can change. A form carries it, to show which state it was filled in on."""
        return " ".join(["disabled" if self.disabled else "enabled", *self.roles])


class Token(Base):
    """The digest of a secret: a sign-in, an API token or a one-time link. The set-up link has no account."""

    __tablename__ = "token"

    account_id: Mapped[int | None] = mapped_column(ForeignKey("account.id"))
    kind: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str]
    roles: Mapped[list[str]]
    expires_at: Mapped[datetime]

    account: Mapped[Account | None] = relationship(lazy="joined")

    @property
    def handle(self) -> str:
        """What people and forms name it by. The row's number would pass to a later token."""
        return self.digest[:12]
