"""Reviews, holding for them, and the viewer's images."""

import highdicom as hd
import numpy as np
import pytest

from pulmonode.models.imaging.volume import Volume, regrid
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.workflow.results.retention import purge_due
from tests.site import Site
from tests.support import PULMONODE, comments, dciodvfy_errors, next_result, run


def review(client, study, revision, accepted=(), rejected=()):
    body = {"revision": revision, "accepted": accepted, "rejected": rejected}
    return client.post(f"/api/v1/studies/{study}/review", json=body, headers=client.bearer)


def voxels(seg, number):
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    (shared,) = seg.SharedFunctionalGroupsSequence
    return {
        (float(group.PlanePositionSequence[0].ImagePositionPatient[2]), *map(int, at))
        for group, frame in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True)
        if (group.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence)[
            0
        ].ReferencedSegmentNumber
        == number
        for at in np.argwhere(frame)
    }


def test_a_review_amends_both_objects_and_can_itself_be_amended(tmp_path, analyzer, chest_images, pacs):
    site = Site(tmp_path, analyzer, send_to=pacs.destination)
    study, reader, first = site.receive(chest_images), site.user("ada", Role.READER), next_result(pacs)
    assert "each of the 3" in review(reader, study, 1, [1], [2]).json()["detail"]
    assert review(reader, study, 1, [1, 3], [2]).json() == {"revision": 2}
    assert review(reader, study, 1, [1, 3], [2]).json() == {"revision": 2}  # A second click.
    assert review(reader, study, 2, [1, 3], [2]).json() == {"revision": 2}
    assert (
        "from revision 1 to 2, in which ada accepted 1, 3 and rejected 2"
        in review(reader, study, 1, [1, 2, 3]).json()["detail"]
    )
    site.work()
    sr, seg = (second := next_result(pacs))["SR"], second["SEG"]

    (named,) = sr.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert named.ReferencedSOPInstanceUID == first["SR"].SOPInstanceUID
    assert seg.ReferencedInstanceSequence[0].ReferencedSOPInstanceUID == first["SEG"].SOPInstanceUID
    assert all("reviewed) r2 replaces r1" in one.SeriesDescription for one in (sr, seg))
    assert "Reviewed by ada" in comments(sr) and "Rejected and left out: 2." in comments(sr)
    assert [one.SegmentLabel for one in seg.SegmentSequence] == ["Nodule 1", "Nodule 3"]
    assert (voxels(seg, 1), voxels(seg, 2)) == (voxels(first["SEG"], 1), voxels(first["SEG"], 3))
    before, after = (
        hd.sr.srread(one.filename).content.get_planar_roi_measurement_groups() for one in (first["SR"], sr)
    )
    assert [(one.tracking_uid, one.roi) for one in after] == [(one.tracking_uid, one.roi) for one in before[::2]]
    assert dciodvfy_errors(sr.filename) == dciodvfy_errors(seg.filename) == []

    site.receive(chest_images)  # The same images again do not undo the review.
    assert review(reader, study, 2, [], [1, 2, 3]).json() == {"revision": 3}
    assert "No candidates accepted" in comments(site.objects(study)["sr"])
    assert review(reader, study, 3, [2], [1, 3]).json() == {"revision": 4}
    assert voxels(site.objects(study)["seg"], 1) == voxels(first["SEG"], 2)
    figures = reader.get("/api/v1/reports/model", headers=reader.bearer).json()["figures"]
    assert (figures["scans"], figures["nodules_a_scan"], figures["rejected_percent"]) == (1, 3, 66.7)


def test_results_can_be_held_until_they_are_reviewed(tmp_path, analyzer, new_study, pacs):
    site = Site(tmp_path, analyzer, send_to=pacs.destination, hold_for_review=True, keep_images_days=0)
    study, user = site.receive(new_study()), site.user("ada", *Role)
    assert user.post(f"/api/v1/studies/{study}/release", headers=user.bearer).status_code == 400
    assert "Released 0" in run(*PULMONODE, "jobs", "release", "--all", "--data-dir", tmp_path).stdout
    site.work()
    purge_due(site.database, site.settings)
    assert pacs.arrived.empty() and not site.events("purge")

    nodules = user.get(f"/api/v1/studies/{study}", headers=user.bearer).json()["findings"]["nodules"]
    verdicts = {f"n{nodule['number']}": "accept" for nodule in nodules}
    assert "revision 2" in user.submit(f"/studies/{study}/review", seen=1, **verdicts).text
    site.work()
    assert "Reviewed by ada" in comments(next_result(pacs)["SR"])
    assert pacs.arrived.empty()

    purge_due(site.database, site.settings)
    assert "have been purged" in user.get(f"/studies/{study}").text
    assert "purged" in user.get("/scans/1/slices?first=3").json()["detail"]

    images = new_study()
    site.receive(images[:20] + images[21:])  # Nobody can review a refusal, so it is not held.
    assert "NOT ANALYZED" in next_result(pacs)["SR"].SeriesDescription


def test_a_held_study_can_be_viewed_and_reviewed_after_a_stray_slice(tmp_path, quick_analyzer, chest_images):
    site = Site(tmp_path, quick_analyzer, hold_for_review=True)
    study, reader = site.receive(chest_images[:-8]), site.user("ada", Role.READER)
    site.receive(chest_images[-1:])
    detail = reader.get(f"/api/v1/studies/{study}", headers=reader.bearer).json()
    scan = reader.get(f"/scans/{detail['analysis_id']}").json()
    assert scan["image_names"] == [f"Image {image.InstanceNumber}" for image in reversed(chest_images[:-8])]
    assert reader.get(f"/scans/{detail['analysis_id']}/slices?first=0").status_code == 200
    revision = detail["study"]["revision"]
    assert review(reader, study, revision, [1, 2, 3]).json() == {"revision": revision + 1}


def test_a_scan_with_one_nodule_or_none_can_be_reviewed(tmp_path, analyzer):
    site = Site(tmp_path, analyzer)
    reader = site.user("ada", Role.READER)
    for count in (0, 1):
        study = site.receive(phantom.slices(phantom.chest(phantom.NODULES[:count], pixels=256, step_mm=2.5)))
        assert review(reader, study, 1, [1] * count).json() == {"revision": 2}
        assert ("seg" in site.objects(study)) == bool(count)


@pytest.mark.parametrize("steps", [(1, 1, 1), (1, -1, -1)], ids=["supine", "prone"])
def test_the_viewer_shows_the_patient_upright_with_outlines_on_the_nodules(tmp_path, analyzer, small_chest, steps):
    first = np.where(np.array(steps) < 0, np.array(small_chest.hu.shape) - 1, 0)
    lying = Volume(
        small_chest.hu[tuple(slice(None, None, step) for step in steps)], regrid(small_chest.affine, steps, first)
    )
    site = Site(tmp_path, analyzer)
    site.receive(phantom.slices(lying))
    reader = site.user("ada", Role.READER)
    scan = reader.get("/scans/1").json()
    largest = max(scan["nodules"], key=lambda nodule: nodule["size_mm"])
    x, y, z = phantom.NODULES[0].center_lps_mm
    from_middle_mm = (largest["center"] - (np.array(scan["shape"]) - 1) / 2) * scan["spacing_mm"]
    assert from_middle_mm == pytest.approx([-z, y, x], abs=3)
    slices = reader.get(f"/scans/1/slices?first=0&count={scan['shape'][0]}").content
    for axis, level in enumerate(largest["center"]):
        hu = np.frombuffer(slices, "<i2").reshape(scan["shape"]).take(level, axis)
        points = np.array([point.split() for point in largest["paths"][axis][str(level)].strip("MZ").split("L")], float)
        (left, top), (right, bottom) = points.min(axis=0).astype(int), points.max(axis=0).astype(int)
        assert hu[(top + bottom) // 2, left + 1 : right - 1].min() > -350
        assert hu[(top + bottom) // 2, [left - 3, right + 2]].max() < -585
    assert reader.get("/scans/1/slices?first=9999").status_code == 404
    assert [event.actor for event in site.events("view")] == ["ada"]
