"""A site's way from its own scans to a deployed model, in a few steps on phantoms."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from pulmonode.models.config import DetectorConfig, SegmenterConfig, TextureConfig
from pulmonode.models.data import dataset
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.networks.detector import Detector, Mark
from pulmonode.models.networks.segmenter import Segmenter
from pulmonode.models.networks.texture import Texture
from pulmonode.models.training import detector, loop, outlines
from pulmonode.plugin.demo import phantom
from tests.support import PULMONODE, read_findings, run, save

CPU = torch.device("cpu")
SHORT = """
slice_filter.steps = 2
detector = {steps = 2, mining_rounds = 0, learning_rate = 1e-5}
acnn = {steps = 2, learning_rate = 1e-5}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, small_chest):
    """One scan each as LUNA16's MetaImage, as NIfTI and as DICOM."""
    folder = tmp_path_factory.mktemp("site")
    image = sitk.GetImageFromArray(small_chest.hu)
    image.SetSpacing(small_chest.spacing_mm[::-1].tolist())
    image.SetOrigin(small_chest.affine[:3, 3].tolist())
    images = phantom.slices(small_chest)
    save(images, folder / "scans/subset3")
    sitk.WriteImage(image, folder / "scans/subset3/a.mhd")
    sitk.WriteImage(sitk.Flip(image, [True, True, False]), folder / "scans/b.nii.gz")
    names = ("a", "b", images[0].SeriesInstanceUID)
    rows = [",".join(map(str, [name, *b.center_lps_mm, b.diameter_mm])) for name in names for b in phantom.NODULES]
    (folder / "marks.csv").write_text("\n".join(["seriesuid,coordX,coordY,coordZ,diameter_mm", *rows]))
    (folder / "index.csv").write_text("seriesuid,patient_id,subset\nb,B,7\n")
    (folder / "short.toml").write_text(SHORT)
    run(
        *PULMONODE,
        *["prepare", "scans", "scans", "--dataset", "data", "--nodules", "marks.csv", "--index", "index.csv"],
        cwd=folder,
    )
    return folder


def test_every_format_gives_the_same_volume_and_folds_go_by_patient(site):
    data = dataset.load(site / "data")
    assert sorted(case.fold for case in data.cases) == [3, 3, 7]
    assert all(np.array_equal(case.volume.hu, data.cases[0].volume.hu) for case in data.cases)
    twin = replace(data.split(7)[1].cases[0], name="twin", fold=1)
    training, validation = dataset.Dataset([*data.cases, twin], []).split(7)
    assert (len(training.cases), len(validation.cases)) == (2, 2)


def test_a_site_fine_tunes_evaluates_and_deploys(site):
    options = "data --fold 7 --fine-tune shipped --config short.toml --out folds"
    assert "detector alone" in run(*PULMONODE, "cross-validate", *options.split(), cwd=site).stdout
    figures = json.loads((site / "folds/figures.json").read_text())
    assert (figures["scans"], figures["nodules"], figures["operating_point"]["nodules_found"]) == (1, 3, 3)
    run(*PULMONODE, *["analyze", "scans", "--out", "out", "--model", "folds/fold7"], cwd=site)
    (summary,) = read_findings(site / "out").values()
    assert summary["model_version"] == figures["model_version"]
    assert len(summary["nodules"]) >= 3


def test_a_stopped_run_resumes_to_the_same_weights(site, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_STEPS", 2)
    training, config = (
        dataset.load(site / "data").split(7)[0],
        DetectorConfig(steps=4, widths=(4, 4, 4), mining_rounds=1),
    )

    def train(out, stop_at=None, seed=0):
        def progress(what, done, total):
            if (what, done) == ("detector", stop_at):
                raise KeyboardInterrupt

        torch.manual_seed(0)
        detector.train(loop.Run(tmp_path / out, CPU, seed, progress=progress), net := Detector(config), training)
        return torch.nn.utils.parameters_to_vector(net.parameters())

    with pytest.raises(KeyboardInterrupt):
        train("stopped", stop_at=3)
    assert torch.equal(train("stopped"), train("whole"))
    with pytest.raises(DataError, match="other settings"):
        train("stopped", seed=1)


def test_the_segmenter_and_the_type_classifier_learn(site, tmp_path):
    scan = dataset.load(site / "data").scans[0]
    outlined = []
    for row, (rating, shift_hu) in zip(scan.labels.nodules, [(5, 0), (3, -350), (1, -650)], strict=True):
        part = scan.volume.crop(tuple(slice(int(at) - 12, int(at) + 12) for at in scan.volume.to_index(row[:3])))
        mask = (
            np.linalg.norm(part.to_lps(np.moveaxis(np.indices(part.hu.shape), 0, -1)) - row[:3], axis=-1) < row[3] / 2
        )
        outlined.append(
            dataset.Outlined(str(rating), scan.series, "p", 0, 4, rating, Volume(part.hu + shift_hu, part.affine), mask)
        )
    data, run_ = dataset.Dataset([scan], outlined), loop.Run(tmp_path, CPU)
    torch.manual_seed(0)
    outlines.train_texture(run_, texture := Texture(TextureConfig(steps=150)), data)
    assert [texture.classify(one.volume, one.mask) for one in outlined] == ["solid", "part-solid", "non-solid"]
    segmenter = Segmenter(SegmenterConfig(steps=100, widths=(8, 8, 8), learning_rate=0.05)).place(CPU)
    outlines.train_segmenter(run_, segmenter, data)
    outline = segmenter.outline(scan.voxels, scan.volume, Mark(scan.labels.nodules[0, :3], 16, 0))
    assert outline.mask.sum() == pytest.approx(outlined[0].mask.sum(), rel=0.3)
