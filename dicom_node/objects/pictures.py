"""Wrap finished pictures as Secondary Capture images, and a finished PDF as an encapsulated document."""

from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.schema import DISCLAIMER


def build_key_images(report: ResultContext, pictures: Sequence[NDArray[np.uint8]]) -> list[Dataset]:
    """One series, from RGB pictures that do not show who the patient is."""
    series, images = report.new_series(3, "NOT ANALYZED image" if report.refusal else "key images"), []
    for number, picture in enumerate(pictures, 1):
        own = {"sop_instance_uid": uid.generate_uid(None), "instance_number": number}
        image = new_object(report, uid.SecondaryCaptureImageStorage, "OT", series | own)
        image.ImageType, image.ConversionType, image.PatientOrientation = ["DERIVED", "SECONDARY"], "WSD", None
        image.BurnedInAnnotation, image.ImageComments = "NO", DISCLAIMER
        image.set_pixel_data(picture, "RGB", 8, generate_instance_uid=False)
        images.append(image)
    return images


def build_document(report: ResultContext, pdf: bytes) -> Dataset:
    series = report.new_series(5, "NOT ANALYZED PDF" if report.refusal else "PDF report")
    document = new_object(report, uid.EncapsulatedPDFStorage, "DOC", series)
    del document.BodyPartExamined
    document.ConversionType, document.AcquisitionDateTime, document.BurnedInAnnotation = "WSD", None, "YES"
    document.DocumentTitle, document.VerificationFlag = document.SeriesDescription, "UNVERIFIED"
    document.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(codes.DCM.ImagingMeasurementReport)]
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument, document.EncapsulatedDocumentLength = pdf + b"\0" * (len(pdf) % 2), len(pdf)
    return document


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
