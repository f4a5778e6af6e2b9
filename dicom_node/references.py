"""Point to a SOP instance, in an object or in a message."""

from pydicom import Dataset


def reference_to(sop_class_uid: str, sop_uid: str) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = sop_class_uid
    reference.ReferencedSOPInstanceUID = sop_uid
    return reference
