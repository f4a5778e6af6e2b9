"""An account may belong to a subject of the sign-on provider."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("account", sa.Column("subject", sa.Text(), nullable=True))
    op.create_index("ix_account_subject", "account", ["subject"], unique=True)
