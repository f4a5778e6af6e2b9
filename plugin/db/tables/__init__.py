"""The SQL tables. A change here needs a revision in migrations/."""

from pulmonode.plugin.db.tables.accounts import Account, Token
from pulmonode.plugin.db.tables.audit import AuditEvent, Forwarded
from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.deliveries import DELIVERY_OPEN, DELIVERY_PENDING, Delivery, DeliveryState
from pulmonode.plugin.db.tables.jobs import Job, JobState
from pulmonode.plugin.db.tables.results import Hold, NoduleRow, Pictures, ResultObject, Revision
from pulmonode.plugin.db.tables.retrievals import Retrieval, RetrievalOrigin
from pulmonode.plugin.db.tables.studies import Conflict, SeriesRow, SetAside, Study

__all__ = [
    "DELIVERY_OPEN",
    "DELIVERY_PENDING",
    "Account",
    "AuditEvent",
    "Base",
    "Conflict",
    "Delivery",
    "DeliveryState",
    "Forwarded",
    "Hold",
    "Job",
    "JobState",
    "NoduleRow",
    "Pictures",
    "ResultObject",
    "Retrieval",
    "RetrievalOrigin",
    "Revision",
    "SeriesRow",
    "SetAside",
    "Study",
    "Token",
]
