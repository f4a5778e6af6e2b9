import numpy as np
import pytest
import torch

from pulmonode.models.networks.acnn import RTReLU, unsharp_mask
from pulmonode.models.training.acnn import boost


def test_adaboost_follows_a_worked_example():
    alpha, weights = boost(np.full(10, 0.1), np.arange(10) >= 3)
    assert alpha == pytest.approx(0.5 * np.log(7 / 3))
    assert weights == pytest.approx([1 / 6] * 3 + [1 / 14] * 7)


def test_rt_relu_shifts_only_in_training():
    torch.manual_seed(0)
    x, layer = torch.ones(50, 50, 1, 1, 1), RTReLU(0.1)
    assert layer(x.clone()).std() == pytest.approx(0.1, abs=0.01)
    assert torch.equal(layer.eval()(torch.tensor([-1.0, 2.0])), torch.tensor([0.0, 2.0]))


def test_the_unsharp_mask_follows_the_papers_formula():
    x = torch.zeros(1, 2, 3, 3)
    x[0, 0, 1, 1] = 1
    assert unsharp_mask(x, 0.5)[0].tolist() == [[[0, -0.5, 0], [-0.5, 3, -0.5], [0, -0.5, 0]], [[0, 0, 0]] * 3]


def test_the_detector_reads_only_the_ranges_that_it_is_given(analyzer, small_chest):
    chest, detector = analyzer.pipeline.prepare(small_chest), analyzer.pipeline.finder.detector
    levels = [chest.fine.to_index(mark.center_lps_mm)[0] for mark in detector.find(chest, [range(100, 140)], 0)]
    assert levels[0] == pytest.approx(119, abs=2)  # The one ball in that range leads.
    assert all(97 < level < 143 for level in levels)
