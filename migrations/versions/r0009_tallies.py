"""The reports count from tallies of their own, the log's end is remembered, and a retrieval names its patient."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Rows = list[dict[str, Any]]


def upgrade() -> None:
    _create("audit_head", _column("event_id", sa.Integer), _column("hash", sa.Text))
    op.execute(
        "INSERT INTO audit_head (id, event_id, hash) SELECT 1, id, hash FROM audit_event ORDER BY id DESC LIMIT 1"
    )
    op.create_index("ix_delivery_destination_delivered_at", "delivery", ["destination", "delivered_at"])
    op.create_index("ix_retrieval_state", "retrieval", ["state"])
    for name in ("patient_id", "patient_name", "accession_number", "study_date"):
        op.add_column("retrieval", sa.Column(name, sa.Text(), server_default="", nullable=False))
    for name in ("patient_id", "accession_number"):
        op.execute(
            f"""
            UPDATE retrieval SET {name} = coalesce((
                SELECT {name} FROM audit_event WHERE study_uid = retrieval.study_uid AND action = 'request'
                ORDER BY id DESC LIMIT 1
            ), '') WHERE state != 'done'
            """
        )
    _create(
        "waiting_tally",
        *_dated(),
        *(_column(name, sa.Integer) for name in ("study_id", "revision", "attempts")),
        _column("issued_at", sa.DateTime),
        sa.Column("hold", sa.Text()),
        *(_column(name, sa.Text) for name in ("destination", "problem")),
    )
    _tally_series()
    _tally_turnaround()
    _tally_analyses()


def _tally_series() -> None:
    """A resend has moved a series' time of arrival. The log knows the first."""
    table = _create_tally("series_tally", sa.Column("status", sa.Text()))
    first_arrivals = op.get_bind().execute(
        sa.text("SELECT study_uid, series_uid, min(time) FROM audit_event WHERE action = 'receive' GROUP BY 1, 2")
    )
    arrived_at = {}
    for study_uid, series_uid, written in first_arrivals:
        with suppress(ValueError):  # An event that was tampered with must not stop the upgrade.
            arrived_at[study_uid, series_uid] = datetime.fromisoformat(str(written))
    rows = {}
    for series in _select(
        "SELECT study.uid AS study_uid, series.uid, scanner, status, received_at AS time FROM series "
        "JOIN study ON study.id = study_id WHERE received_at IS NOT NULL ORDER BY series.id"
    ):
        time = arrived_at.get((series.study_uid, series.uid), series.time)
        key = _key(series.study_uid, series.uid)
        rows[key] = {
            "key": key,
            "counted_at": time,
            "valid_from": time,
            "scanner": series.scanner,
            "status": series.status,
        }
    op.bulk_insert(table, list(rows.values()))


def _tally_turnaround() -> None:
    table = _create(
        "turnaround_tally",
        _column("counted_at", sa.DateTime),
        _column("milestone", sa.Text),
        _column("seconds", sa.Double),
    )
    op.create_index("ix_turnaround_tally_counted_at", table.name, ["counted_at"])
    rows = []
    for first in _select("SELECT created_at AS time, result_s, delivery_s FROM revision WHERE result_s IS NOT NULL"):
        rows.append({"counted_at": first.time, "milestone": "result", "seconds": first.result_s})
        if first.delivery_s is not None:
            delivered_at = first.time + timedelta(seconds=first.delivery_s - first.result_s)
            rows.append({"counted_at": delivered_at, "milestone": "delivery", "seconds": first.delivery_s})
    op.bulk_insert(table, rows)


def _tally_analyses() -> None:
    """Only the latest review of each analysis was kept in figures, so it stands for the earlier ones too."""
    scans = _create_tally("scan_tally", _column("model_version", sa.Text))
    counts = (_column(name, sa.Integer) for name in ("accepted", "rejected", "missed"))
    reviews = _create_tally("review_tally", _column("model_version", sa.Text), *counts)
    nodules = _create(
        "nodule_tally",
        _column("scan_id", sa.Integer),
        _column("score", sa.Double),
        _column("diameter_mm", sa.Double),
        sa.ForeignKeyConstraint(["scan_id"], ["scan_tally.id"], name="fk_nodule_tally_scan_id"),
    )
    op.create_index("ix_nodule_tally_scan_id", nodules.name, ["scan_id"])

    connection = op.get_bind()
    found = defaultdict(list)
    for nodule in connection.execute(sa.text("SELECT revision_id, accepted FROM nodule")):
        found[nodule.revision_id].append(nodule)
    scan_rows: dict[str, Rows] = defaultdict(list)
    review_rows: dict[str, Rows] = defaultdict(list)
    for issued in _select(
        """
        SELECT revision.id, revision.study_id, study.uid, analysis_id, reviewer, model_version, scanner,
            created_at AS time
        FROM revision JOIN series ON series.id = series_id JOIN study ON study.id = revision.study_id
        WHERE revision.status = 'analyzed' ORDER BY revision.id
        """
    ):
        key = _key(issued.uid, issued.study_id, issued.model_version)
        row = {"key": key, "scanner": issued.scanner, "model_version": issued.model_version}
        if issued.analysis_id is None:
            _follow(scan_rows[key], row | {"id": issued.id}, issued.time)
        elif issued.reviewer:
            verdicts = [bool(nodule.accepted) for nodule in found[issued.analysis_id] if nodule.accepted is not None]
            row |= {"accepted": verdicts.count(True), "rejected": verdicts.count(False), "missed": 0}
            _follow(review_rows[key], row, issued.time)
    op.bulk_insert(scans, [row for rows in scan_rows.values() for row in rows])
    op.bulk_insert(reviews, [row for rows in review_rows.values() for row in rows])
    op.execute(
        "INSERT INTO nodule_tally (scan_id, score, diameter_mm) SELECT revision_id, score, diameter_mm FROM nodule "
        "WHERE revision_id IN (SELECT id FROM scan_tally)"
    )
    if connection.dialect.name == "postgresql":
        op.execute("SELECT setval('scan_tally_id_seq', max(id)) FROM scan_tally")


def _follow(earlier: Rows, row: dict[str, Any], time: datetime) -> None:
    if earlier:
        earlier[-1]["valid_until"] = time
    earlier.append(
        row | {"counted_at": earlier[0]["counted_at"] if earlier else time, "valid_from": time, "valid_until": None}
    )


def _select(statement: str) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement).columns(time=sa.DateTime))


def _key(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:24]


def _create_tally(name: str, *columns: sa.Column[Any]) -> sa.Table:
    table = _create(
        name,
        *_dated(),
        _column("key", sa.Text),
        _column("counted_at", sa.DateTime),
        _column("scanner", sa.Text),
        *columns,
    )
    for column in ("key", "counted_at"):
        op.create_index(f"ix_{name}_{column}", name, [column])
    return table


def _create(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return op.create_table(name, _column("id", sa.Integer), *parts, sa.PrimaryKeyConstraint("id", name=f"pk_{name}"))


def _dated() -> list[sa.Column[Any]]:
    return [_column("valid_from", sa.DateTime), sa.Column("valid_until", sa.DateTime())]


def _column(name: str, kind: type[sa.types.TypeEngine[Any]]) -> sa.Column[Any]:
    return sa.Column(name, kind(), nullable=False)
