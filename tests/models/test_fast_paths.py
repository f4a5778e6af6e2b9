"""Each quick way gives what the plain way gives. This file needs no DICOM package, so it runs on any GPU host."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from pulmonode.models.imaging.morphology import dilate, erode, geodesic_dilate
from pulmonode.models.imaging.sampling import CPU, Voxels, cut, patches, sample
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.networks import int8
from pulmonode.models.networks.acnn import Acnn
from pulmonode.models.networks.detector import Detector
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.networks.stage import SHIPPED
from pulmonode.models.networks.tiling import tiles
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer

seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def chest():
    """Two boxes of lung with a ball each, in a block of tissue."""
    hu = np.zeros((120, 150, 220), np.float32)
    hu[10:110, 20:130, 20:95] = hu[10:110, 20:130, 125:200] = -850
    for center, radius in (((50, 60, 55), 7), ((70, 90, 160), 4)):
        hu[np.linalg.norm(np.moveaxis(np.indices(hu.shape), 0, -1) - center, axis=-1) < radius] = 30
    noisy = ndimage.gaussian_filter(hu + np.random.default_rng(0).normal(0, 60, hu.shape), 0.7)
    return Volume(noisy.astype(np.int16), np.eye(4)[:, [2, 1, 0, 3]])


@given(seeds, st.integers(0, 7))
def test_masks_grow_and_shrink_as_in_scipy(seed, reach):
    rng = np.random.default_rng(seed)
    sparse, dense = rng.random((2, *rng.integers(1, 24, 3))) < np.reshape([0.002, 0.7], (2, 1, 1, 1))
    assert np.array_equal(dilate(sparse, reach), ndimage.maximum_filter(sparse, 2 * reach + 1))
    assert np.array_equal(erode(dense, (0, 1, 1)), ndimage.minimum_filter(dense, (1, 3, 3)))
    assert np.array_equal(geodesic_dilate(sparse, dense, 4), ndimage.binary_dilation(sparse, iterations=4, mask=dense))


@given(seeds)
def test_tiles_cover_the_region_in_the_ranges_exactly_once(seed):
    rng = np.random.default_rng(seed)
    region = dilate(rng.random((70, 60, 90)) < 2e-5, int(rng.integers(12)))
    ends = np.sort(rng.choice(211, 4, replace=False)).tolist()
    counts, wanted = np.zeros((210, 180, 270), np.uint8), np.zeros((210, 1, 1), bool)
    for box in tiles(region, ranges := [range(*ends[:2]), range(*ends[2:])], 5):
        counts[box] += 1
    wanted[[*ranges[0], *ranges[1]]] = True
    assert (counts <= wanted).all()
    assert counts[region.repeat(3, 0).repeat(3, 1).repeat(3, 2) & wanted].all()


@given(seeds)
def test_a_cut_mirrors_and_a_patch_interpolates(seed):
    rng = np.random.default_rng(seed)
    hu, first = rng.integers(-1000, 1000, (9, 30, 31)).astype(np.int16), rng.integers(-12, 20, 3)
    box = tuple(slice(40 + at, 56 + at) for at in first)
    assert np.array_equal(cut(torch.from_numpy(hu), first, 16), np.pad(hu, 40, "symmetric")[box])
    center = rng.uniform(0, 9, 3)
    plain = sample(torch.from_numpy(np.pad(hu, 40, "symmetric")), center + 40, np.eye(3) * 13 / 8, (8, 8, 8))
    assert torch.allclose(patches([(Voxels(torch.from_numpy(hu), np.eye(4)), center)], 13, 8)[0], plain, atol=0.1)


@torch.inference_mode()
def test_integers_give_the_logits_of_floats(chest):
    cubes = torch.stack([cut(Voxels.of(chest).hu, first, 40) for first in ((30, 40, 35), (50, 70, 140), (0, 0, 0))])
    runs = {
        Detector: lambda net: net(cubes)[:, 0].amax((1, 2, 3)),
        SliceFilter: lambda net: net(cubes[:, 17:24:3]),
        Acnn: lambda net: torch.stack([member(cubes[:, 8:32, 8:32, 8:32]) for member in net.members]),
    }
    for stage, logits in runs.items():
        exact, quick = stage.load(SHIPPED, CPU).fuse_batch_norm(), stage.load(SHIPPED, CPU).optimize_for_inference()
        assert torch.allclose(logits(quick), logits(exact), atol=0.5, rtol=0.05), stage.name


def test_adding_bytes_stops_at_the_top_and_pooling_rounds_up():
    skip = torch.full((1, 2, 2, 2, 2), 200, dtype=torch.uint8).contiguous(memory_format=torch.channels_last_3d)
    added = int8.Merge()(torch.tensor([50, 99], dtype=torch.uint8).view(1, 2, 1, 1, 1), skip)
    assert added.flatten().tolist() == [250] * 8 + [255] * 8
    x = torch.randint(255, (2, 3, 5, 6, 7), generator=torch.Generator().manual_seed(0))
    assert torch.equal(int8.Pool()(x.byte()).float(), torch.max_pool3d(x.float(), 2, ceil_mode=True))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_cpus_findings(chest):
    pipelines = [Pipeline.load(SHIPPED, device) for device in (CPU, torch.device("cuda"))]
    on_cpu, on_cuda = (pipeline.nodules(chest, pipeline.prepare(chest), 0.5, Timer()) for pipeline in pipelines)
    assert len(on_cpu) == 2
    for ours, theirs in zip(
        *(sorted(found, key=lambda one: one.measures.volume_mm3) for found in (on_cpu, on_cuda)), strict=True
    ):
        assert theirs.score == pytest.approx(ours.score, abs=0.01)
        assert theirs.center_lps_mm == pytest.approx(ours.center_lps_mm, abs=0.5)
        assert theirs.measures.volume_mm3 == pytest.approx(ours.measures.volume_mm3, rel=0.05)
