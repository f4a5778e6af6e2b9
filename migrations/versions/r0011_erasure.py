"""Numbers that are never given twice, now that rows can be erased; and each result's urgency."""

from bisect import bisect_right
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_REVISION = sa.table(
    "revision", *map(sa.column, ["id", "status", "reviewer", "urgency"]), sa.column("summary", sa.JSON)
)
_ERASABLE = ("study", "revision", "result_object", "delivery", "job", "retrieval")
_INCOMPLETE = 4
_MASS = 7
_BATCH = 1000


def upgrade() -> None:
    op.add_column("revision", sa.Column("urgency", sa.Integer(), nullable=False, server_default="0"))
    _rank_results()
    if op.get_bind().dialect.name == "sqlite":
        # Otherwise SQLite gives the highest number again, and an old tab or a cache would show another patient.
        for table in _ERASABLE:
            with op.batch_alter_table(table, recreate="always", table_kwargs={"sqlite_autoincrement": True}):
                pass


def _rank_results() -> None:
    connection = op.get_bind()
    analyses = sa.select(_REVISION).where(_REVISION.c.status == "analyzed").order_by(_REVISION.c.id).limit(_BATCH)
    update = _REVISION.update().where(_REVISION.c.id == sa.bindparam("which")).values(urgency=sa.bindparam("rank"))
    last_id = 0
    while rows := connection.execute(analyses.where(_REVISION.c.id > last_id)).all():
        connection.execute(update, [{"which": row.id, "rank": _urgency(row.summary, row.reviewer)} for row in rows])
        last_id = rows[-1].id


def _urgency(findings: dict[str, Any], reviewer: str | None) -> int:
    marks = [
        (_level(nodule), bool(reviewer) or nodule["score"] >= 0.5, nodule["mean_diameter_mm"])
        for nodule in findings["nodules"]
    ]
    if findings.get("unassessed") or not findings.get("lungs_whole"):
        marks.append((_INCOMPLETE, True, 0))
    level, is_sure, size_mm = max(marks, default=(0, False, 0))
    return (0 if reviewer else 100_000) + 10_000 * level + (5000 if is_sure else 0) + int(10 * min(size_mm, 499))


def _level(nodule: dict[str, Any]) -> int:
    """Lung-RADS 2, 3, 4A or 4B, roughly: by the solid part's size, and by whether it is new or has grown."""
    size_mm = nodule["mean_diameter_mm"]
    if size_mm > 30:
        return _MASS
    solid_mm = size_mm if nodule["type"] == "solid" else min(nodule.get("solid_long_axis_mm") or 0, size_mm)
    course = (nodule.get("change") or {}).get("course")
    edges_mm = {"new": (4, 6, 8), "grown": (0.1, 0.1, 8)}.get(course or "", (6, 8, 15))
    return (2, 3, 5, 6)[bisect_right(edges_mm, solid_mm)]
