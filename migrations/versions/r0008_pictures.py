"""The state of a revision's pictures, which follow its report."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("revision", sa.Column("pictures", sa.Text()))
    op.create_index("ix_revision_pictures", "revision", ["pictures"])
