"""The papers' networks. `make test-paper` also runs the tests that need torchvision."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from pulmonode.models.data.dataset import Case, Dataset, Labels, add
from pulmonode.models.errors import ModelError
from pulmonode.models.evaluation.froc import on_any
from pulmonode.models.imaging.sampling import CPU, Voxels, patches
from pulmonode.models.networks.acnn import Acnn, fuse
from pulmonode.models.networks.detector import Detector
from pulmonode.models.networks.forms import build_stage, load_stage
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.presets import PRESETS, Preset
from pulmonode.models.timing import Timer
from pulmonode.models.training import slices
from pulmonode.models.training.acnn import boost
from pulmonode.models.training.augment import quarter_turns
from pulmonode.models.training.loop import Run, fit
from pulmonode.plugin.analysis.series_selection import select
from pulmonode.plugin.config.settings import SelectionRules
from tests.support import NODULES_0003, PULMONODE, run, shared, study_in

PAPER = PRESETS[Preset.PAPER]
needs_torchvision = pytest.mark.skipif(not find_spec("torchvision"), reason="needs torchvision: run `make test-paper`")


@pytest.fixture(scope="module")
def scan(analyzer):
    """A small real sample. What is learned from it is thrown away."""
    fine = select(study_in(shared("ct/LIDC-IDRI-0003")), Timer(), SelectionRules(), analyzer.pipeline).scan.chest.fine
    return Case("c", "c", "c", 0, "scan", fine.volume(), Labels(NODULES_0003, np.empty((0, 4))))


def test_the_layers_are_those_of_table_1():
    """The table's first output for CNN-1, 32, is a misprint: its next row halves 28."""
    table = [
        [(20, 28), (20, 14), (50, 10)],
        [(20, 60), (20, 30), (50, 26), (50, 13), (100, 10)],
        [(20, 92), (20, 46), (50, 42), (50, 21), (100, 17), (100, 9), (100, 5)],
    ]
    for member, size, expected in zip(Acnn(PAPER.acnn).to("meta").members, (32, 64, 96), table, strict=True):
        x, shapes = torch.empty(1, 1, *[member.config.size] * 3, device="meta"), []
        for layer in member.features:
            x = layer(x)
            shapes += [tuple(x.shape[1:])] * isinstance(layer, nn.Conv3d | nn.MaxPool3d)
        assert (member.config.size, shapes) == (size, [(channels, side, side, side) for channels, side in expected])


def test_three_rounds_of_adaboost_follow_the_textbook_example():
    """Ten points and three stumps, as in Li Hang's Statistical Learning Methods, example 8.1."""
    x, y = np.arange(10), np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    stumps = np.array([np.where(x < 2.5, 1, -1), np.where(x < 8.5, 1, -1), np.where(x < 5.5, -1, 1)])
    weights, alphas = np.full(10, 0.1), []
    for stump in stumps:
        alpha, weights = boost(weights, stump == y, PAPER.acnn.boost_rate)
        alphas.append(alpha)
    assert alphas == pytest.approx(0.5 * np.log([7 / 3, 11 / 3, 9 / 2]))
    assert weights == pytest.approx([1 / 8] * 3 + [11 / 108] * 3 + [7 / 108] * 3 + [1 / 8])
    # However sure the outvoted member is, the vote decides.
    assert np.array_equal(np.sign(fuse(stumps.T * [50.0, 1, 1], np.array(alphas), vote=True)), y)


def test_there_are_four_quarter_turns_and_none_tilts():
    rng = np.random.default_rng(0)
    turns = {tuple(turn.ravel() + 0) for turn in quarter_turns(rng, 40)}
    assert len(turns) == 4 and {turn[:3] for turn in turns} == {(1, 0, 0)}


@pytest.mark.parametrize(
    "number", [0, pytest.param(1, marks=needs_torchvision), pytest.param(2, marks=needs_torchvision)]
)
def test_each_cnn_learns_a_small_real_sample(number, scan, tmp_path, monkeypatch):
    """The two large ones are slow, so they run with the torchvision tests."""
    monkeypatch.setattr("pulmonode.models.training.loop._WARM_UP_STEPS", 1)
    torch.manual_seed(0)
    (acnn := Acnn(replace(PAPER.acnn, steps=(60, 25, 25)[number]))).initialise()
    member, places = acnn.place(CPU).members[number], [NODULES_0003[0, :3], NODULES_0003[0, :3] + (0, 0, -60)]
    cubes, truth = patches([(scan.voxels, place) for place in places], 48, member.config.size), torch.tensor([1.0, 0])
    before = F.binary_cross_entropy_with_logits(member.eval()(cubes), truth)
    fit(
        Run(tmp_path, CPU),
        "cnn",
        member,
        acnn.config,
        lambda *_: F.binary_cross_entropy_with_logits(member(cubes), truth),
    )
    assert F.binary_cross_entropy_with_logits(logits := member(cubes), truth) < before
    assert (logits > 0).tolist() == [True, False]


@needs_torchvision
def test_alexnet_learns_a_small_real_sample(scan, tmp_path):
    with_nodule, without = slices.positives(Dataset([scan], [])), slices.negatives([scan])[::90]
    torch.manual_seed(0)
    (net := build_stage(SliceFilter, replace(PAPER.slice_filter, pretrained="", steps=100, batch=6))).initialise()
    slices.train_filter(Run(tmp_path, CPU), net, with_nodule, without[:3])
    assert (net(net.resized([hu for hu, _ in with_nodule] + without[:3])) > 0).tolist() == [True] * 3 + [False] * 3


@needs_torchvision
def test_faster_rcnn_learns_a_small_real_sample(scan, tmp_path):
    """On ResNet-18, to be quick."""
    config = replace(PAPER.detector, backbone="resnet18", pretrained="", steps=150, learning_rate=0.01, rate_drops=0)
    torch.manual_seed(0)
    (net := build_stage(Detector, config)).initialise()
    (hu, nodules), *_ = slices.positives(Dataset([scan], []))
    slices.train_detector(Run(tmp_path, CPU), net, [(hu, nodules)], slices.negatives([scan])[100:101])
    best, *_ = net.detect_in_box(Voxels(hu[None], np.eye(4)), (slice(0, 1), *(slice(0, side) for side in hu.shape)))
    assert on_any(best.center_lps_mm[None], np.insert(nodules, 0, 0, axis=1))


@needs_torchvision
def test_the_preset_trains_by_the_usual_command_and_is_loaded_like_any_model(scan, tmp_path):

    level = round(scan.volume.to_index(NODULES_0003[0, :3])[0])
    for fold in (0, 7):
        add(
            tmp_path / "data",
            replace(
                scan,
                name=str(fold),
                patient=str(fold),
                fold=fold,
                volume=scan.volume.crop((slice(level - 45, level + 30), slice(0, None), slice(0, None))),
            ),
        )
    (tmp_path / "short.toml").write_text(
        'slice_filter = {steps = 1, batch = 2, pretrained = ""}\ndetector = {steps = 1, pretrained = ""}'
    )
    stages = ["--stage", "detector", "--stage", "slice_filter"]
    run(
        *PULMONODE,
        "train",
        "data",
        "--out",
        "model",
        "--preset",
        "paper",
        "--config",
        "short.toml",
        *stages,
        cwd=tmp_path,
    )
    assert len(load_stage(Detector, tmp_path / "model", CPU).net.backbone.body.layer3) == 23
    assert load_stage(SliceFilter, tmp_path / "model", CPU).net.classifier[-1].out_features == 2


@pytest.mark.skipif(bool(find_spec("torchvision")), reason="torchvision is installed")
def test_without_torchvision_the_preset_says_what_to_install():
    with pytest.raises(ModelError, match="`paper` extra"):
        build_stage(Detector, PAPER.detector)
