"""The whole way of a real scan at a site that has DICOMweb, HL7 and single sign-on, and no DIMSE."""

import json
import re
from collections import Counter
from copy import deepcopy

import httpx
from dicomweb_client import DICOMwebClient
from pydicom import dcmread, uid

from pulmonode.plugin.demo.peers import free_port
from tests.interop.oidc import OidcProvider
from tests.interop.orthanc import WebOrthanc
from tests.interop.ris import Ris
from tests.service import Service
from tests.site import encoded
from tests.stow import sender_token
from tests.support import NODULES_0003, centers, nearest_mm, wait_for

# Orthanc keeps one copy of an object however often it comes, but this sees each arrival.
COUNTING = """
function ReceivedInstanceFilter(tags)
  print("arrived " .. tags.Modality .. " " .. tags.SOPInstanceUID)
  return true
end
"""


def as_study(images, day, accession):
    images = deepcopy(images)
    study = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid(), "StudyDate": day}
    for image in images:
        image.update(study | {"SOPInstanceUID": uid.generate_uid(), "AccessionNumber": accession})
    return images


def test_from_stow_rs_to_the_archive_and_the_ris_through_an_outage(tmp_path, real_images):
    prior, current = as_study(real_images, "20250101", "OLD1"), as_study(real_images, "20260101", "NEW1")
    http_port = free_port()
    url = f"http://127.0.0.1:{http_port}"
    (tmp_path / "counting.lua").write_text(COUNTING)
    orthanc = WebOrthanc(tmp_path / "orthanc", LuaScripts=[str(tmp_path / "counting.lua")])
    with orthanc, Ris() as ris, OidcProvider(tmp_path / "provider", url) as provider:
        for image in prior:
            orthanc.request("instances", encoded(image))
        provider.set_person("s1", "rita", "Radiologists")
        settings = {
            "http_port": http_port,
            "hold_for_review": True,
            "pacs": {"address": orthanc.web_url},
            "priors": {"wait_s": 600},
            "destinations": [{"name": "archive", "address": orthanc.web_url}, {"name": "ris", "address": ris.address}],
            "sign_on": provider.sign_on | {"local_accounts": False},
        }
        with Service(tmp_path / "site", **settings) as service, httpx.Client(base_url=url, timeout=120) as browser:
            gateway = DICOMwebClient(f"{url}/dicomweb", headers=sender_token(service.database), timeout=120)
            assert len(gateway.store_instances(current).ReferencedSOPSequence) == len(current)
            (held,) = wait_for(lambda: service.query("SELECT * FROM revision WHERE hold = 'for_review'"), 600)
            arrivals = {
                event["accession_number"]: (event["via"], event["instances"]) for event in service.events("receive")
            }
            assert arrivals == {"NEW1": ("STOW-RS with the token stow", 140), "OLD1": ("WADO-RS", 140)}

            orthanc.__exit__()
            ris.stop()
            browser.get(provider.visit(browser.get("/sign-on").headers["location"], "s1"))
            findings = review(browser, held)
            assert (nearest_mm(NODULES_0003[:1], centers(findings)) < 5).all() and findings["comparison"]["days"] == 365
            failing = "SELECT DISTINCT destination FROM delivery WHERE attempts > 1 AND error IS NOT NULL"
            wait_for(lambda: len(service.query(failing)) == 2)
            page = browser.get(f"/studies/{held['study_id']}").text
            assert "no answer" in page and "no connection" in page

            orthanc.__enter__()
            ris.start()
            wait_for(lambda: not service.query("SELECT id FROM delivery WHERE state != 'delivered'"))
            issued = service.query(
                "SELECT sop_uid FROM result_object JOIN revision ON revision_id = revision.id WHERE number = 2"
            )
            assert [event["actor"] for event in service.events("review")] == ["rita"]

        arrived = re.findall(r"arrived (?!CT)\w+ ([\d.]+)", (orthanc.folder / "orthanc.log").read_text())
        assert Counter(arrived) == {row["sop_uid"]: 1 for row in issued} and len(arrived) >= 4
        (sr,) = (dcmread(orthanc.download(found)) for found in orthanc.find(Modality="SR"))
        assert (sr.StudyInstanceUID, sr.AccessionNumber) == (current[0].StudyInstanceUID, "NEW1")
        (message,) = ris.offered
        assert message.summary == ("LIDC-IDRI-0003", "NEW1", "F", "F")
        assert "stable for 12 months" in message.report and "Reviewed by rita" in message.report
        assert "LIDC-IDRI-0003" not in service.log.read_text()


def review(browser, held):
    """Accept every nodule on the study's page. Returns the findings."""
    findings = json.loads(held["summary"])
    path = f"/studies/{held['study_id']}"
    csrf = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', browser.get(path).text)[1]
    verdicts = {f"n{nodule['number']}": "accept" for nodule in findings["nodules"]}
    assert browser.post(f"{path}/review", data={"csrf_token": csrf, "seen": 1} | verdicts).status_code == 303
    return findings
