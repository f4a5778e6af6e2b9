"""An audit event as a DICOM PS3.15 A.5 message."""

import base64
import json
import re
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pynetdicom.dsutils import encode

from pulmonode.plugin.audit.chain import SERVICE, Action
from pulmonode.plugin.audit.events import Event
from pulmonode.plugin.db.clock import now

_MEANINGS = {
    "110100": "Application Activity",
    "110101": "Audit Log Used",
    "110103": "DICOM Instances Accessed",
    "110104": "DICOM Instances Transferred",
    "110105": "DICOM Study Deleted",
    "110106": "Export",
    "110110": "Patient Record",
    "110112": "Query",
    "110113": "Security Alert",
    "110114": "User Authentication",
    "110120": "Application Start",
    "110121": "Application Stop",
    "110122": "Login",
    "110123": "Logout",
    "110126": "Node Authentication",
    "110131": "Software Configuration",
    "110132": "Use of Restricted Function",
    "110137": "User security Attributes Changed",
    "110150": "Application",
    "110152": "Destination Role ID",
    "110153": "Source Role ID",
    "110180": "Study Instance UID",
    "110181": "SOP Class UID",
}
_SOURCE = "110153"
_DESTINATION = "110152"
_PRIVATE = "99PULMONODE"
_STUDY_ROOT_FIND = "1.2.840.10008.5.1.4.1.2.2.1"
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class _Kind(NamedTuple):
    """The codes of an event, and the roles of this node and of the other party in it."""

    event: str
    verb: str
    type: str | None = None
    node_role: str | None = None
    peer_role: str | None = None


_SENT = _Kind("110104", "R", None, _SOURCE, _DESTINATION)
_CHANGED = _Kind("110103", "U")
_KINDS: dict[str, _Kind] = {
    **dict.fromkeys([Action.START, Action.WORKER], _Kind("110100", "E", "110120", "110150")),
    Action.STOP: _Kind("110100", "E", "110121", "110150"),
    **dict.fromkeys([Action.RECEIVE, Action.RETRIEVE], _Kind("110104", "C", None, _DESTINATION, _SOURCE)),
    **dict.fromkeys([Action.DELIVER, Action.RETRIEVED], _SENT),
    Action.QUERY: _Kind("110112", "E", None, _SOURCE, _DESTINATION),
    **dict.fromkeys([Action.QUERIED, Action.SEARCH], _Kind("110112", "E", None, _DESTINATION, _SOURCE)),
    **dict.fromkeys([Action.CORRECT, Action.CONFLICT, Action.SETTLE], _Kind("110110", "U")),
    **dict.fromkeys([Action.ISSUE, Action.DRAW], _Kind("110103", "C")),
    **dict.fromkeys([Action.REVIEW, Action.UNLINK, Action.HOLD, Action.RELEASE], _CHANGED),
    **dict.fromkeys([Action.PURGE, Action.ERASE], _Kind("110105", "D")),
    Action.EXPORT: _Kind("110106", "R", None, _SOURCE, _DESTINATION),
    Action.REPORT: _Kind("110101", "R"),
    Action.SIGN_IN: _Kind("110114", "E", "110122"),
    Action.SIGN_OUT: _Kind("110114", "E", "110123"),
    **dict.fromkeys([Action.REJECT, Action.ECHO], _Kind("110113", "E", "110126")),
    Action.DENY: _Kind("110113", "E", "110132"),
    Action.ACCOUNT: _Kind("110113", "E", "110137"),
    **dict.fromkeys([Action.SETTINGS, Action.MODEL], _Kind("110113", "E", "110131")),
    Action.ACKNOWLEDGE: _Kind("110113", "E"),
}
_READ = _Kind("110103", "R")


def as_xml(event: Event, ae_title: str) -> bytes:
    """The event's own action is added as a type code, and its number, hash and details as an object."""
    kind = _KINDS.get(event.action, _READ)
    if event.facts.get("protocol") == "HL7 v2":  # The text has left, and no DICOM instance.
        kind = _KINDS[Action.EXPORT]
    root = Element("AuditMessage")
    head = _add(
        root,
        "EventIdentification",
        EventActionCode=kind.verb,
        EventDateTime=time_of(event),
        EventOutcomeIndicator="0" if event.outcome == "success" else "4",
    )
    _code(head, "EventID", kind.event)
    if kind.type:
        _code(head, "EventTypeCode", kind.type)
    _code(head, "EventTypeCode", event.action, _PRIVATE, event.action)
    facts = event.facts
    if why := facts.get("why"):
        _add(head, "EventOutcomeDescription", str(why))

    by_service = event.actor == SERVICE
    _participant(root, ae_title, by_service, None, kind.node_role)
    if event.action == Action.QUERY:  # A user who asks is a third party to it.
        _participant(root, facts.get("pacs") or event.address or "unknown", False, None, _DESTINATION)
        if not by_service:
            _participant(root, event.actor or "unknown", True, event.address, None)
    elif not by_service:
        _participant(root, event.actor or "unknown", True, event.address, kind.peer_role)
    elif event.address and kind.peer_role:
        _participant(root, event.address, False, None, kind.peer_role)
    _add(_add(root, "AuditSourceIdentification", AuditSourceID=ae_title), "AuditSourceTypeCode", **{"csd-code": "4"})

    if kind.event == "110112":
        _query(root, event.action, facts)
    if event.study_uid:
        study = _object(root, event.study_uid, "2", "3", event.study_uid, "110180")
        if event.accession_number:
            _add(_add(study, "ParticipantObjectDescription"), "Accession", Number=event.accession_number)
    if event.patient_id:
        _object(root, event.patient_id, "1", "1", event.patient_name or "", "2", "RFC-3881", "Patient Number")
    entry = _object(root, str(event.id), "2", "13", "Audit event", "event", _PRIVATE, "Audit event number")
    for name in ("hash", "series_uid", "model_version", "detail"):
        if value := getattr(event, name):
            _add(entry, "ParticipantObjectDetail", type=name, value=_base64(value.encode()))
    return bytes(tostring(root, encoding="UTF-8", xml_declaration=True).replace(b"?>\n", b"?>", 1))


def time_of(event: Event) -> str:
    """A message needs one, even for an event whose own has been made unreadable."""
    return f"{event.time or now():%FT%T.%f}Z"


def _query(root: Element, action: str, facts: dict[str, Any]) -> None:
    """The query object of PS3.15 A.5.3.10: a DICOM query's keys as a data set, and a worklist search's as JSON."""
    if action == Action.SEARCH:
        terms = {name: facts.get(name) for name in ("search", "only")}
        item = _identify(root, "worklist", "2", "24", "search", _PRIVATE, "Search of the worklist")
        _add(item, "ParticipantObjectQuery", _base64(json.dumps(terms).encode()))
        return
    identifier = Dataset()
    identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = facts.get("level", "STUDY")
    for keyword, value in (facts.get("keys") or facts.get("first") or {}).items():
        if tag := tag_for_keyword(keyword):
            # As bytes, since a peer's key need not be a valid value. The transfer syntax writes no VR.
            data = str(value).encode(errors="replace")
            padding = b"\0" if dictionary_VR(tag) == "UI" else b" "
            identifier.add_new(tag, "OB", data + padding * (len(data) % 2))
    item = _identify(root, _STUDY_ROOT_FIND, "2", "3", "110181")
    _add(item, "ParticipantObjectQuery", _base64(encode(identifier, True, True) or b""))
    _add(item, "ParticipantObjectDetail", type="TransferSyntax", value=_base64(uid.ImplicitVRLittleEndian.encode()))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _participant(root: Element, name: str, is_requestor: bool, address: str | None, role: str | None) -> None:
    place = {}
    if address:
        numeric = re.fullmatch(r"[\d.]+|[\da-fA-F]*:[\da-fA-F:.]+", address)
        place = {"NetworkAccessPointID": address, "NetworkAccessPointTypeCode": "2" if numeric else "1"}
    participant = _add(root, "ActiveParticipant", UserID=name, UserIsRequestor=str(is_requestor).lower(), **place)
    if role:
        _code(participant, "RoleIDCode", role)


def _object(root: Element, identifier: str, kind: str, role: str, name: str, *code: str) -> Element:
    item = _identify(root, identifier, kind, role, *code)
    _add(item, "ParticipantObjectName", name)
    return item


def _identify(root: Element, identifier: str, kind: str, role: str, *code: str) -> Element:
    item = _add(
        root,
        "ParticipantObjectIdentification",
        ParticipantObjectID=identifier,
        ParticipantObjectTypeCode=kind,
        ParticipantObjectTypeCodeRole=role,
    )
    _code(item, "ParticipantObjectIDTypeCode", *code)
    return item


def _code(parent: Element, tag: str, code: str, scheme: str = "DCM", meaning: str = "") -> None:
    _add(parent, tag, **{"csd-code": code, "codeSystemName": scheme, "originalText": meaning or _MEANINGS[code]})


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    """ElementTree escapes markup, but would write the control characters that XML forbids."""
    element = SubElement(parent, tag, {name: _NOT_XML.sub("\ufffd", value) for name, value in attributes.items()})
    element.text = _NOT_XML.sub("\ufffd", text)
    return element
