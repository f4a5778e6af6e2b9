"""The columns that say whose images a row is about."""

from pydicom import Dataset
from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.dicom_node.identity import OrderIdentity, PatientIdentity, identity
from pulmonode.dicom_node.series.files import text

KEYWORDS = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "issuer": "IssuerOfPatientID",
    "birth_date": "PatientBirthDate",
    "accession_number": "AccessionNumber",
    "study_date": "StudyDate",
    "study_time": "StudyTime",
    "dicom_study_id": "StudyID",
}


def identity_columns(header: Dataset) -> dict[str, str]:
    clean = identity(header)
    return {column: text(clean, keyword) for column, keyword in KEYWORDS.items()}


class Identified:
    """The issuer and birth date are null in what the first release stored."""

    patient_id: Mapped[str] = mapped_column(index=True, default="")
    patient_name: Mapped[str] = mapped_column(default="")
    issuer: Mapped[str | None]
    birth_date: Mapped[str | None]
    accession_number: Mapped[str] = mapped_column(index=True, default="")
    study_date: Mapped[str] = mapped_column(default="")
    study_time: Mapped[str] = mapped_column(default="")
    dicom_study_id: Mapped[str] = mapped_column(default="")

    @property
    def patient(self) -> PatientIdentity:
        return PatientIdentity(self.patient_id, self.issuer, self.patient_name, self.birth_date)

    @property
    def order(self) -> OrderIdentity:
        return OrderIdentity(self.patient, self.accession_number)

    def as_header(self) -> Dataset:
        header = Dataset()
        for column, keyword in KEYWORDS.items():
            setattr(header, keyword, getattr(self, column) or "")
        return header
