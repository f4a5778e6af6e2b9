"""The results that readers have reviewed, as truth for a validation."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.tables import Revision, SeriesRow
from pulmonode.schema.findings import Findings


def reviewed_findings(session: Session) -> list[Findings]:
    """Each study whose latest revision is a review."""
    rows = session.execute(
        select(Revision.findings, SeriesRow.uid)
        .join(Revision.series)
        .where(Revision.latest, Revision.reviewer.is_not(None))
        .order_by(Revision.id)
    )
    return [replace(findings, series_uid=series_uid) for findings, series_uid in rows]
