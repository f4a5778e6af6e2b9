from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread

from pulmonode.dicom_node.identity import is_child
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.sr import build_sr
from pulmonode.dicom_node.provenance import provenance_of
from pulmonode.schema.findings import Findings
from pulmonode.schema.reasons import Reason
from tests.support import dciodvfy_errors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TYPED = ["PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "ReferringPhysicianName"]


def header(**fields):
    dataset = Dataset()
    dataset.update({"StudyInstanceUID": "1.2.1", "SeriesInstanceUID": "1.2.2", "SOPInstanceUID": "1.2.3"} | fields)
    return dataset


def written(source):
    buffer = BytesIO()
    refused = Findings(**vars(provenance_of(source)), reason=Reason.MISSING_SLICES, model_version="0", min_score=0.5)
    report = ResultContext(refused, source, (3, 90))
    build_sr(report, None).save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("keyword", "given", "expected"),
    [
        ("PatientSex", "U", ""),
        ("PatientSex", "female", "F"),
        ("PatientBirthDate", "1950.02.03", "19500203"),
        ("PatientBirthDate", "00000000", ""),
        ("PatientBirthDate", "03/02/1950", ""),
        ("StudyTime", "12:30:05", "123005"),
        ("StudyTime", "2561", ""),
        ("PatientName", "Müller^Jörg", "Müller^Jörg"),
        ("PatientName", "Yamada^Tarou=山田^太郎", "Yamada^Tarou=山田^太郎"),
        ("IssuerOfPatientID", "North", "North"),
    ],
)
def test_odd_values_give_a_valid_report(tmp_path, keyword, given, expected):
    (tmp_path / "sr.dcm").write_bytes(written(header(**{keyword: given})))
    assert str(dcmread(tmp_path / "sr.dcm")[keyword].value) == expected
    assert dciodvfy_errors(tmp_path / "sr.dcm") == []


@given(st.dictionaries(st.sampled_from(TYPED), st.text(max_size=80) | st.text("0123456789.:^=\\", max_size=12)))
def test_no_header_stops_a_report_or_changes_its_patient(fields):
    assert dcmread(BytesIO(written(header(PatientID="A 1", **fields)))).PatientID == "A 1"


@pytest.mark.parametrize(
    ("fields", "child"),
    [
        ({}, False),
        ({"PatientAge": "017Y"}, True),
        ({"PatientAge": "006M"}, True),
        ({"PatientAge": "018Y"}, False),
        ({"PatientAge": "000Y"}, False),
        ({"PatientBirthDate": "20020602", "StudyDate": "20200601"}, True),
        ({"PatientBirthDate": "20020601", "StudyDate": "20200601"}, False),
        ({"PatientBirthDate": "20200601", "StudyDate": "20200601"}, False),
        ({"PatientBirthDate": "20190101", "StudyDate": "20200601", "PatientAge": "060Y"}, False),
    ],
)
def test_only_a_known_child_is_one(fields, child):
    assert is_child(header(**fields)) == child
