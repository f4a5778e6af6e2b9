"""Query and retrieve from a PACS over DIMSE, in the study root model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from pydicom import Dataset
from pynetdicom import build_role, evt
from pynetdicom.association import Association

from pulmonode.dicom_node.net.archive import Find, Matches
from pulmonode.dicom_node.net.association import BusyError, PeerError, RemoteAE, accepts, check
from pulmonode.dicom_node.net.find_ranges import Keys
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.storage_scp import TRANSFER_SYNTAXES, Sink, take_objects
from pulmonode.dicom_node.series.files import CT_CLASSES

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
Method = Literal["move", "get"]
_RETRIEVE_S = 600
_UNKNOWN_DESTINATION = 0xA801
_CUT_SHORT = (0xFE00, 0xB001)  # Cancelled, though we cancel nothing; and the response limit was reached.


class DimseArchive:
    def __init__(self, link: RemoteAE, method: Method) -> None:
        self._link = link
        self._method = method

    def echo(self) -> None:
        self._link.echo()

    @contextmanager
    def queries(self) -> Iterator[Find]:
        with self._link.associate([FIND]) as association:
            yield partial(_find, association)

    def retrieve(self, study_uid: str, series_uid: str | None, sink: Sink, staging: Staging) -> str | None:
        study = {"StudyInstanceUID": study_uid}
        asked = (
            _identifier("SERIES", study | {"SeriesInstanceUID": series_uid})
            if series_uid
            else _identifier("STUDY", study)
        )
        if self._method == "move":
            with self._link.associate([MOVE], answer_s=_RETRIEVE_S) as association:
                answer = list(association.send_c_move(asked, self._link.calling, MOVE))[-1][0]
        else:
            kinds = [(sop_class, syntax) for sop_class in CT_CLASSES for syntax in TRANSFER_SYNTAXES]
            roles = [build_role(sop_class, scp_role=True) for sop_class in CT_CLASSES]
            handlers = {evt.EVT_ACCEPTED: partial(take_objects, sink, staging)}
            with self._link.associate([GET], kinds, roles, handlers, _RETRIEVE_S) as association:
                try:
                    if not accepts(association, GET):
                        return "the PACS does not accept C-GET"
                    answer = list(association.send_c_get(asked, GET))[-1][0]
                finally:
                    sink.ended(id(association), released=association.is_established)
        if answer.get("Status") == _UNKNOWN_DESTINATION:
            return f"the PACS does not know {self._link.calling} as a move destination"
        try:
            check(answer, f"C-{self._method.upper()}")
        except PeerError as error:
            return str(error)
        return None


def _find(association: Association, level: str, keys: Keys) -> Matches:
    *pending, (final, _) = association.send_c_find(_identifier(level, keys), FIND)
    matches = [match for _, match in pending if match is not None]
    if final.get("Status") in _CUT_SHORT:
        return Matches(matches, complete=False)
    try:
        check(final, "C-FIND")
    except BusyError:
        if not matches:
            raise
        return Matches(matches, complete=False)
    return Matches(matches, complete=True)


def _identifier(level: str, keys: Keys) -> Dataset:
    identifier = Dataset()
    for keyword, wanted in ({"QueryRetrieveLevel": level} | keys).items():
        setattr(identifier, keyword, wanted)
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier
