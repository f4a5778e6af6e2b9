"""Each revision's result names its study and series, and a review holds its own verdicts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_BATCH = 1000
_STUDY = sa.table("study", sa.column("id"), sa.column("uid"))
_SERIES = sa.table("series", sa.column("id"), sa.column("uid"))
_REVISION = sa.table(
    "revision",
    *map(sa.column, ("id", "study_id", "series_id", "number", "reviewer")),
    sa.column("created_at", sa.DateTime),
    sa.column("summary", sa.JSON),
)


def upgrade() -> None:
    connection = op.get_bind()
    rows = (
        sa.select(_REVISION, _STUDY.c.uid.label("study_uid"), _SERIES.c.uid.label("series_uid"))
        .where(_STUDY.c.id == _REVISION.c.study_id, _SERIES.c.id == _REVISION.c.series_id)
        .order_by(_REVISION.c.id)
        .limit(_BATCH)
    )
    done = 0
    while batch := connection.execute(rows.where(_REVISION.c.id > done)).all():
        for row in batch:
            summary = row.summary | {"schema_version": 1, "study_uid": row.study_uid, "series_uid": row.series_uid}
            if row.reviewer:
                summary |= _verdicts(connection, row)
            connection.execute(_REVISION.update().where(_REVISION.c.id == row.id).values(summary=summary))
        done = batch[-1].id


def _verdicts(connection: sa.Connection, review: Any) -> dict[str, Any]:
    """A review listed the accepted nodules. The rejected ones are the rest of the model's last revision before it."""
    analysis = connection.execute(
        sa.select(_REVISION.c.summary)
        .where(_REVISION.c.study_id == review.study_id, _REVISION.c.number < review.number)
        .where(_REVISION.c.reviewer.is_(None))
        .order_by(_REVISION.c.number.desc())
        .limit(1)
    ).scalar_one()
    accepted = [nodule | {"accepted": True} for nodule in review.summary["nodules"]]
    numbers = {nodule["number"] for nodule in accepted}
    rejected = [nodule | {"accepted": False} for nodule in analysis["nodules"] if nodule["number"] not in numbers]
    signed = {"reviewer": review.reviewer, "time_utc": review.created_at.isoformat(), "rejected": rejected}
    return {"nodules": accepted, "review": signed}
