"""What the query SCP offers: each study's latest revision, under the identity that it bears, unless held."""

import re
from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, String, cast, func, select, true

from pulmonode.dicom_node.net.association import RemoteAE
from pulmonode.dicom_node.net.peers import Peer
from pulmonode.dicom_node.net.qr_scp import CatalogueEntry
from pulmonode.dicom_node.net.storage_scp import Caller
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import ResultObject, Revision, Study
from pulmonode.plugin.workflow.outbound.deliveries import NOTE
from pulmonode.plugin.workflow.outbound.peers import link_to

_COLUMNS: dict[str, Any] = {
    "PatientID": Revision.patient_id,
    "PatientName": Revision.patient_name,
    "StudyInstanceUID": Study.uid,
    "AccessionNumber": Revision.accession_number,
    "StudyDate": Revision.study_date,
    "StudyTime": Revision.study_time,
    "StudyID": Revision.dicom_study_id,
    "SeriesInstanceUID": ResultObject.series_uid,
    "Modality": func.upper(ResultObject.kind),
    "SeriesNumber": cast(ResultObject.series_number, String),
    "SeriesDescription": ResultObject.series_description,
    "SOPInstanceUID": ResultObject.sop_uid,
    "SOPClassUID": ResultObject.sop_class_uid,
    "InstanceNumber": cast(ResultObject.instance_number, String),
}


class Catalogue:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings

    def search(self, keys: dict[str, str], limit: int) -> list[CatalogueEntry]:
        matching = (
            select(ResultObject.path, Revision.id, *_COLUMNS.values())
            .select_from(ResultObject)
            .join(Revision)
            .join(Study)
            .where(Revision.latest, ~Revision.held, ~Revision.disowned, ResultObject.kind != NOTE)
            .where(*map(_condition, keys, keys.values()))
        )
        with self._database.read() as session:
            rows = session.execute(matching.order_by(ResultObject.id).limit(limit)).all()
            modalities = defaultdict(set)
            kinds = select(ResultObject.revision_id, ResultObject.kind).where(ResultObject.kind != NOTE)
            for revision, kind in session.execute(kinds.where(ResultObject.revision_id.in_({row[1] for row in rows}))):
                modalities[revision].add(kind.upper())
        return [
            CatalogueEntry(
                self._settings.data_dir / path,
                dict(zip(_COLUMNS, values, strict=True))
                | {"ModalitiesInStudy": "\\".join(sorted(modalities[revision]))},
            )
            for path, revision, *values in rows
        ]

    def note_query(self, caller: Caller, level: str, keys: dict[str, str], found: list[CatalogueEntry]) -> None:
        self._note(Action.QUERIED, caller, found, level=level, keys=keys)

    def note_retrieve(self, caller: Caller, receiver: str, sent: list[CatalogueEntry]) -> None:
        self._note(Action.RETRIEVED, caller, sent, to=receiver)

    def link_to(self, ae_title: str) -> RemoteAE | None:
        """Results move only to peers that the settings name."""
        for remote in self._settings.remotes.values():
            if isinstance(remote.address, Peer) and remote.address.ae_title == ae_title:
                return link_to(self._settings, remote)
        return None

    def _note(self, action: Action, caller: Caller, entries: list[CatalogueEntry], **detail: Any) -> None:
        """One event for each study that was disclosed, or one without a study if none was."""
        sop_uids = {entry.values["SOPInstanceUID"] for entry in entries}
        owners = select(Revision.study_id).join(ResultObject).where(ResultObject.sop_uid.in_(sop_uids))
        with self._database.write() as session:
            studies: list[Study | None] = list(session.scalars(select(Study).where(Study.id.in_(owners))))
            for study in studies or [None]:
                audit.record(session, action, study, actor=caller.ae_title, address=caller.address, **detail)


def _condition(keyword: str, wanted: str) -> ColumnElement[bool]:
    """Matching after PS3.4 C.2.2.2: ranges, wildcards, lists and single values."""
    column: ColumnElement[str] = _COLUMNS["Modality" if keyword == "ModalitiesInStudy" else keyword]
    if keyword in ("StudyDate", "StudyTime"):
        low = wanted.split("-")[0]
        high = wanted.split("-")[-1]
        return (column != "") & (column >= low) & (func.substr(column, 1, len(high)) <= high if high else true())
    if keyword == "PatientName" or (re.search(r"[*?]", wanted) and not keyword.endswith("UID")):
        pattern = re.sub(r"([/%_])", r"/\1", wanted).replace("*", "%").replace("?", "_")
        return column.ilike(pattern, escape="/")
    return column.in_(wanted.split("\\"))
