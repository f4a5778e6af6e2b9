"""STOW-RS in."""

import asyncio
import json
from io import BytesIO

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid

from pulmonode.dicom_node.net import incoming
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.storage_scp import Caller
from pulmonode.dicom_node.web.parts import BodyReception
from pulmonode.plugin.config.choices import Role
from tests.desk import Desk, relabelled
from tests.site import Site, encoded
from tests.stepped import SteppedService
from tests.stow import MULTIPART, multipart, relayed
from tests.support import wait_for


class Gateway:
    def __init__(self, site, intake):
        self.site, self.intake = site, intake
        self.client = site.user("gateway", Role.SENDER)

    def post(self, body, path="", **headers):
        response = self.client.post(
            f"/dicomweb/studies{path}", content=body, headers=self.client.bearer | MULTIPART | headers
        )
        self.intake.close_idle()
        return response

    def send(self, images, path=""):
        return self.post(multipart(image if isinstance(image, bytes) else encoded(image) for image in images), path)

    def spooled(self):
        return sorted(path for path in self.site.settings.spool_dir.rglob("*") if path.is_file())


@pytest.fixture
def gateway(tmp_path, quick_analyzer, request):
    site = Site(tmp_path, quick_analyzer, objects=["sr"], **getattr(request, "param", {}))
    with relayed(site) as intake:
        yield Gateway(site, intake)


def failures(response):
    return [item.FailureReason for item in Dataset.from_json(response.json()).get("FailedSOPSequence", [])]


def test_a_study_is_analysed_once_however_often_it_comes_and_is_corrected(gateway, new_study):
    images, desk = new_study(PatientID="A1"), Desk(gateway.site)
    for _ in range(2):
        response = gateway.send(images)
        gateway.site.work()
    assert response.status_code == 200 and response.headers["content-type"] == "application/dicom+json"
    stored = Dataset.from_json(response.json()).ReferencedSOPSequence
    assert [item.ReferencedSOPInstanceUID for item in stored] == [image.SOPInstanceUID for image in images]
    assert len(gateway.spooled()) == len(images) and len(gateway.site.events("issue")) == 1
    event = gateway.site.events("receive")[0]
    detail = json.loads(event.detail)
    assert (event.actor, event.patient_id, detail["via"]) == ("gateway", "A1", "STOW-RS with the token test")
    assert (detail["instances"], detail["ending"]) == (len(images), "released")

    gateway.send(relabelled(images, PatientID="B2"))
    gateway.site.work()
    assert [(entry["patient_id"], entry["revision"]) for entry in desk.get("studies")] == [("B2", 2)]


def test_the_spool_gets_the_bytes_that_c_store_gives_it(tmp_path, gateway, analyzer, clock, new_study):
    plain, deflated = new_study()[:2]
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with SteppedService(tmp_path / "dimse", analyzer, clock) as service:
        service.push([plain])
    assert gateway.post(encoded(plain), **{"content-type": "application/dicom"}).status_code == 200
    assert [path.read_bytes() for path in gateway.spooled()] == [
        path.read_bytes() for path in service.data.rglob("*.dcm")
    ]
    assert gateway.send([deflated]).status_code == 200
    inflated = dcmread(next(path for path in gateway.spooled() if path.stem == deflated.SOPInstanceUID))
    assert inflated.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian and inflated == deflated


def test_only_a_senders_token_may_store_and_it_may_do_nothing_else(gateway, new_study):
    body = b"".join(multipart([encoded(new_study()[0])]))
    reader = gateway.site.user("rob", Role.READER, Role.AUDITOR)
    assert gateway.client.post("/dicomweb/studies", content=body, headers=MULTIPART).status_code == 401
    assert gateway.post(body, authorization="Bearer guessed").status_code == 401
    assert gateway.post(body, **reader.bearer).status_code == 403
    assert gateway.client.get("/api/v1/studies", headers=gateway.client.bearer).status_code == 403
    assert not gateway.spooled()


def test_each_bad_object_is_named_and_costs_only_itself(gateway, new_study, monkeypatch):
    good, no_series, unknown_class, video, large = new_study()[:5]
    del no_series.SeriesInstanceUID
    unknown_class.SOPClassUID = "1.2.3.4"
    video = encoded(video).replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2.9\0")
    large.PixelData += bytes(6 << 20)
    monkeypatch.setattr(incoming, "MAX_OBJECT_BYTES", 5 << 20)
    response = gateway.send([b"a letter", no_series, unknown_class, video, large, b"", good])
    assert (response.status_code, failures(response)) == (202, [0xC000, 0xC000, 0x0122, 0xC122, 0xC000, 0xC000])
    assert "not a DICOM file" in response.headers["warning"] and "SeriesInstanceUID is missing" in response.text
    assert [path.stem for path in gateway.spooled()] == [good.SOPInstanceUID]
    assert len(gateway.site.events("reject")) == 5

    other_study = gateway.send([good], "/1.2.3")
    assert (other_study.status_code, failures(other_study)) == (409, [0xC000])
    assert gateway.send([good], f"/{good.StudyInstanceUID}").status_code == 200


def test_a_bad_body_is_refused_with_its_cause_and_leaves_no_half_file(gateway, new_study):
    whole, cut = new_study()[:2]
    cut.PixelData += bytes(6 << 20)
    body = b"".join(multipart([encoded(whole), encoded(cut)]))
    for response, status, why in [
        (gateway.post(body, **{"content-type": "application/zip"}), 415, "multipart/related"),
        (gateway.post(body, **{"content-encoding": "gzip"}), 415, "Content-Encoding"),
        (gateway.post(body, **{"content-type": "multipart/related"}), 400, "no boundary"),
        (gateway.post(body, **{"content-type": "multipart/related; boundary=other"}), 400, "boundary"),
        (gateway.send([]), 400, "no object"),
        (gateway.post(body[: 5 << 20]), 400, "ends before"),
    ]:
        assert response.status_code == status and why in response.headers["warning"]
    assert [path.stem for path in gateway.spooled()] == [whole.SOPInstanceUID]
    assert json.loads(gateway.site.events("receive")[0].detail)["ending"] == "aborted"


@pytest.mark.parametrize("gateway", [{"idle_s": 0.5}], indirect=True)
def test_a_bare_file_that_stops_coming_is_not_kept(gateway, new_study):
    async def stalling():
        yield encoded(new_study()[0])[:20_000]
        await asyncio.sleep(60)

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(gateway.site.app)) as client:
            headers = gateway.client.bearer | {"content-type": "application/dicom"}
            return await client.post("http://testserver/dicomweb/studies", content=stalling(), headers=headers)

    assert asyncio.run(post()).status_code == 408
    (event,) = wait_for(lambda: gateway.site.events("reject"))
    assert "stopped coming" in event.detail and not gateway.spooled()


@pytest.mark.parametrize("gateway", [{"min_free_gb": 1e9}], indirect=True)
def test_a_full_disk_asks_the_sender_to_come_back(gateway, new_study):
    response = gateway.send(new_study()[:1])
    assert (response.status_code, failures(response)) == (503, [0xA700]) and response.headers["retry-after"]


class Kept(list):
    def store(self, arrival):
        self.append(dcmread(BytesIO(arrival.data)))
        return True

    def ended(self, association, released):
        assert released


@pytest.fixture(scope="module")
def awkward_images(new_study):
    """The first holds the beginning of a boundary. The second is longer than the head that is read at once."""
    images = new_study()[:2]
    images[0].PixelData += b"\r\n--betwee"
    images[1].PixelData *= 3
    return [dcmread(BytesIO(encoded(image))) for image in images]


@given(cuts=st.lists(st.integers(1, 300) | st.integers(1, 70_000), max_size=12))
def test_a_body_gives_the_same_objects_wherever_it_is_cut(tmp_path_factory, awkward_images, cuts):
    body = BytesIO(b"".join(multipart(map(encoded, awkward_images))))
    kept = Kept()
    reception = BodyReception(kept, Staging(tmp_path_factory.getbasetemp(), 0), Caller("gateway", "::1"))
    reception.take(MULTIPART["content-type"], [body.read(size) for size in [*cuts, -1]])
    assert kept == awkward_images
