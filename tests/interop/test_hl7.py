"""Reports as ORU^R01 messages, to an MLLP listener."""

import re
import ssl
from datetime import datetime

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from pulmonode.dicom_node.identity import identity
from pulmonode.dicom_node.series.files import text
from pulmonode.plugin.export.oru import Parties, Report, ResultStatus, as_oru
from pulmonode.plugin.service import doctor
from pulmonode.plugin.workflow.outbound.destinations import standings
from tests.desk import Desk, relabelled
from tests.interop.ris import HANG_UP, Message, Ris, acknowledgement
from tests.site import Site

ESCAPES = {"F": "|", "S": "^", "T": "&", "R": "~", "E": "\\"}


class Ward(Desk):
    def __init__(self, folder, analyzer, clock, ris, settings=None, **destination):
        destinations = [{"name": "ris", "address": ris.address} | destination]
        super().__init__(Site(folder, analyzer, objects=["sr"], destinations=destinations, **settings or {}))
        self.ris, self.clock = ris, clock

    def receive(self, images):
        self.site.take_in(images)
        self.wait(1)
        return self.get("studies")[0]["id"]

    def review(self, study, accept=True):
        detail = self.get(f"studies/{study}")
        findings = detail["findings"]
        numbers = [nodule["number"] for nodule in findings["nodules"] + (findings["review"] or {}).get("rejected", [])]
        verdicts = {"accepted" if accept else "rejected": numbers}
        self.post(f"studies/{study}/review", revision=detail["study"]["revision"], **verdicts).raise_for_status()
        self.site.work()

    def wait(self, seconds=60):
        self.clock.advance(seconds)
        self.site.work()
        self.site.outboxes["ris"].retry_refused()

    def filed(self):
        return [message.summary for message in self.ris.filed]

    def status(self):
        with self.site.database.read() as session:
            return standings(session, self.site.settings)[0]


@pytest.fixture
def ris():
    with Ris() as ris:
        yield ris


@pytest.fixture
def ward_with(tmp_path, quick_analyzer, clock, ris):
    return lambda **destination: Ward(tmp_path, quick_analyzer, clock, ris, **destination)


@pytest.fixture
def images(new_study):
    return new_study(PatientID="A1", AccessionNumber="ACC1")


def unescaped(value):
    return re.sub(r"\\([FSTRE])\\", lambda match: ESCAPES[match[1]], value)


def test_only_a_reviewed_report_goes_and_a_second_review_corrects_it(ward_with, ris, new_study):
    ward = ward_with(application="PS360", facility="Q&A")
    name = "Müller&Sohn^Zoë|X^M^Dr^Jr"
    fields = {"PatientID": "0012~3", "IssuerOfPatientID": "H1", "AccessionNumber": "ACC1", "PatientName": name}
    images = new_study(SpecificCharacterSet="ISO_IR 192", **fields)
    study = ward.receive(images)
    assert not ris.offered and ward.status().waiting == 0

    ward.review(study)
    (first,) = ris.filed
    assert first.summary == ("0012\\R\\3", "ACC1", "F", "F")
    assert first.field("PID", 3) == "0012\\R\\3^^^H1^MR"
    assert first.field("PID", 5) == "Müller\\T\\Sohn^Zoë\\F\\X^M^Jr^Dr"
    assert [first.field("MSH", number) for number in (3, 5, 6)] == ["PULMONODE", "PS360", "Q\\T\\A"]
    assert first.field("OBR", 32) == "ada" and first.all("OBX", 5)[0] == images[0].StudyInstanceUID
    assert " accepted; this" in first.report and " mm3" in first.report and "Reviewed by ada" in first.report

    ward.review(study, accept=False)
    ward.wait()
    _, second = ris.filed
    assert second.summary[2:] == ("C", "C") and second.report.startswith("Revision 3, which replaces revision 2.")
    assert " mm3" not in second.report and first.field("MSH", 10) != second.field("MSH", 10)
    assert [(event.address, event.patient_id) for event in ward.site.events("deliver")] == [("ris", "0012~3")] * 2
    trail = ward.client.get("/api/v1/reports/trail?accession=ACC1&format=html", headers=ward.client.bearer)
    assert "Received the report as an HL7 message" in trail.text


def test_an_unreviewed_report_is_preliminary_and_says_so(ward_with, ris, images):
    ward = ward_with(unreviewed=True)
    ward.review(ward.receive(images))
    assert ward.filed() == [("A1", "ACC1", "P", "P"), ("A1", "ACC1", "F", "F")]
    assert ris.filed[0].report.startswith("NOT REVIEWED") and "NOT REVIEWED" not in ris.filed[1].report


@pytest.mark.parametrize("change", [{"PatientID": "B2"}, {"AccessionNumber": "ACC2"}], ids=["patient", "order"])
def test_a_report_under_the_wrong_identity_is_withdrawn_there(ward_with, ris, images, change):
    ward = ward_with()
    ward.review(ward.receive(images))
    study = ward.receive(relabelled(images, **change))
    ward.review(study)
    right = change.get("PatientID", "A1"), change.get("AccessionNumber", "ACC1")
    assert ward.filed()[:3] == [("A1", "ACC1", "F", "F"), ("A1", "ACC1", "C", "W"), (*right, "F", "F")]
    assert all(summary == (*right, "C", "C") for summary in ward.filed()[3:])
    assert " mm3" not in ris.filed[1].report and "|B2" not in ris.filed[1].text.partition("\r")[2]


def test_the_side_of_a_conflict_that_is_withdrawn_loses_its_report(ward_with, images):
    ward = ward_with()
    study = ward.receive(images)
    ward.review(study)
    others = relabelled(images, PatientID="B2")
    for image in others:
        image.PixelData = image.pixel_array[:, ::-1].tobytes()
    ward.receive(others)
    seen = ward.get(f"studies/{study}")["conflict"]["seen"]
    ward.post(f"studies/{study}/conflict", settlement="withdraw", seen=seen).raise_for_status()
    ward.wait()
    assert ward.filed() == [("A1", "ACC1", "F", "F"), ("A1", "ACC1", "C", "W")]


def test_a_report_whose_acknowledgement_was_lost_is_withdrawn_too(ward_with, ris, images):
    ward = ward_with()
    ris.answers = [HANG_UP]
    ward.review(ward.receive(images))
    ris.stop()
    ward.receive(relabelled(images, PatientID="B2"))
    ris.start()
    ward.wait()
    assert ward.filed()[:2] == [("A1", "ACC1", "F", "F"), ("A1", "ACC1", "C", "W")]


def test_after_an_outage_only_the_newest_report_goes(ward_with, ris, images):
    ward = ward_with()
    study = ward.receive(images)
    ris.stop()
    ward.review(study)
    ward.review(study, accept=False)
    assert ward.status().waiting == 1 and "no connection" in ward.status().error
    page = ward.client.submit("/destinations/echo", name="ris").text
    assert f"{ris.address} · HL7 v2" in page and "ris: no connection" in page
    ris.start()
    ward.wait()
    assert ward.filed() == [("A1", "ACC1", "F", "F")] and "No candidates accepted" in ris.filed[0].report


def test_only_its_own_positive_acknowledgement_delivers_a_message(ward_with, ris, images):
    ward = ward_with()
    trials = [
        ("AE", "acknowledgement AE"),
        ("AR", "acknowledgement AR"),
        (lambda _: acknowledgement("AA", "ANOTHER"), "not acknowledged"),
        (lambda _: acknowledgement("CR", ""), "acknowledgement CR"),
        (lambda _: b"\x0bHTTP/1.1 400 Bad Request\x1c\r", "not acknowledged"),
    ]
    ris.answers = [answer for answer, _ in trials]
    ward.review(ward.receive(images))
    for _, why in trials:
        assert ward.status().waiting == 1 and why in ward.status().error
        if not ris.answers:
            ris.answers = [lambda ours: acknowledgement("AE", "ANOTHER") + acknowledgement("CA", ours)]
        ward.wait()
    assert ward.status().waiting == 0
    assert len(ris.offered) == 6 and len({message.text for message in ris.offered}) == 1
    assert not any("Doe" in event.detail for event in ward.site.events("deliver"))


def test_tls_checks_both_certificates(tmp_path, quick_analyzer, clock, images):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "us.pem")
    tls = {"certificate": tmp_path / "us.pem", "key": tmp_path / "us.pem", "trusted": tmp_path / "ca.pem"}

    def listener(issuer, trusted):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED
        issuer.issue_cert("127.0.0.1").configure_cert(context)
        trusted.configure_trust(context)
        return context

    with Ris(listener(trustme.CA(), authority)) as ris:
        ward = Ward(tmp_path, quick_analyzer, clock, ris, {"tls": tls}, tls=True)
        ward.review(ward.receive(images))
        assert "TLS failed" in ward.status().error
        ris.tls = listener(authority, trustme.CA())
        ward.wait()
        assert ward.status().waiting == 1 and not ris.offered
        ris.tls = listener(authority, authority)
        ward.wait()
        assert ward.filed() == [("A1", "ACC1", "F", "F")]
        assert (
            dict(doctor.checks(ward.site.settings))["destination ris"]()
            == "takes connections; it gets reviewed reports"
        )


AWKWARD = st.text(st.sampled_from("ab |^~\\&\r\x0b\x1c\tü李.F"), max_size=12)


@given(patient=AWKWARD, name=AWKWARD, line=AWKWARD)
def test_any_text_stays_in_its_field(patient, name, line):
    header = Dataset()
    header.update({"PatientID": f"P{patient}", "PatientName": name, "StudyInstanceUID": "1.2.3"})
    report = Report("1", identity(header), ResultStatus.FINAL, datetime(2027, 1, 1), f"r{name}", f"<{line}>")
    message = Message(as_oru(report, Parties("PULMONODE", "", "")).decode())
    assert [fields[0] for fields in message.segments] == ["MSH", "PID", "ORC", "OBR", "OBX", "OBX"]
    assert message.summary[2:] == ("F", "F") and not re.search("[\x0b\x1c]", message.text)
    assert unescaped(message.summary[0]) == text(report.header, "PatientID")
    assert unescaped(message.report) == re.sub("[\r\x0b\x1c\t]", " ", f"<{line}>")
