"""The results that readers have reviewed, as truth for a validation."""

from dataclasses import replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.db.tables import Revision, SeriesRow, Study
from pulmonode.schema.findings import Findings


def reviewed_findings(session: Session, who: dict[str, Any]) -> list[Findings]:
    """Each study whose latest revision is a review. Taking them is in each one's trail."""
    rows = session.execute(
        select(Revision.findings, SeriesRow.uid, Study)
        .join(Revision.series)
        .join(Revision.study)
        .where(Revision.latest, Revision.reviewer.is_not(None))
        .order_by(Revision.id)
    ).all()
    for _, series_uid, study in rows:
        audit.record(
            session, audit.Action.EXPORT, study, series_uid=series_uid, report="reviews", studies=len(rows), **who
        )
    return [replace(findings, series_uid=series_uid) for findings, series_uid, _ in rows]
