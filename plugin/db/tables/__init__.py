"""The SQL tables. A change here needs a revision in migrations/."""

from pulmonode.plugin.db.tables.accounts import Account, Token
from pulmonode.plugin.db.tables.audit import AuditEvent, AuditHead, Forwarded
from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.deliveries import DELIVERY_OPEN, DELIVERY_PENDING, Delivery, DeliveryState
from pulmonode.plugin.db.tables.jobs import Job, JobState
from pulmonode.plugin.db.tables.results import Hold, Pictures, ResultObject, Revision
from pulmonode.plugin.db.tables.retrievals import Retrieval, RetrievalOrigin
from pulmonode.plugin.db.tables.studies import Conflict, SeriesRow, SetAside, Study
from pulmonode.plugin.db.tables.tallies import (
    Milestone,
    NoduleTally,
    ReviewTally,
    ScanTally,
    SeriesTally,
    TurnaroundTally,
    WaitingTally,
)

__all__ = [
    "DELIVERY_OPEN",
    "DELIVERY_PENDING",
    "Account",
    "AuditEvent",
    "AuditHead",
    "Base",
    "Conflict",
    "Delivery",
    "DeliveryState",
    "Forwarded",
    "Hold",
    "Job",
    "JobState",
    "Milestone",
    "NoduleTally",
    "Pictures",
    "ResultObject",
    "Retrieval",
    "RetrievalOrigin",
    "ReviewTally",
    "Revision",
    "ScanTally",
    "SeriesRow",
    "SeriesTally",
    "SetAside",
    "Study",
    "Token",
    "TurnaroundTally",
    "WaitingTally",
]
