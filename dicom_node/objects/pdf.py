"""Wrap a finished PDF as an encapsulated document."""

import highdicom as hd
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from pulmonode.dicom_node.objects.common import new_object
from pulmonode.dicom_node.objects.context import ResultContext


def build_document(report: ResultContext, pdf: bytes) -> Dataset:
    series = report.new_series(5, "NOT ANALYZED PDF" if report.refusal else "PDF report")
    document = new_object(report, uid.EncapsulatedPDFStorage, "DOC", series)
    del document.BodyPartExamined
    document.ConversionType = "WSD"
    document.AcquisitionDateTime = None
    document.BurnedInAnnotation = "YES"
    document.DocumentTitle = document.SeriesDescription
    document.VerificationFlag = "UNVERIFIED"
    document.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(codes.DCM.ImagingMeasurementReport)]
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    document.EncapsulatedDocumentLength = len(pdf)
    return document
