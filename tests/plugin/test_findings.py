"""The one record of a result."""

from dataclasses import replace
from datetime import datetime

import pytest

from pulmonode.schema.findings import Findings
from tests.support import analyze_folder, save


@pytest.fixture(scope="module")
def analysed(analyzer, new_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    images = new_study(PatientID="Ö-7", AccessionNumber="", SeriesNumber=12, SpecificCharacterSet="ISO_IR 192")
    for number, image in enumerate(reversed(images), 101):
        image.InstanceNumber = number
    (findings,) = analyze_folder(analyzer, save(images, folder / "ct"), folder / "out").values()
    return findings, images, folder


def test_findings_say_whose_scan_it_is_and_where_the_nodule_is_seen(analysed):
    findings, images, folder = analysed
    assert (findings.patient_id, findings.accession_number, findings.study_date) == ("Ö-7", None, "20000101")
    assert (findings.series_number, findings.source) == (12, str(folder / "ct"))
    nodule = findings.nodules[0]
    assert (nodule.origin, nodule.accepted) == ("model", None)
    (key_image,) = (image for image in images if image.InstanceNumber == nodule.image_number)
    assert abs(key_image.ImagePositionPatient[2] - nodule.center_lps_mm[2]) <= 3


def test_findings_json_reads_back_whole(analysed):
    findings, _, folder = analysed
    assert Findings.from_json((folder / "out" / findings.series_uid / "findings.json").read_bytes()) == findings
    with pytest.raises(ValueError, match="schema_version"):
        Findings.from_dict(findings.to_dict() | {"schema_version": 2})


def test_a_review_keeps_every_nodule_with_its_verdict(analysed):
    first = analysed[0].nodules[0]
    findings = replace(analysed[0], nodules=[replace(first, number=1), replace(first, number=2)])
    reviewed = findings.reviewed("ada", datetime(2024, 5, 6, 7, 8), {2})
    assert [(nodule.number, nodule.accepted) for nodule in reviewed.nodules] == [(2, True)]
    assert [(nodule.number, nodule.accepted) for nodule in reviewed.review.rejected] == [(1, False)]
    assert Findings.from_json(reviewed.to_json()) == reviewed
