"""A PACS that goes wrong on request."""

from pydicom import uid

from pulmonode.dicom_node.net.association import SUCCESS
from pulmonode.dicom_node.net.storage_scu import SENT_CLASSES
from pulmonode.plugin.demo.peers import StandInPacs

ABORT = "abort"
WITHOUT_KEY_IMAGES = [sop_class for sop_class in SENT_CLASSES if sop_class != uid.SecondaryCaptureImageStorage]


class FussyPacs(StandInPacs):
    """`answers` has for a modality a status, ABORT, or a function that gives one of these."""

    def __init__(self, folder, port=0, classes=SENT_CLASSES, **answers):
        self.answers, self.offered = answers, []
        super().__init__(folder, port, classes)

    def _store(self, event):
        self.offered.append(event.dataset.Modality)
        answer = self.answers.get(event.dataset.Modality, SUCCESS)
        answer = answer() if callable(answer) else answer
        if answer == ABORT:
            event.assoc.abort()
            return SUCCESS
        return answer or super()._store(event)

    def modalities(self):
        return sorted(path.name.split(".")[0] for path in self.folder.iterdir())
