"""The fixed choices that commands, pages and the API share. This module is light, so that help stays instant."""

from enum import StrEnum


class WorklistFilter(StrEnum):
    """Narrows a list of studies."""

    PENDING = "pending"
    UNREVIEWED = "unreviewed"
    REVIEWED = "reviewed"
    HELD = "held"
    UNDELIVERED = "undelivered"
    REFUSED = "refused"
    SKIPPED = "skipped"
    FAILED = "failed"
    CONFLICT = "conflict"


class WorklistOrder(StrEnum):
    NEWEST = "newest"
    URGENT = "urgent"


class Settlement(StrEnum):
    """An administrator's answer to several patients under one study UID."""

    KEEP = "keep"
    WITHDRAW = "withdraw"


class Role(StrEnum):
    ADMINISTRATOR = "administrator"
    READER = "reader"
    AUDITOR = "auditor"
    SENDER = "sender"


class ReportName(StrEnum):
    TRAIL = "trail"
    OPERATIONS = "operations"
    MODEL = "model"


class Format(StrEnum):
    CSV = "csv"
    XLSX = "xlsx"
    JSON = "json"
    HTML = "html"
