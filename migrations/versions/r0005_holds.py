"""A revision's hold is one state, in place of four flags."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_FLAGS = ("held", "to_route", "awaits_review", "for_prior")


def upgrade() -> None:
    op.add_column("revision", sa.Column("hold", sa.Text(), server_default="held", nullable=False))
    op.execute(
        """
        UPDATE revision SET hold = CASE
            WHEN NOT held AND to_route THEN 'released'
            WHEN NOT held THEN 'routed'
            WHEN NOT latest THEN 'held'
            WHEN for_prior AND to_route THEN 'adopted'
            WHEN for_prior THEN 'for_prior'
            WHEN awaits_review THEN 'for_review'
            ELSE 'held'
        END
        """
    )
    op.drop_index("ix_revision_to_route", "revision")
    op.drop_index("ix_revision_latest_status_reviewer_held_study_id", "revision")
    with op.batch_alter_table("revision") as table:
        table.alter_column("hold", server_default=None)
        for flag in _FLAGS:
            table.drop_column(flag)
    op.create_index("ix_revision_hold", "revision", ["hold"])
    listed = ["latest", "status", "reviewer", "hold", "study_id"]
    op.create_index("ix_revision_latest_status_reviewer_hold_study_id", "revision", listed)
