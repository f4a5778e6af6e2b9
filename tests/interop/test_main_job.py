"""DCMTK pushes a real chest CT, Orthanc gets the results, and dicom3tools and dcmqi judge them."""

from types import SimpleNamespace

import highdicom as hd
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from pydicom.sr.codedict import codes

from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import (
    NODULES_0003,
    PULMONODE,
    VENV_BIN,
    comments,
    dciodvfy_errors,
    nearest_mm,
    program,
    run,
    shared,
    wait_for,
)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder, ct = tmp_path_factory.mktemp("main_job"), shared("ct/LIDC-IDRI-0003")
    with Orthanc(folder / "orthanc") as orthanc, Service(folder, "--send-to", orthanc.destination) as service:
        run(program("echoscu", "dcmtk"), "-aec", "PULMONODE", "127.0.0.1", service.port)
        run(program("storescu", "dcmtk"), "-xt", "-aec", "PULMONODE", "+sd", "127.0.0.1", service.port, ct)
        objects = wait_for(lambda: service.events("draw"))[0]["objects"] | service.events("issue")[0]["objects"]
        wait_for(lambda: len(service.events("deliver")) == len(objects))
        (sr,), (seg,) = orthanc.find(Modality="SR"), orthanc.find(Modality="SEG")
        sources = [dcmread(path, stop_before_pixels=True) for path in ct.iterdir()]
        yield SimpleNamespace(service=service, sr=orthanc.download(sr), seg=orthanc.download(seg), sources=sources)


def test_results_join_the_source_study_in_new_series(job):
    source, sr, seg = job.sources[0], dcmread(job.sr), dcmread(job.seg)
    for result in (sr, seg):
        assert (result.StudyInstanceUID, result.PatientID) == (source.StudyInstanceUID, source.PatientID)
    assert len({source.SeriesInstanceUID, sr.SeriesInstanceUID, seg.SeriesInstanceUID}) == 3
    assert seg.FrameOfReferenceUID == source.FrameOfReferenceUID
    assert sr.VerificationFlag == "UNVERIFIED"
    assert "Unverified research output" in comments(sr)
    assert job.service.events("analyze")[0]["model_version"] in comments(sr)


def test_dciodvfy_finds_no_error(job):
    assert dciodvfy_errors(job.sr) == dciodvfy_errors(job.seg) == []


def test_dcmtk_reads_the_report(job):
    assert "Nodule 3" in run(program("dsrdump", "dcmtk"), job.sr).stdout


def test_dcmqi_finds_each_nodule_at_its_true_place_with_the_reported_volume(job, tmp_path):
    run(VENV_BIN / "segimage2itkimage", "--inputDICOM", job.seg, "--outputDirectory", tmp_path, "-t", "nrrd")
    found = {}
    for path in tmp_path.glob("*.nrrd"):
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.Execute(sitk.ReadImage(path))
        found |= {label: (shapes.GetCentroid(label), shapes.GetPhysicalSize(label)) for label in shapes.GetLabels()}
    assert nearest_mm(NODULES_0003, [center for center, _ in found.values()]).max() < 2
    groups = hd.sr.srread(job.sr).content.get_volumetric_roi_measurement_groups()
    assert len(groups) == len(found)
    for group in groups:
        (volume,) = group.get_measurements(codes.SCT.Volume)
        assert volume.value == pytest.approx(found[group.referenced_segment.referenced_segment_numbers[0]][1], abs=0.2)


def test_the_boxes_lie_around_the_nodules_on_their_slices(job):
    sources = {source.SOPInstanceUID: source for source in job.sources}
    middles = []
    for group in hd.sr.srread(job.sr).content.get_planar_roi_measurement_groups():
        source = sources[group.roi.ContentSequence[0].referenced_sop_instance_uid]
        middles += list(hd.spatial.ImageToReferenceTransformer.for_image(source)(group.roi.value[:4].mean(0)[None]))
    assert np.all(nearest_mm(NODULES_0003, middles) < NODULES_0003[:, 3] / 2)


def test_every_step_is_audited_and_the_log_holds_no_patient_data(job):
    actions = [row["action"] for row in job.service.query("SELECT action FROM audit_event ORDER BY id")]
    assert actions[:6] == ["start", "worker", "receive", "claim", "analyze", "issue"]
    assert set(actions[6:]) == {"draw", "deliver"}
    assert [event["kind"] for event in job.service.events("deliver")][:3] == ["seg", "sr", "ot"]
    assert job.service.events("receive")[0]["instances"] == 140
    assert f"{len(actions)} events" in run(*PULMONODE, "audit", "verify", "--data-dir", job.service.data).stdout
    log = job.service.log.read_text()
    assert job.sources[0].PatientID not in log
    assert job.sources[0].StudyInstanceUID not in log
