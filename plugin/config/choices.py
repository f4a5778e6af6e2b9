"""The fixed choices that commands, pages and the API share. This module is light, so that help stays instant."""

from enum import StrEnum


class WorklistFilter(StrEnum):
    """Narrows a list of studies."""

    PENDING = "pending"
    UNREVIEWED = "unreviewed"
    HELD = "held"
    UNDELIVERED = "undelivered"
    REFUSED = "refused"
    FAILED = "failed"


class Role(StrEnum):
    ADMINISTRATOR = "administrator"
    READER = "reader"
    AUDITOR = "auditor"


class ReportName(StrEnum):
    TRAIL = "trail"
    OPERATIONS = "operations"
    MODEL = "model"


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"
    HTML = "html"


class Output(StrEnum):
    """What a result can be sent as."""

    SR = "sr"
    SEG = "seg"
    KEY_IMAGES = "key_images"
    GSPS = "gsps"
    PDF = "pdf"


KIND_OF = {Output.SR: "sr", Output.SEG: "seg", Output.KEY_IMAGES: "ot", Output.GSPS: "pr", Output.PDF: "doc"}
DEFAULT_OUTPUTS = [Output.SR, Output.SEG, Output.KEY_IMAGES]


def object_name(kind: str, instance_number: int) -> str:
    """sr, seg, gsps, pdf, ko, or key0 for the summary and key1 onwards for the nodules' key images."""
    output = next((output for output, own in KIND_OF.items() if own == kind), kind)
    return f"key{instance_number - 1}" if output == Output.KEY_IMAGES else str(output)
