"""A study UID can have a row for each patient, and a revision has its own identity, source files and outlines."""

from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import context, op
from pydicom import dcmread
from pydicom.errors import InvalidDicomError

from pulmonode.dicom_node.identity import searchable

revision = "0007"
down_revision = "0006"

_KEYWORDS = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "accession_number": "AccessionNumber",
    "study_date": "StudyDate",
    "study_time": "StudyTime",
    "dicom_study_id": "StudyID",
    "issuer": "IssuerOfPatientID",
    "birth_date": "PatientBirthDate",
}
_NULLABLE = ("issuer", "birth_date")
_STUDY = sa.table("study", *map(sa.column, ("id", "uid", "images_at", "search_text", *_KEYWORDS)))
_REVISION = sa.table("revision", *map(sa.column, ("id", "study_id", "latest", *_KEYWORDS)))
_OBJECT = sa.table("result_object", *map(sa.column, ("revision_id", "kind", "path")))
_EVENT = sa.table("audit_event", *map(sa.column, ("action", "study_uid")))
_JOB = sa.table("job", sa.column("study_id"), sa.column("state"), sa.column("due_at", sa.DateTime))


def upgrade() -> None:
    with op.batch_alter_table("study") as table:
        table.drop_constraint("uq_study_uid", type_="unique")
        table.add_column(sa.Column("conflict", sa.Text()))
    with op.batch_alter_table("revision") as table:
        for name in _KEYWORDS:
            is_nullable = name in _NULLABLE
            table.add_column(
                sa.Column(name, sa.Text(), server_default=None if is_nullable else "", nullable=is_nullable)
            )
        table.add_column(sa.Column("identity_json", sa.Text()))
        table.add_column(sa.Column("images", sa.JSON()))
        table.add_column(sa.Column("segments", sa.JSON()))
        table.add_column(sa.Column("disowned", sa.Boolean(), server_default=sa.false(), nullable=False))
        table.add_column(sa.Column("analysis_id", sa.Integer()))
        table.create_foreign_key("fk_revision_analysis_id", "revision", ["analysis_id"], ["id"])
    op.create_table(
        "set_aside",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("stamp_ns", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_set_aside"),
    )
    for indexed, column in [
        ("study", "uid"),
        ("study", "conflict"),
        ("revision", "patient_id"),
        ("revision", "accession_number"),
        ("set_aside", "study_uid"),
    ]:
        op.create_index(f"ix_{indexed}_{column}", indexed, [column])

    of_study = {
        name: sa.select(_STUDY.c[name]).where(_STUDY.c.id == _REVISION.c.study_id).scalar_subquery()
        for name in _KEYWORDS
    }
    op.execute(_REVISION.update().values(of_study))
    op.execute("UPDATE revision SET images = '[]' WHERE study_id IN (SELECT id FROM study WHERE images_at IS NULL)")
    op.execute(
        """
        UPDATE revision SET analysis_id = (
            SELECT max(earlier.id) FROM revision AS earlier
            WHERE earlier.study_id = revision.study_id AND earlier.number < revision.number AND earlier.reviewer IS NULL
        ) WHERE reviewer IS NOT NULL
        """
    )
    _restore_identities(op.get_bind(), context.config.attributes["data_dir"])


def _restore_identities(connection: sa.Connection, data_dir: Path) -> None:
    """Any image under a known UID used to rename its study. Each result's SR still says whose it is.

    The study goes back to its result's patient, and its job runs again to give any other patient a row.
    """
    renamed = sa.select(_STUDY.c.id).where(
        _STUDY.c.uid.in_(sa.select(_EVENT.c.study_uid).where(_EVENT.c.action == "correct"))
    )
    reports = sa.select(_REVISION.c.id, _REVISION.c.study_id, _REVISION.c.latest, _OBJECT.c.path).where(
        _REVISION.c.study_id.in_(renamed), _OBJECT.c.revision_id == _REVISION.c.id, _OBJECT.c.kind == "sr"
    )
    for row in connection.execute(reports).all():
        try:
            sr = dcmread(data_dir / row.path)
        except (FileNotFoundError, InvalidDicomError):  # A result that is gone is offered to nobody.
            continue
        columns = {name: str(sr.get(keyword) or "") for name, keyword in _KEYWORDS.items()}
        connection.execute(_REVISION.update().where(_REVISION.c.id == row.id).values(columns))
        if row.latest:
            search_text = searchable(columns["patient_name"], columns["patient_id"], columns["accession_number"])
            connection.execute(
                _STUDY.update().where(_STUDY.c.id == row.study_id).values(**columns, search_text=search_text)
            )
    with_images = renamed.where(_STUDY.c.images_at.is_not(None))
    again = _JOB.update().where(_JOB.c.state == "done", _JOB.c.study_id.in_(with_images))
    connection.execute(again.values(state="waiting", due_at=datetime.now(UTC).replace(tzinfo=None)))
