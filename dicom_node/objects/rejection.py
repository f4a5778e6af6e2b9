"""An IOCM rejection note, which asks an archive to hide a revision that has been replaced."""

from collections.abc import Sequence
from pathlib import Path

import highdicom as hd
from pydicom import dcmread, uid
from pydicom.sr.coding import Code

from pulmonode.dicom_node import PRODUCT

_TITLE = Code("113037", "DCM", "Rejected for Patient Safety Reasons")


def build_rejection(replaced_files: Sequence[Path]) -> hd.ko.KeyObjectSelectionDocument:
    """The note carries the replaced objects' own patient, as that is where the archive filed them."""
    replaced = [dcmread(path, stop_before_pixels=True) for path in replaced_files]
    note = hd.ko.KeyObjectSelectionDocument(
        evidence=replaced,
        content=hd.ko.KeyObjectSelection(_TITLE, replaced, description="Replaced by a later revision."),
        series_instance_uid=uid.generate_uid(None),
        series_number=replaced[-1].SeriesNumber // 10 * 10 + 9,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        manufacturer=PRODUCT,
        series_description=f"{PRODUCT} rejection note",
    )
    note.copy_patient_and_study_information(replaced[-1])  # By itself, highdicom leaves out the ID's issuer.
    return note
