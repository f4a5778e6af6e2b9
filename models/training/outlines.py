"""Train the segmenter and the type classifier on the readers' consensus."""

from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import ndtr
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import TEXTURE_CUTS, Dataset, Outlined
from pulmonode.models.data.implants import BLOCK
from pulmonode.models.imaging.measure import TYPES
from pulmonode.models.imaging.sampling import as_tensor, sample
from pulmonode.models.imaging.volume import Floats, Volume, upright
from pulmonode.models.networks.segmenter import SIZE, Segmenter, field_mm
from pulmonode.models.networks.texture import SPICULATED_RATING, Texture
from pulmonode.models.training.augment import poses, resample
from pulmonode.models.training.blocks import BlockCutter, Sample, added_nodule
from pulmonode.models.training.drawn_nodules import DrawnNodule
from pulmonode.models.training.locations import Locations, SampleLocation, pick
from pulmonode.models.training.loop import Run, fit

_SHAPE = (SIZE, SIZE, SIZE)
_CLEAR_OF_PLEURA = 1.3  # In radii. An added nodule's outline and type hold only if it lies in lung.
_READER_SPREAD = 0.6  # Of one reader's rating, on the scale of 1 to 5.

Example = tuple[Sample, Outlined | DrawnNodule]


class _Examples:
    """Outlined nodules in their own surroundings where a cube or a scan shows them, and else pasted into lung."""

    def __init__(self, training: Dataset) -> None:
        self.locations = Locations(training)
        self.in_context = {
            outlined: Sample(SampleLocation(case, outlined.center_lps_mm))
            for case, _, outlined in training.outlined_in_context()
        }

    def of(self, nodule: Outlined | DrawnNodule, rng: Generator, pasted_share: float) -> Example:
        if isinstance(nodule, Outlined) and nodule in self.in_context and rng.random() >= pasted_share:
            return self.in_context[nodule], nodule
        return added_nodule(self.locations, nodule, rng, _CLEAR_OF_PLEURA), nodule


def train_segmenter(run: Run, segmenter: Segmenter, training: Dataset) -> None:
    examples = _Examples(training)
    in_context = list(examples.in_context)
    cutter = BlockCutter(run.device)
    count = segmenter.config.samples

    @cache
    def outline_cube(nodule: Outlined) -> Tensor:
        return _outline_cube(nodule).to(run.device)

    def draw(rng: Generator) -> Example:
        kind = rng.random()
        if kind < 0.06:
            return examples.of(DrawnNodule.random(rng, solid_share=0), rng, 1)
        if kind < 0.3 and examples.locations.has_outlined:
            return examples.of(examples.locations.outlined(rng), rng, pasted_share=0.5)
        return examples.of(pick(in_context, rng), rng, pasted_share=0)

    def loss_at(step: int, rng: Generator) -> Tensor:
        samples, nodules = zip(*(draw(rng) for _ in range(count)), strict=True)
        blocks = cutter.batch(list(samples), rng)
        # A mark is off in place and size as the detector's are.
        diameters_mm = np.array([nodule.diameter_mm for nodule in nodules])
        fields_mm = np.array([field_mm(size) for size in diameters_mm * np.exp(rng.normal(0, 0.17, count))])
        matrices = poses(rng, count, max_zoom=1.1) * fields_mm[:, None, None] / SIZE
        shifts = rng.normal(0, 0.4 + 0.04 * diameters_mm[:, None], (count, 3))
        images = resample(blocks.hu, blocks.focus + shifts, matrices, _SHAPE)

        cubes = []
        centers = blocks.focus + shifts
        for row, nodule in enumerate(nodules):
            if isinstance(nodule, Outlined):
                cubes.append(outline_cube(nodule))
                centers[row] = (BLOCK - 1) / 2 + shifts[row] / _outline_step_mm(nodule)
                matrices[row] /= _outline_step_mm(nodule)
            else:
                cubes.append(blocks.drawn_outlines[row].half())
        truth = resample(torch.stack(cubes).float(), centers, matrices, _SHAPE, outside="zeros")

        with run.autocast():
            logits = segmenter(images)
        chance = logits.sigmoid()
        # With squares below the line, the best answer to a partly filled voxel is its share.
        dice: Tensor = 2 * (chance * truth).sum((1, 2, 3)) / (chance**2 + truth**2).sum((1, 2, 3))
        return 5 * F.binary_cross_entropy_with_logits(logits, truth) - dice.mean() + 1

    fit(run, segmenter.name, segmenter, segmenter.config, loss_at)


def train_texture(run: Run, texture: Texture, training: Dataset) -> None:
    """The types come at their true frequencies. A nodule's turns grow with its readers, whose mean is then surer."""
    examples = _Examples(training)
    by_readers = [nodule for nodule in training.outlined for _ in range(min(nodule.readers, 3))]
    cutter = BlockCutter(run.device)
    count = texture.config.samples

    def draw(rng: Generator) -> Example:
        nodule = DrawnNodule.random(rng, solid_share=0.6) if rng.random() < 0.12 else pick(by_readers, rng)
        return examples.of(nodule, rng, pasted_share=0.4)

    def loss_at(step: int, rng: Generator) -> Tensor:
        samples, nodules = zip(*(draw(rng) for _ in range(count)), strict=True)
        blocks = cutter.batch(list(samples), rng)
        fields_mm = np.array([field_mm(nodule.diameter_mm * np.exp(rng.normal(0, 0.12))) for nodule in nodules])
        matrices = poses(rng, count, max_zoom=1.1) * fields_mm[:, None, None] / SIZE
        images = resample(blocks.hu, blocks.focus + rng.normal(0, 0.5, (count, 3)), matrices, _SHAPE)
        with run.autocast():
            logits = texture(images, as_tensor(fields_mm, run.device))
        truth = as_tensor(np.array([_ratings(nodule) for nodule in nodules]), run.device)
        spiculation = torch.stack([torch.zeros_like(logits.spiculated), logits.spiculated], 1)
        answers = torch.cat([part.log_softmax(1) for part in (logits.type, spiculation, logits.calcification)], 1)
        return -(truth * answers).sum(1).mean()

    fit(run, texture.name, texture, texture.config, loss_at)


def _outline_step_mm(nodule: Outlined) -> float:
    return field_mm(nodule.diameter_mm) * 1.1 / BLOCK


def _outline_cube(nodule: Outlined) -> Tensor:
    """The outline on an upright grid about its centre, finer for a smaller nodule."""
    mask = upright(Volume(nodule.mask.astype(np.int16), nodule.volume.affine))
    matrix = np.diag(_outline_step_mm(nodule) / mask.spacing_mm)
    return sample(as_tensor(mask.hu), mask.to_index(nodule.center_lps_mm), matrix, (BLOCK,) * 3, "zeros").half()


def _ratings(nodule: Outlined | DrawnNodule) -> Floats:
    """The probabilities of the three types, of no spiculation and some, and of the three kinds of calcification.

    What nobody rated is all zeros, and so adds no loss.
    """
    ratings = np.zeros(8)
    if isinstance(nodule, DrawnNodule):
        ratings[TYPES.index(nodule.type)] = 1
        return ratings
    spread = _READER_SPREAD / np.sqrt(nodule.readers)
    ratings[:3] = np.diff([0, *ndtr((np.array(TEXTURE_CUTS) - nodule.texture) / spread), 1])
    if nodule.spiculation is not None:
        spiculated = ndtr((nodule.spiculation - SPICULATED_RATING) / spread)
        ratings[3:5] = 1 - spiculated, spiculated
    if nodule.calcification is not None:
        ratings[5:] = nodule.calcification
    return ratings
