"""A researcher's folder of scans: every input is accounted for, in tables that grow, and a stopped run goes on."""

import csv
import gzip
import os
import shutil
import zipfile
from dataclasses import fields, replace

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from pulmonode.models.imaging.io import affine_of
from pulmonode.plugin.analysis import inventory
from pulmonode.plugin.analysis.cohort import Cohort
from pulmonode.schema.findings import Finding
from pulmonode.schema.outputs import Output
from tests.dicom_node import forms
from tests.support import analyze_folder, save


@pytest.fixture
def quick(analyzer):
    return replace(analyzer, outputs=[Output.NIFTI])


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def zip_up(folder, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in folder.iterdir():
            archive.write(file, f"../DICOM/{file.name}")
    shutil.rmtree(folder)


def test_every_input_has_a_row_that_says_whose_it_is(quick, new_study, tmp_path):
    root = tmp_path / "in"
    save(new_study(PatientID="=1+1", AccessionNumber="A1"), root / "good")
    (root / "good/notes.txt").write_text("beside a scan")
    images = new_study(PatientID="GAP")
    save(images[:25] + images[26:], root / "gap")
    zip_up(save(new_study(PatientID="ZIPPED"), root / "zipped"), root / "no suffix")
    save(new_study(SOPClassUID=uid.MRImageStorage)[:3], root / "mr")
    (root / "cut.zip").write_bytes((root / "no suffix").read_bytes()[:5000])
    (root / "more.tar.gz").write_bytes(b"packed")
    (root / "broken.nii.gz").write_bytes(b"no image")
    cohort = Cohort(quick, [root], root / "out")
    cohort.findings()
    rows = {row["source"].removeprefix(f"{root}/"): row for row in table(root / "out/series.csv")}
    assert {source: (row["patient_id"], row["reason"], bool(row["nodules"])) for source, row in rows.items()} == {
        "good": ("'=1+1", "", True),
        "gap": ("GAP", "missing_slices", False),
        "no suffix": ("ZIPPED", "", True),
        "mr": ("", "not_ct", False),
        "cut.zip": ("", "corrupt_headers", False),
        "more.tar.gz": ("", "not_ct", False),
        "broken.nii.gz": ("", "corrupt_pixels", False),
    }
    assert rows["mr"]["detail"] == "3 files: of the class MR Image Storage"
    assert (cohort.sidecars(), cohort.lost_input()) == (1, True)
    good, *_ = table(root / "out/nodules.csv")
    assert (good["accession_number"], good["series_uid"]) == ("A1", rows["good"]["series_uid"])
    assert float(good["coordX"]) == pytest.approx(-88 * 0.6, abs=2)
    assert {field.name for field in fields(Finding)} <= {column.split(".")[0] for column in good}
    # The results lie among the input, and are not taken for more of it.
    assert len(Cohort(quick, [root], root / "out").findings()) == 4


def test_the_first_result_comes_before_the_other_headers_are_read(quick, new_study, tmp_path, monkeypatch):
    for name in "abc":
        save(new_study(PatientID=name), tmp_path / "in" / name)
    read = []
    read_image = inventory.read_image
    monkeypatch.setattr(inventory, "read_image", lambda path: read.append(path.parent.name) or read_image(path))
    outcomes = Cohort(quick, [tmp_path / "in"], tmp_path / "out").outcomes()
    next(outcomes)
    assert [row["patient_id"] for row in table(tmp_path / "out/series.csv")] == ["a"]
    assert read.count("c") <= 4  # The next study is being read.
    outcomes.close()

    def resumed(analyzer=quick):
        return [outcome.resumed for outcome in Cohort(analyzer, [tmp_path / "in"], tmp_path / "out").outcomes()]

    assert resumed() == [True, False, False]
    first, _, _ = table(tmp_path / "out/series.csv")
    (tmp_path / "out" / first["result_folder"] / "seg.dcm").unlink()
    (tmp_path / "in/c/IM0").unlink()
    assert resumed() == [False, True, False]
    assert resumed(replace(quick, min_score=0.99)) == [False] * 3
    assert len(table(tmp_path / "out/series.csv")) == 3


def test_a_study_is_whole_wherever_its_files_lie(quick, new_study, tmp_path):
    first, second = new_study(PatientID="A"), new_study(PatientID="B")
    save(first[:20], tmp_path / "in/a")
    save(first[21:], tmp_path / "in/c")
    save([*second[:11], first[20], *second[11:]], tmp_path / "in/b")
    results = analyze_folder(quick, tmp_path / "in", tmp_path / "out")
    assert [findings.slices for findings in results.values()] == [len(first)] * 2
    assert [row["status"] for row in table(tmp_path / "out/series.csv")] == ["analyzed"] * 2


def test_two_people_under_one_study_uid_each_get_a_result(quick, new_study, tmp_path):
    save(new_study(PatientID="A", StudyInstanceUID="1.2") + new_study(PatientID="B", StudyInstanceUID="1.2"), tmp_path)
    results = analyze_folder(quick, tmp_path).values()
    assert sorted((findings.patient_id, findings.status) for findings in results) == [(id, "analyzed") for id in "AB"]


def test_slices_that_each_have_their_own_study_are_refused(quick, new_study, tmp_path):
    images = new_study()
    for image in images:
        image.StudyInstanceUID = uid.generate_uid()
    (findings,) = analyze_folder(quick, save(images, tmp_path)).values()
    assert findings.reason == "irregular_geometry"


def test_a_volume_in_any_orientation_gives_the_nodules_of_its_dicom(quick, chest_images, tmp_path):
    image = read_series(save(forms.oblong_pixels(chest_images), tmp_path / "in/dicom"))
    sources = {chest_images[0].SeriesInstanceUID: image}
    for orientation, suffix in (("RAS", "nii.gz"), ("SLA", "nii"), ("PIR", "nrrd"), ("LPI", "mhd")):
        sources[orientation] = sitk.DICOMOrient(image, orientation)
        sitk.WriteImage(sources[orientation], tmp_path / "in" / f"{orientation}.{suffix}", compressionLevel=1)
    results = analyze_folder(quick, tmp_path / "in", tmp_path / "out")
    expected = results[chest_images[0].SeriesInstanceUID].nodules
    assert len(expected) >= 3
    for name, source in sources.items():
        labels = sitk.ReadImage(tmp_path / "out" / name / "labels.nii.gz")
        statistics = sitk.LabelIntensityStatisticsImageFilter()
        assert affine_of(labels) == pytest.approx(affine_of(source), abs=1e-4)  # NIfTI keeps single precision.
        labels.CopyInformation(source)
        statistics.Execute(labels, source)
        for nodule, same in zip(results[name].nodules, expected, strict=True):
            assert nodule.center_lps_mm == pytest.approx(same.center_lps_mm, abs=0.05)
            assert nodule.volume_mm3 == pytest.approx(same.volume_mm3, rel=0.02)
            assert nodule.side == same.side
            assert statistics.GetPhysicalSize(nodule.number) == pytest.approx(nodule.volume_mm3, abs=0.1)
            assert statistics.GetMean(nodule.number) < nodule.mean_hu <= statistics.GetMaximum(nodule.number)


def test_volumes_that_are_no_ct_in_hu_are_named_and_namesakes_kept_apart(quick, new_study, tmp_path):
    image = read_series(save(new_study(), tmp_path / "dicom"))
    with_nan = sitk.GetArrayFromImage(image).astype(np.float32)
    with_nan[:, :4] = np.nan
    floats = sitk.GetImageFromArray(with_nan)
    floats.CopyInformation(image)
    volumes = {
        "mask": (image > 0, "not_ct"),
        "offset": (image + 1024, "not_hounsfield"),
        "normalised": (sitk.RescaleIntensity(sitk.Cast(image, sitk.sitkFloat32), 0, 1), "not_hounsfield"),
        "phases": (sitk.JoinSeries([image, image]), "irregular_geometry"),
        "slice": (image[:, :, 3], "not_a_volume"),
        "cut": (image, "corrupt_pixels"),
        "short": (image, "corrupt_pixels"),
        "floats": (sitk.JoinSeries([floats]), None),
    }
    for name, (volume, _) in volumes.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        sitk.WriteImage(volume, tmp_path / "in" / name / "ct.nii.gz")
    whole = (tmp_path / "in/cut/ct.nii.gz").read_bytes()
    (tmp_path / "in/cut/ct.nii.gz").write_bytes(whole[: len(whole) * 9 // 10])
    (tmp_path / "in/short/ct.nii.gz").write_bytes(gzip.compress(gzip.decompress(whole)[:-100_000]))
    results = analyze_folder(quick, tmp_path / "in")
    assert {name: findings.reason for name, findings in results.items()} == {
        f"{name}_ct": reason for name, (_, reason) in volumes.items()
    }


def test_trouble_with_the_machine_fails_one_study_until_the_next_run(quick, new_study, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    save(new_study(), tmp_path / "in")
    with monkeypatch.context() as patch:
        patch.setattr(type(quick), "analyze", fail)
        (failed,) = analyze_folder(quick, tmp_path / "in", tmp_path / "out").values()
    assert (failed.status, failed.detail) == ("failed", "out of memory during the analysis")
    assert analyze_folder(quick, tmp_path / "in", tmp_path / "out")[failed.series_uid].status == "analyzed"


def test_names_that_are_not_utf8_end_no_run(quick, new_study, tmp_path):
    folder = save(new_study()[:3], tmp_path / "in" / os.fsdecode(b"M\xfcller"))
    (folder / "ct.nii").write_bytes(b"")
    analyze_folder(quick, tmp_path / "in", tmp_path / "out")
    dicom, volume = table(tmp_path / "out/series.csv")
    assert dicom["source"].endswith(r"M\xfcller")
    assert "rename it" in volume["detail"]
