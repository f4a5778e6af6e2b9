"""A site's own truth, in each form, scores the model with one command."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from typer.testing import CliRunner

from pulmonode.models.evaluation import froc
from pulmonode.plugin.analysis.truth import ScanTruth, Truth, read_truth
from pulmonode.plugin.analysis.validation import validate
from pulmonode.plugin.cli.main import app
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.demo import phantom
from pulmonode.schema.outputs import Output
from pulmonode.schema.reasons import Reason, Status
from tests.console.test_review import review
from tests.site import Site
from tests.support import analyze_folder, save

BALLS = np.array([[*ball.center_lps_mm, ball.diameter_mm] for ball in phantom.NODULES], float)


@pytest.fixture(scope="module")
def analysed(analyzer, small_chest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    save(phantom.slices(small_chest), folder / "ct")
    (findings,) = analyze_folder(replace(analyzer, outputs=[Output.NIFTI]), folder / "ct", folder / "out").values()
    return findings, folder


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads((words[-1] / "figures.json").read_text())


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_structure_set(path, study_uid, rois):
    """`rois` has circles of (x, y, z, radius) by name."""
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    dataset = item(Modality="RTSTRUCT", StudyInstanceUID=study_uid, StructureSetROISequence=[], ROIContourSequence=[])
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.RTStructureSetStorage, uid.generate_uid()
    for number, (name, circles) in enumerate(rois.items(), 1):
        points = [(circle[:3] + circle[3] * ring).round(3).ravel().tolist() for circle in np.array(circles, float)]
        contours = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=data) for data in points]
        dataset.StructureSetROISequence.append(item(ROINumber=number, ROIName=name))
        dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ImplicitVRLittleEndian))
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_one_command_scores_a_table_and_its_marks_can_be_scored_again(analysed, tmp_path):
    findings, folder = analysed
    rows = [*BALLS[:2].tolist(), [70, 0, -60, 6]]
    lines = [",".join(map(str, [findings.series_uid, *row])) for row in rows]
    (truth := tmp_path / "truth.csv").write_text("\n".join(["seriesuid,coordX,coordY,coordZ,diameter_mm", *lines]))
    point = command("validate", folder / "ct", "--truth", truth, "--out", tmp_path / "v")["operating_point"]
    assert (point["nodules_found"], point["false_marks"]) == (2, len(findings.nodules) - 2)
    assert point["sensitivity"]["interval"] == pytest.approx([0.21, 0.94], abs=0.01)
    with (tmp_path / "v/matches.csv").open(encoding="utf-8-sig") as file:
        assert [row["outcome"] for row in csv.DictReader(file)][:4] == ["found", "found", "missed", "false"]
    counts = command("evaluate", "marks", folder / "out/nodules.csv", "--nodules", truth, "--out", tmp_path)["counts"]
    assert (counts["true_positives"], counts["false_negatives"]) == (2, 1)


@pytest.mark.parametrize("name", ["seg.dcm", "labels.nii.gz"])
def test_outlines_give_each_nodules_place_and_volume(name, analysed):
    findings, folder = analysed
    truth = read_truth([folder / "out" / findings.series_uid / name], None, None)
    matches = validate([findings], truth, findings.min_score, labelled_only=False).matches
    assert [match.outcome for match in matches] == ["found"] * len(findings.nodules)
    for match in matches:
        assert np.pi / 6 * match.true_diameter_mm**3 == pytest.approx(match.volume_mm3, rel=0.04)


def test_a_binary_mask_has_a_nodule_for_each_piece_and_finds_its_scan_by_name(analysed, tmp_path):
    findings, folder = analysed
    mask = sitk.ReadImage(folder / "out" / findings.series_uid / "labels.nii.gz") > 0
    sitk.WriteImage(sitk.DICOMOrient(mask, "RAS"), tmp_path / "case7_mask.nrrd")
    scan = replace(findings, series_uid="case7_0000", source="/scans/case7_0000.nii.gz")
    figures = validate([scan], read_truth([tmp_path], None, None), scan.min_score, labelled_only=False).figures
    assert figures["nodules"] == figures["operating_point"]["nodules_found"] == len(findings.nodules)


def test_a_structure_sets_tumours_are_filled_without_their_holes(analysed, tmp_path):
    findings, _ = analysed
    tube = [[-88, 22, z, radius] for z in (26, 28, 30, 32, 34) for radius in (8, 4)]
    rois = {"GTV-1": tube, "PTV tumour": [[0, 0, 0, 30]], "Lung L": [[70, 0, 0, 40]]}
    path = write_structure_set(tmp_path / "rs", findings.study_uid, rois)
    truth = read_truth([path], None, None)
    ((*center_mm, diameter_mm),) = truth.scans[0].nodules
    assert center_mm == pytest.approx([-88, 22, 30], abs=0.1)
    assert np.pi / 6 * diameter_mm**3 == pytest.approx(np.pi * (8**2 - 4**2) * 10, rel=0.02)
    assert validate([findings], truth, 0.5, labelled_only=False).matches[0].outcome == "found"
    with pytest.raises(UserError, match="GTV-1, Lung L, PTV tumour"):
        read_truth([path], None, "nodule")


def test_what_the_figures_leave_out_is_said(analysed):
    findings, _ = analysed
    refused = replace(findings, series_uid="gap", status=Status.REFUSED, reason=Reason.MISSING_SLICES, nodules=[])
    scans = [findings, refused, replace(findings, series_uid="unread")]
    in_ras = BALLS * [-1, -1, 1, 1]
    truth = Truth([ScanTruth([findings.series_uid], in_ras), ScanTruth(["gap"], BALLS), ScanTruth(["gone"], BALLS)])
    figures = validate(scans, truth, 0.5, labelled_only=False).figures
    assert (figures["scans"], figures["nodules"]) == (2, 3)
    for words in ("such as gone", "count as having no nodules", "1 scans with 3 nodules were not analysed", "in RAS"):
        assert words in " ".join(figures["notes"])
    assert validate(scans, truth, 0.5, labelled_only=True).figures["scans"] == 1
    with pytest.raises(UserError, match="names none of the scans"):
        validate(scans, Truth(truth.scans[2:]), 0.5, labelled_only=False)


def test_reviews_are_a_truth_that_cannot_show_a_sensitivity(analyzer, chest_images, tmp_path):
    site = Site(tmp_path, analyzer)
    study = site.receive(chest_images)
    numbers = list(range(1, len(site.query("SELECT id FROM nodule_tally")) + 1))
    assert review(site.user("ada", Role.READER), study, 1, numbers[1:], numbers[:1]).status_code == 200
    point = command("validate", "--reviews", "--data-dir", tmp_path, "--out", tmp_path)["operating_point"]
    assert (point["nodules_found"], point["false_marks"]) == (len(numbers) - 1, 1)
    assert "sensitivity" not in point
    assert len(site.events("export")) == 1


def test_intervals_stay_wide_where_every_draw_is_alike():
    assert froc.share_interval(np.array([3]), np.array([3])) == pytest.approx([0.44, 1], abs=0.01)
    assert froc.rate_interval(np.array([0])) == pytest.approx([0, 3.69], abs=0.01)
