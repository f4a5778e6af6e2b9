"""Accounts, reviews, forwarding, and what the worklist and the reports read."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from pulmonode.dicom_node.identity import searchable

revision = "0002"
down_revision = "0001"

_COLUMNS: dict[str, list[tuple[str, Any, Any]]] = {
    "study": [("search_text", sa.Text, "")],
    "series": [("scanner", sa.Text, ""), ("received_at", sa.DateTime, None)],
    "revision": [
        ("awaits_review", sa.Boolean, sa.false()),
        ("reviewer", sa.Text, None),
        ("result_s", sa.Double, None),
        ("delivery_s", sa.Double, None),
    ],
    "nodule": [("diameter_mm", sa.Double, "0"), ("accepted", sa.Boolean, None)],
}
_INDEXES = [
    ("series", "received_at"),
    ("revision", "created_at"),
    ("revision", "latest", "status", "reviewer", "held", "study_id"),
    ("delivery", "due_at"),
    *(("audit_event", column, "time") for column in ("action", "outcome", "actor")),
]
_BATCH = 1000


def upgrade() -> None:
    for table, columns in _COLUMNS.items():
        for name, kind, default in columns:
            op.add_column(table, sa.Column(name, kind(), server_default=default, nullable=default is None))
    op.create_table(
        "forwarded",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("repository", sa.Text(), nullable=False),
        sa.Column("event_id", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_forwarded"),
        sa.UniqueConstraint("repository", name="uq_forwarded_repository"),
    )
    op.create_table(
        "account",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("roles", sa.JSON(), nullable=False),
        sa.Column("password_hash", sa.Text()),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_account"),
        sa.UniqueConstraint("name", name="uq_account_name"),
    )
    op.create_table(
        "token",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("account_id", sa.Integer()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("roles", sa.JSON(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["account.id"], name="fk_token_account_id"),
        sa.PrimaryKeyConstraint("id", name="pk_token"),
        sa.UniqueConstraint("digest", name="uq_token_digest"),
    )
    _fill(op.get_bind())
    for table, *names in _INDEXES:
        op.create_index("_".join(["ix", table, *names]), table, names)


def _fill(connection: sa.Connection) -> None:
    """Work out the new columns from what is stored. A series' scanner is known only by its AE title."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    study, series, revisions, nodule, event = (
        metadata.tables[name] for name in ("study", "series", "revision", "nodule", "audit_event")
    )

    def last(action: str, *conditions: sa.ColumnElement[bool], first: bool = False) -> sa.ScalarSelect[object]:
        pick = sa.func.min if first else sa.func.max
        of_study = event.c.study_uid == study.c.uid, event.c.action == action, event.c.outcome == "success"
        return sa.select(pick(event.c.time)).where(*of_study, *conditions).scalar_subquery()

    received = last("receive", study.c.id == series.c.study_id, event.c.series_uid == series.c.uid)
    connection.execute(series.update().values(scanner=series.c.sender, received_at=received))
    for row in connection.execute(sa.select(study)).all():
        text = searchable(row.patient_name, row.patient_id, row.accession_number)
        connection.execute(study.update().where(study.c.id == row.id).values(search_text=text))

    times = (
        last("receive", event.c.time <= revisions.c.created_at).label("arrived"),
        last("deliver", first=True).label("delivered"),
        last("hold").label("was_held"),
    )
    rows = sa.select(revisions, *times).select_from(revisions.join(study)).order_by(revisions.c.id).limit(_BATCH)
    done = 0
    while batch := connection.execute(rows.where(revisions.c.id > done)).all():
        for row in batch:
            found = [one | {"number": number} for number, one in enumerate(row.summary["nodules"], 1)]
            values: dict[str, object] = {"summary": row.summary | {"nodules": found}}
            if row.number == 1 and row.arrived:
                values["result_s"] = (row.created_at - row.arrived).total_seconds()
                if row.delivered and not row.was_held:
                    values["delivery_s"] = (row.delivered - row.arrived).total_seconds()
            connection.execute(revisions.update().where(revisions.c.id == row.id).values(values))
            for one in found:
                own = nodule.c.revision_id == row.id, nodule.c.number == one["number"]
                connection.execute(nodule.update().where(*own).values(diameter_mm=one["mean_diameter_mm"]))
        done = batch[-1].id
