"""Answer a STOW-RS request (PS3.18 10.5)."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, NamedTuple

from pulmonode.dicom_node.net.association import SUCCESS
from pulmonode.dicom_node.net.storage_scp import OUT_OF_RESOURCES
from pulmonode.dicom_node.web.parts import BodyError, BodyReception, MediaTypeError, Receipt

_ERROR_COMMENT = "00000902"
_REFERENCED_CLASS = "00081150"
_REFERENCED_INSTANCE = "00081155"
_FAILURE_REASON = "00081197"
_FAILED_SEQUENCE = "00081198"
_REFERENCED_SEQUENCE = "00081199"


class StowAnswer(NamedTuple):
    """`content` is DICOM JSON. `why` names the first fault, and holds no patient data."""

    status: int
    content: dict[str, Any]
    why: str | None = None


def store(reception: BodyReception, content_type: str, chunks: Iterable[bytes]) -> StowAnswer:
    try:
        receipts = reception.take(content_type, chunks)
    except MediaTypeError as error:
        return refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, str(error))
    except BodyError as error:
        return refusal(HTTPStatus.BAD_REQUEST, str(error))
    if not receipts:
        return refusal(HTTPStatus.BAD_REQUEST, "the body holds no object")
    stored = [receipt for receipt in receipts if receipt.answer.status == SUCCESS]
    failed = [receipt for receipt in receipts if receipt.answer.status != SUCCESS]
    content = {}
    if failed:
        content[_FAILED_SEQUENCE] = _element("SQ", *map(_item, failed))
    if stored:
        content[_REFERENCED_SEQUENCE] = _element("SQ", *map(_item, stored))
    return StowAnswer(_status(stored, failed), content, failed[0].answer.comment if failed else None)


def refusal(status: int, why: str) -> StowAnswer:
    return StowAnswer(status, {_ERROR_COMMENT: _element("LO", why)}, why)


def _status(stored: list[Receipt], failed: list[Receipt]) -> int:
    """Many senders take 202 for success, so trouble of ours is never reported with it: they must send again."""
    if any(receipt.answer.status == OUT_OF_RESOURCES for receipt in failed):
        return HTTPStatus.SERVICE_UNAVAILABLE
    if not failed:
        return HTTPStatus.OK
    return HTTPStatus.ACCEPTED if stored else HTTPStatus.CONFLICT


def _item(receipt: Receipt) -> dict[str, Any]:
    item = {
        _REFERENCED_CLASS: _element("UI", receipt.sop_class_uid),
        _REFERENCED_INSTANCE: _element("UI", receipt.sop_uid),
    }
    if receipt.answer.status != SUCCESS:
        item[_FAILURE_REASON] = _element("US", receipt.answer.status)
        item[_ERROR_COMMENT] = _element("LO", receipt.answer.comment)
    return item


def _element(vr: str, *values: object) -> dict[str, Any]:
    return {"vr": vr, "Value": list(values)}
