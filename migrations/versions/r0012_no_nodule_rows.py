"""The reports count nodules from their tallies. Each revision's findings have all that this table had."""

from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.drop_table("nodule")
