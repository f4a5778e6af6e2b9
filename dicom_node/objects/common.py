"""The modules that every object shares, for the kinds that highdicom has no class for."""

from typing import Any

import highdicom as hd
from pydicom import Dataset, uid

from pulmonode.dicom_node.objects.context import ResultContext


def new_object(report: ResultContext, sop_class: str, modality: str, series: dict[str, Any]) -> Dataset:
    """The patient, study, series, equipment and SOP common modules."""
    made = hd.SOPClass(
        study_instance_uid=report.identity.StudyInstanceUID,
        sop_class_uid=sop_class,
        modality=modality,
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **series,
    )
    made.update(report.identity)
    made.BodyPartExamined = "CHEST"
    return made
