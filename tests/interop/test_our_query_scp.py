"""DCMTK's findscu, movescu and getscu against our results."""

from contextlib import closing

import pytest
from pydicom import dcmread

from pulmonode.plugin.demo.peers import StandInPacs
from tests.service import Service
from tests.support import next_result, program, run, wait_for


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_study):
    folder = tmp_path_factory.mktemp("scp")
    with closing(StandInPacs(folder / "pacs")) as pacs:
        settings = {"allowed_callers": "SCANNER@127.0.0.1", "allowed_readers": "VIEWER@127.0.0.1"}
        settings |= {
            "destinations": [{"address": pacs.destination, "senders": "NOBODY"}],
            "hold_older_than_days": 15000,
            "objects": ["sr", "seg", "pdf"],
        }
        with Service(folder, **settings) as service:
            service.pacs = pacs
            service.studies = [
                new_study(
                    PatientID="A_1", PatientName="Müller^Jörg", SpecificCharacterSet="ISO_IR 100", StudyDate="20200105"
                ),
                new_study(PatientID="AB1", AccessionNumber="77", StudyDate="20210105"),
                new_study(PatientID="HELD", StudyDate="19700101"),
            ]
            for images in service.studies:
                service.push(images)
            wait_for(lambda: len(service.events("draw")) == 3)
            yield service


def call(site, tool, *options, title="VIEWER", ok=(0,), **keys):
    asked = [part for key, value in keys.items() for part in ("-k", f"{key}={value}")]
    return run(
        program(tool, "dcmtk"),
        "-aet",
        title,
        "-aec",
        "PULMONODE",
        *options,
        *asked,
        "127.0.0.1",
        site.port,
        ok=ok,
        errors="replace",
    )


def find(site, folder, level, model="-S", **keys):
    call(site, "findscu", model, "-X", "-od", folder, QueryRetrieveLevel=level, **keys)
    return [dcmread(path) for path in sorted(folder.iterdir())]


@pytest.mark.parametrize(
    ("keys", "patients"),
    [
        ({}, ["A_1", "AB1"]),
        ({"PatientID": "A_*"}, ["A_1"]),
        ({"PatientID": "A?1"}, ["A_1", "AB1"]),
        ({"PatientName": "m*"}, ["A_1"]),
        ({"AccessionNumber": "77"}, ["AB1"]),
        ({"StudyDate": "20201231-"}, ["AB1"]),
        ({"StudyDate": "-20200105"}, ["A_1"]),
        ({"ModalitiesInStudy": "CT"}, []),
        ({"PatientID": "' OR ''='"}, []),
    ],
)
def test_studies_match_and_held_ones_never_do(site, tmp_path, keys, patients):
    assert [match.PatientID for match in find(site, tmp_path, "STUDY", **{"PatientID": ""} | keys)] == patients


@pytest.mark.parametrize(
    ("level", "model", "keyword", "values"),
    [
        ("PATIENT", "-P", "PatientName", ["Müller^Jörg"]),
        ("SERIES", "-S", "Modality", ["SEG", "SR", "DOC"]),
        ("IMAGE", "-P", "InstanceNumber", [1, 1, 1]),
    ],
)
def test_each_level_answers(site, tmp_path, level, model, keyword, values):
    assert [
        match[keyword].value for match in find(site, tmp_path, level, model, PatientID="A_1", **{keyword: ""})
    ] == values


def test_get_and_move_hand_over_the_results_and_are_audited(site, tmp_path):
    study = site.studies[1][0].StudyInstanceUID
    call(site, "getscu", "-S", "-od", tmp_path, QueryRetrieveLevel="STUDY", StudyInstanceUID=study)
    assert site.pacs.arrived.empty()
    call(site, "movescu", "-S", "-aem", "PACS", QueryRetrieveLevel="STUDY", StudyInstanceUID=study)
    issued = {uid for action in ("issue", "draw") for uid in site.events(action, study)[0]["objects"].values()}
    assert {dcmread(path).SOPInstanceUID for path in tmp_path.iterdir()} == issued
    assert {item.SOPInstanceUID for item in next_result(site.pacs).values()} == issued
    assert [(event["actor"], event["to"]) for event in site.events("retrieved", study)] == [
        ("VIEWER", "VIEWER"),
        ("VIEWER", "PACS"),
    ]


def test_strangers_scanners_and_open_ended_requests_get_nothing(site, tmp_path):
    study, any_status = site.studies[0][0].StudyInstanceUID, range(256)
    moved = call(
        site, "movescu", "-S", "-aem", "ELSEWHERE", ok=any_status, QueryRetrieveLevel="STUDY", StudyInstanceUID=study
    )
    assert "MoveDestinationUnknown" in moved.stderr
    asked = call(site, "findscu", "-S", title="SCANNER", ok=any_status, QueryRetrieveLevel="STUDY")
    assert "No Acceptable Presentation Contexts" in asked.stderr
    call(site, "getscu", "-S", "-od", tmp_path, ok=any_status, QueryRetrieveLevel="STUDY", StudyInstanceUID="")
    assert not list(tmp_path.iterdir())
