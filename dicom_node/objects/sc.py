"""Wrap finished pictures as Secondary Capture images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from pulmonode.dicom_node.objects.common import new_object
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.schema import DISCLAIMER


def build_key_images(report: ResultContext, pictures: Sequence[NDArray[np.uint8]]) -> list[Dataset]:
    """One series, from RGB pictures that do not show who the patient is."""
    series = report.new_series(3, "NOT ANALYZED image" if report.refusal else "key images")
    images = []
    for number, picture in enumerate(pictures, 1):
        instance = {"sop_instance_uid": uid.generate_uid(None), "instance_number": number}
        image = new_object(report, uid.SecondaryCaptureImageStorage, "OT", series | instance)
        image.ImageType = ["DERIVED", "SECONDARY"]
        image.ConversionType = "WSD"
        image.PatientOrientation = None
        image.BurnedInAnnotation = "NO"
        image.ImageComments = DISCLAIMER
        image.set_pixel_data(picture, "RGB", 8, generate_instance_uid=False)
        images.append(image)
    return images
