"""A site's way from its own scans to a deployed model, in a few steps on phantoms."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from pulmonode.models.config import AnatomyConfig, DetectorConfig, SegmenterConfig, TextureConfig
from pulmonode.models.data import dataset
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.sampling import to_1mm
from pulmonode.models.networks.anatomy import Anatomy
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.detector import Detector, Mark
from pulmonode.models.networks.segmenter import Segmenter
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.networks.stage import SHIPPED
from pulmonode.models.networks.texture import Texture
from pulmonode.models.training import anatomy, detector, loop, outlines
from pulmonode.models.training.drawn_chest import Canvas, TrainingChest
from pulmonode.plugin.demo import phantom
from tests.support import PULMONODE, read_findings, run, save

CPU = torch.device("cpu")
SCALE = 0.625
SHORT = """
slice_filter = {steps = 2, samples = 8}
detector = {steps = 2, samples = 8, mining_rounds = 0}
acnn = {steps = 2, samples = 16}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One scan each as LUNA16's MetaImage, as NIfTI and as DICOM. The chest is a child's in size, which is quick."""
    small_chest = phantom.chest(pixels=256, step_mm=2.5)
    small_chest.affine[:3] *= SCALE
    balls = [SCALE * np.array([*ball.center_lps_mm, ball.diameter_mm]) for ball in phantom.NODULES]
    folder = tmp_path_factory.mktemp("site")
    image = sitk.GetImageFromArray(small_chest.hu)
    image.SetSpacing(small_chest.spacing_mm[::-1].tolist())
    image.SetOrigin(small_chest.affine[:3, 3].tolist())
    images = phantom.slices(small_chest)
    save(images, folder / "scans/subset3")
    sitk.WriteImage(image, folder / "scans/subset3/a.mhd")
    sitk.WriteImage(sitk.Flip(image, [True, True, False]), folder / "scans/b.nii.gz")
    names = ("a", "b", images[0].SeriesInstanceUID)
    rows = [",".join(map(str, [name, *ball])) for name in names for ball in balls]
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


@pytest.mark.long
def test_a_site_fine_tunes_evaluates_and_deploys(site):
    options = "data --fold 7 --fine-tune shipped --config short.toml --out folds"
    assert "detector alone" in run(*PULMONODE, "cross-validate", *options.split(), cwd=site).stdout
    figures = json.loads((site / "folds/figures.json").read_text())
    assert (figures["scans"], figures["nodules"], figures["operating_point"]["nodules_found"]) == (1, 3, 3)
    run(*PULMONODE, *["analyze", "scans/b.nii.gz", "--out", "out", "--model", "folds/fold7"], cwd=site)
    (summary,) = read_findings(site / "out").values()
    assert summary["model_version"] == figures["model_version"]
    assert len(summary["nodules"]) >= 3
    assert figures["protocols"][0]["found"] == {"count": 3, "of": 3}


def test_fine_tuning_on_a_few_scans_is_gentle_keeps_the_calibration_and_compares(site):
    said = run(
        *PULMONODE, *["train", "data", "--fine-tune", "shipped", "--config", "short.toml", "--out", "tuned"], cwd=site
    ).stdout
    assert "calibration and threshold are the old model's" in said
    assert re.search(r"Old model.*New model.*Nodules found\W+3 of 3\W+3 of 3", said, re.DOTALL)
    assert Calibration.load(site / "tuned") == Calibration.load(SHIPPED)
    assert SliceFilter.load(site / "tuned", CPU).threshold <= SliceFilter.load(SHIPPED, CPU).threshold
    assert Detector.load(site / "tuned", CPU).config.learning_rate == pytest.approx(DetectorConfig().learning_rate / 10)


def test_scans_outside_the_default_fold_can_be_evaluated(site, tmp_path):
    dataset.add(tmp_path / "data", replace(dataset.load(site / "data").scans[0], fold=2))
    assert "all patients" in run(*PULMONODE, "evaluate", "model", "data", "--out", "report", cwd=tmp_path).stdout
    curve = json.loads((tmp_path / "report/figures.json").read_text())["froc"]["all"]
    assert (curve["nodules"], curve["mean"]) == (3, 1)
    assert curve["mean_interval"][0] < 0.5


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


@pytest.mark.long
def test_the_segmenter_and_the_type_classifier_learn(tmp_path):
    balls = [replace(ball, hu=hu) for ball, hu in zip(phantom.NODULES, (40, -620, 40), strict=True)]
    volume = to_1mm(phantom.chest(balls, pixels=256, step_mm=2.5)).volume()
    rows = np.array([[*ball.center_lps_mm, ball.diameter_mm] for ball in balls], float)
    scan = dataset.Case("s", "s", "p", 0, "scan", volume, dataset.Labels(rows, np.empty((0, 4))))
    outlined = []
    for row, rating in zip(rows[:2], (5, 1), strict=True):
        part = volume.crop(tuple(slice(int(index) - 12, int(index) + 12) for index in volume.to_index(row[:3])))
        distance_mm = np.linalg.norm(part.to_lps(np.moveaxis(np.indices(part.hu.shape), 0, -1)) - row[:3], axis=-1)
        outlined.append(dataset.Outlined(str(rating), "s", "p", 0, 4, rating, part, distance_mm < row[3] / 2))
    data, run_ = dataset.Dataset([scan], outlined), loop.Run(tmp_path, CPU)
    torch.manual_seed(0)
    texture = Texture(TextureConfig(steps=70, samples=8, width=4, learning_rate=0.05)).place(CPU)
    outlines.train_texture(run_, texture, data)
    assert [texture.judge(scan.voxels, crop.volume, crop.mask).type for crop in outlined] == ["solid", "non-solid"]
    segmenter = Segmenter(SegmenterConfig(steps=100, samples=8, widths=(8, 8, 8), learning_rate=0.05)).place(CPU)
    outlines.train_segmenter(run_, segmenter, data)
    outline = segmenter.outline(scan.voxels, scan.volume, Mark(rows[0, :3], 16, 0))
    assert outline.mask.sum() == pytest.approx(outlined[0].mask.sum(), rel=0.3)


def test_drawn_chest_stays_in_the_lungs_and_is_as_dense_as_its_label_says(site, tmp_path):
    scan = dataset.load(site / "data").scans[0]
    chest = TrainingChest(scan, CPU)
    masses = 0
    for seed in range(8):
        torch.manual_seed(seed)
        canvas = Canvas(chest, np.random.default_rng(seed))
        canvas.add_disease()
        right, left, mass, opacity, _ = canvas.labels()
        assert not (mass + opacity)[right + left == 0].any()
        if (mass > 0.9).any():
            masses += 1
            assert canvas.hu[mass > 0.9].median() > -150
    assert masses >= 4

    network = Anatomy(AnatomyConfig(steps=1, samples=1, widths=(2, 2)))
    before = network.head.bias.clone()
    anatomy.train(loop.Run(tmp_path, CPU), network, dataset.Dataset([scan], []))
    assert network.head.bias.isfinite().all() and not torch.equal(network.head.bias, before)
