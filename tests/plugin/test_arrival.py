"""Aborts, pauses, better series, routing, rejection notes, commitment and retention."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE

from pulmonode.plugin.demo.peers import StandInPacs, free_port
from tests.service import Service
from tests.support import comments, dciodvfy_errors, next_result, wait_for


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrival")
    with closing(StandInPacs(folder / "main")) as main, closing(StandInPacs(folder / "trial")) as trial:
        destinations = [
            {"address": main.destination, "reject_replaced": True},
            {"address": trial.destination, "senders": "TRIAL"},
            {"address": f"DEAD@127.0.0.1:{free_port()}", "senders": "TRIAL", "name": "dead"},
        ]
        with Service(folder, destinations=destinations, quiet_s=3, idle_s=6, keep_images_days=0.00005) as service:
            service.main, service.trial = main, trial
            yield service


def associate(site, title="SCANNER"):
    ae = AE(title)
    ae.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    return ae.associate("127.0.0.1", site.port, ae_title="PULMONODE")


def store(association, images):
    assert {association.send_c_store(image).Status for image in images} == {0}


def test_several_scanners_at_once_get_a_result_each(site, new_study):
    studies = [new_study() for _ in range(4)]
    with ThreadPoolExecutor() as scanners:
        list(scanners.map(site.push, studies))
    assert {next_result(site.main)["SR"].StudyInstanceUID for _ in studies} == {
        one[0].StudyInstanceUID for one in studies
    }
    assert site.trial.arrived.empty()


def test_an_abort_midway_and_a_second_try_give_one_result(site, new_study):
    images = new_study()
    store(association := associate(site), images[:25])
    association.abort()
    assert wait_for(lambda: site.events("receive", images[0].StudyInstanceUID))[0]["ending"] == "aborted"
    site.push(images[25:])
    assert "only part" not in comments(next_result(site.main)["SR"])


def test_a_long_pause_in_an_open_association_is_followed_up_and_the_old_revision_rejected(site, new_study):
    images = new_study()
    store(association := associate(site), images[:30])
    first = next_result(site.main)
    assert "only part" in comments(first["SR"])
    wait_for(lambda: association.is_aborted)  # The idle limit ends it.
    site.push(images)
    assert "r2 replaces r1" in next_result(site.main)["SR"].SeriesDescription
    note = dcmread(path := site.main.arrived.get(timeout=60))
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    rejected = {element.value for element in note.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    assert rejected == {item.SOPInstanceUID for item in first.values()}
    assert dciodvfy_errors(path) == []


def test_a_better_series_makes_a_revision_and_a_worse_one_does_not_even_after_a_purge(site, new_study):
    thin = new_study()
    study = thin[0].StudyInstanceUID
    thick, thicker = (new_study(StudyInstanceUID=study, SliceThickness=mm) for mm in (4, 5))
    site.push(thick)
    next_result(site.main)
    site.push(thin)
    assert next_result(site.main)["SEG"].ReferencedSeriesSequence[0].SeriesInstanceUID == thin[0].SeriesInstanceUID
    site.main.arrived.get(timeout=60)
    wait_for(lambda: site.events("purge", study) and not (site.data / "spool" / study).exists())
    site.push(thicker)
    wait_for(lambda: site.events("unchanged", study))
    assert len(site.events("issue", study)) == 2
    assert {path.name[:2] for path in (site.data / "results" / study).iterdir()} == {"r1", "r2"}


def test_results_are_routed_by_sender_and_a_dead_destination_keeps_its_images(site, new_study):
    images, later = new_study(), new_study()
    study = images[0].StudyInstanceUID
    store(association := associate(site, "TRIAL"), images)
    association.release()
    assert next_result(site.trial)["SR"].SOPInstanceUID == next_result(site.main)["SR"].SOPInstanceUID
    site.push(later)
    next_result(site.main)
    wait_for(lambda: site.events("purge", later[0].StudyInstanceUID))
    assert len(list((site.data / "spool" / study).glob("*/*.dcm"))) == len(images)
    assert "dead: no association" in site.cli("jobs", "list", "--only", "undelivered").stdout
    assert "FIX  destination dead: no association" in site.cli("doctor", ok=(1,)).stdout

    shown = site.cli("jobs", "show", study).stdout
    assert "Phantom^Chest" in shown and "deliver" in shown and site.events("view", study)
    site.cli("jobs", "retry", study, "--resend")
    assert next_result(site.main)["SR"].SOPInstanceUID == site.events("issue", study)[0]["objects"]["sr"]
    assert "there is no study" in site.cli("jobs", "show", "999", ok=(2,)).stderr


def test_associations_past_the_limit_are_rejected(tmp_path):
    with Service(tmp_path, max_associations=2) as service:
        associations = [associate(service) for _ in range(3)]
        assert [one.is_established for one in associations] == [True, True, False]
        assert "limit" in wait_for(lambda: service.events("reject"))[0]["why"].lower()
        for association in associations:
            association.release()
