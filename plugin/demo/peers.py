"""Stand-ins for a scanner and a PACS, which speak real DICOM on loopback."""

import socket
from collections.abc import Iterable
from pathlib import Path
from queue import Queue

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.events import Event

from pulmonode.dicom_node.net.association import SUCCESS
from pulmonode.dicom_node.net.pynetdicom_patches import tune_socket
from pulmonode.dicom_node.net.storage_scu import SENT_CLASSES
from pulmonode.dicom_node.series.spool import name_for
from pulmonode.plugin.config.errors import UserError

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


class StandInPacs:
    """Writes the results that it is sent to a folder, and puts their paths on a queue."""

    def __init__(self, folder: Path, port: int = 0, classes: Iterable[str] = SENT_CLASSES) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.arrived = Queue[Path]()
        self._ae = AE("PACS")
        for sop_class in classes:
            self._ae.add_supported_context(sop_class)
        server = self._ae.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_STORE, self._store)])
        assert server
        self.destination = f"PACS@{LOOPBACK}:{server.server_address[1]}"

    def close(self) -> None:
        self._ae.shutdown()

    def _store(self, event: Event) -> int:
        path = self.folder / f"{event.dataset.Modality}.{name_for(event.dataset.SOPInstanceUID)}.dcm"
        path.write_bytes(event.encoded_dataset())
        self.arrived.put(path)
        return SUCCESS


def push(images: Iterable[Dataset], kinds: Iterable[tuple[str, str]], port: int) -> None:
    """Send images over one association. `kinds` lists their SOP classes and transfer syntaxes."""
    ae = AE("SCANNER")
    for sop_class, syntax in kinds:
        ae.add_requested_context(sop_class, syntax)
    association = ae.associate(LOOPBACK, port, ae_title="PULMONODE", evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)])
    try:
        for image in images:
            answer = association.send_c_store(image) if association.is_established else Dataset()
            if answer.get("Status") != SUCCESS:
                raise UserError(f"the service did not take an image: {answer.get('ErrorComment', 'no answer')}")
    finally:
        association.release()
