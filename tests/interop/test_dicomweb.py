"""Orthanc's DICOMweb as a destination and as the PACS, and stand-ins for the answers that Orthanc never gives."""

import json
import ssl
from datetime import date
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from pydicom import dcmread

from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.service import doctor
from pulmonode.plugin.workflow.inbound import pacs_search, retrievals
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.polling import Poller
from pulmonode.plugin.workflow.outbound.destinations import standings
from tests.interop.orthanc import WebOrthanc
from tests.interop.web_stand_in import stand_in
from tests.site import Site, encoded

OK = 200, {"Content-Type": "application/dicom+json"}, b"{}"


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with WebOrthanc(tmp_path_factory.mktemp("web") / "orthanc") as orthanc:
        yield orthanc


def checked(site, name):
    return next(check for title, check in doctor.checks(site.settings) if title.startswith(name))()


def status_of(site):
    with site.database.read() as session:
        return standings(session, site.settings)[0]


def search(site, **keys):
    return pacs_search.find(site.database, site.settings, [keys], {})


def failed(status, reason):
    answer = {"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}}
    return status, {"Content-Type": "application/dicom+json; charset=utf-8"}, json.dumps(answer).encode()


def test_results_reach_orthanc_as_they_were_written(tmp_path, orthanc, quick_analyzer, new_study):
    site = Site(tmp_path, quick_analyzer, destinations=[{"address": f"{orthanc.web_url}/"}])
    assert checked(site, "destination") == "answers STOW-RS, without encryption"
    study = site.receive(new_study(PatientID="OUT1"))
    arrived = {
        dataset.SOPInstanceUID: dataset
        for dataset in map(dcmread, map(orthanc.download, orthanc.find(PatientID="OUT1")))
    }
    assert len(arrived) >= 4 and arrived == {
        dataset.SOPInstanceUID: dataset for dataset in site.objects(study).values()
    }
    assert (status_of(site).waiting, status_of(site).protocol) == (0, "DICOMweb")

    (tmp_path / "wrong").mkdir()
    with pytest.raises(UserError, match="DICOMweb root"):
        checked(Site(tmp_path / "wrong", destinations=[{"address": f"{orthanc.url}/wado-rs"}]), "destination")


def test_orthanc_is_searched_polled_and_fetched_from(tmp_path, orthanc, quick_analyzer, new_study):
    fields = {"PatientName": "Müller^Zoë", "SpecificCharacterSet": "ISO_IR 192", "StudyDescription": "Chest"}
    images = new_study(PatientID="IN1", StudyDate=f"{date.today():%Y%m%d}", **fields)
    for image in [*images, *new_study(PatientID="IN2", StudyDate="20200101")[:1]]:
        orthanc.request("instances", encoded(image))
    site = Site(tmp_path, quick_analyzer, objects=["sr"], pacs={"address": orthanc.web_url}, priors={"fetch": False})
    assert checked(site, "PACS") == "answers QIDO-RS, without encryption"
    (found,), _, complete = search(site, PatientID="IN1")
    assert (found.patient_name, found.description, found.instances) == ("Müller^Zoë", "Chest", str(len(images)))
    assert complete and not search(site, PatientID="IN*").studies

    intake = Intake(site.database, site.settings)
    Poller(site.database, site.settings, site.settings.pacs).poll()
    retrievals.Fetcher(site.database, site.settings, site.settings.pacs, intake).fetch_next()
    intake.close_idle()
    site.work()
    assert site.query("SELECT state FROM retrieval") == [("done",)]
    assert site.query("SELECT patient_id, status FROM revision") == [("IN1", "analyzed")]
    detail = json.loads(site.events("receive")[0].detail)
    assert (detail["via"], detail["instances"]) == ("WADO-RS", len(images))


def test_only_a_real_success_delivers_an_object(tmp_path, quick_analyzer, new_study, clock):
    trials = [
        ((200, {"Content-Type": "text/html"}, b"<p>Sign in"), "web page"),
        ((302, {"Location": "/web/studies"}, b""), "redirects"),
        ((401, {}, b""), "credentials"),
        ((503, {}, b""), "down or overloaded"),
        (None, "no answer"),
        (failed(202, 0xA700), "0xA700"),
        ((202, {"Content-Type": "application/dicom+xml"}, b"<NativeDicomModel/>"), "0x0110"),
        (failed(409, 0x0122), "0x0122"),
        ((413, {}, b""), "HTTP 413"),
    ]
    with stand_in(lambda _: answer) as url:
        site = Site(tmp_path, quick_analyzer, destinations=[{"address": url}], objects=["sr"])
        site.take_in(new_study())
        for answer, why in [*trials, (failed(409, 0x0111), None)]:  # noqa: B007
            clock.advance(60)
            site.work()
            site.outboxes[url].retry_refused()
            assert why in status_of(site).error if why else status_of(site).waiting == 0


def test_an_object_that_breaks_the_connection_keeps_no_other_back(tmp_path, quick_analyzer, new_study):
    with stand_in(lambda request: None if b"1.2.840.10008.5.1.4.1.1.66.4" in request.body[:400] else OK) as url:
        site = Site(tmp_path, quick_analyzer, destinations=[{"address": url}], objects=["seg", "sr"])
        site.receive(new_study())
    arrived = "SELECT kind FROM delivery JOIN result_object ON object_id = result_object.id WHERE state = 'delivered'"
    assert site.query(arrived) == [("sr",)]


def test_https_needs_a_trusted_certificate_and_credentials_are_read_each_time(tmp_path):
    authority, context, seen = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "us.pem")
    tls = {"certificate": tmp_path / "us.pem", "key": tmp_path / "us.pem", "trusted": tmp_path / "ca.pem"}
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secret = tmp_path / "secret"
    with stand_in(lambda request: seen.append(request.headers["Authorization"]) or (204, {}, b""), context) as url:

        def check(address=url, **pacs):
            return checked(Site(tmp_path, tls=tls, pacs={"address": address} | pacs), "PACS")

        for pacs in ({}, {"tls": True, "address": url.replace("127.0.0.1", "localhost")}):
            with pytest.raises(PeerError, match="TLS failed"):
                check(**pacs)
        with pytest.raises(PeerError, match="secret"):
            check(tls=True, token_file=secret)
        site = Site(tmp_path, tls=tls, pacs={"address": url, "tls": True, "token_file": secret})
        for written in (b"first\n", b"\xef\xbb\xbfsecond\r\n"):
            secret.write_bytes(written)
            assert checked(site, "PACS") == "answers QIDO-RS"
        check(tls=True, user="ada", password_file=secret)
    assert seen == ["Bearer first", "Bearer second", "Basic YWRhOnNlY29uZA=="]


@pytest.mark.parametrize(("pages", "expected"), [(True, (7, True)), (False, (3, False))])
def test_an_archive_that_caps_its_answers_is_paged_or_said_to_be_cut_short(tmp_path, pages, expected):
    odd_count = {"00201208": {"vr": "IS", "Value": ["many"]}}
    studies = [{"0020000D": {"vr": "UI", "Value": [f"1.2.{number}"]}} | odd_count for number in range(7)]

    def answer(request):
        offset = int(parse_qs(urlsplit(request.path).query).get("offset", [0])[0]) if pages else 0
        warning = {} if pages else {"Warning": "299 web: There are 4 additional results that can be requested"}
        return 200, warning, json.dumps(studies[offset : offset + 3]).encode()

    with stand_in(answer) as url:
        found = search(Site(tmp_path, pacs={"address": url}), StudyDate="20270101")
    assert (len(found.studies), found.complete) == expected


def test_an_identifier_reaches_the_archive_as_it_is_written(tmp_path):
    asked = []
    with stand_in(lambda request: asked.append(parse_qs(urlsplit(request.path).query)) or (204, {}, b"")) as url:
        search(Site(tmp_path, pacs={"address": url}), PatientID="A&limit=1 +ü/#")
    assert [(query["PatientID"], query["ModalitiesInStudy"]) for query in asked] == [(["A&limit=1 +ü/#"], ["CT"])]


@pytest.mark.parametrize("answer", [(500, {}, b"SECRET1"), (200, {}, b"<p>SECRET1"), (200, {}, b'"SECRET1"'), None])
def test_a_failed_search_does_not_quote_the_patient(tmp_path, answer):
    with stand_in(lambda _: answer) as url, pytest.raises(PeerError) as failure:
        search(Site(tmp_path, pacs={"address": url}), PatientID="SECRET1")
    assert "SECRET1" not in str(failure.value)
