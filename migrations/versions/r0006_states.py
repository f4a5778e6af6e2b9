"""A delivery's state, and the trouble that a job waits out."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("delivery", sa.Column("state", sa.Text(), server_default="pending", nullable=False))
    op.add_column("delivery", sa.Column("refusals", sa.Integer(), server_default="0", nullable=False))
    op.execute(
        """
        UPDATE delivery SET state = CASE
            WHEN due_at IS NOT NULL AND error LIKE '% is not accepted' THEN 'refused'
            WHEN due_at IS NOT NULL THEN 'pending'
            WHEN ask_at IS NOT NULL THEN 'awaiting_commitment'
            WHEN committed_at IS NOT NULL THEN 'committed'
            WHEN delivered_at IS NOT NULL THEN 'delivered'
            ELSE 'cancelled'
        END
        """
    )
    op.create_index("ix_delivery_state_destination_due_at", "delivery", ["state", "destination", "due_at"])

    op.add_column("job", sa.Column("trouble", sa.Text()))
    op.add_column("job", sa.Column("trouble_since", sa.DateTime()))
    op.create_index("ix_job_state", "job", ["state"])
