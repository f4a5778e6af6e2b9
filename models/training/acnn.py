"""Train the A-CNN's members one after another, on AdaBoost's sample weights."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Case, Dataset
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.sampling import as_tensor
from pulmonode.models.imaging.volume import Bools, Floats
from pulmonode.models.networks.acnn import Acnn, Member
from pulmonode.models.networks.detector import Detector
from pulmonode.models.training.augment import poses, quarter_turns, resample
from pulmonode.models.training.blocks import BlockCutter, Sample, added_nodule
from pulmonode.models.training.drawn_nodules import DrawnNodule
from pulmonode.models.training.locations import Locations, SampleLocation, nodule_locations
from pulmonode.models.training.loop import Run, fit
from pulmonode.models.training.mining import false_marks

PUBLISHED_SIZES_MM = (5, 30)
_MIN_LOGIT = -6.0
_FALSE_PER_SCAN = 200
_FALSE_PER_CUBE = 3
_DRAWN_SHARE = 0.12
_PASTED_SHARE = 0.26


def boost(weights: Floats, right: Bools, rate: float = 1.0) -> tuple[float, Floats]:
    """One round of AdaBoost: a member's coefficient, and the sample weights for the next member."""
    error = np.clip(weights[~right].sum(), 1e-4, 0.499)
    alpha = 0.5 * float(np.log((1 - error) / error))
    raised = weights * np.exp(rate * alpha * np.where(right, -1, 1))
    return alpha, raised / raised.sum()


def train(run: Run, acnn: Acnn, detector: Detector, training: Dataset) -> None:
    config = acnn.config
    locations = Locations(training)
    cutter = BlockCutter(run.device)
    negatives, hardness = _negatives(run, detector, locations, other_protocols=not config.as_published)
    positives = nodule_locations(training, PUBLISHED_SIZES_MM) if config.as_published else locations.nodules
    if not positives:
        raise DataError("the published A-CNN needs nodules of {} to {} mm to train on".format(*PUBLISHED_SIZES_MM))
    samples = [Sample(location) for location in positives + negatives]
    is_nodule = np.arange(len(samples)) < len(positives)
    if config.as_published:
        weights = np.full(len(samples), 1 / len(samples))
    else:  # The classes start with equal shares of the weight, however many false marks there are.
        weights = np.concatenate([np.full(len(positives), 1 / len(positives)), hardness / hardness.sum()]) / 2

    def sample_for(index: int, rng: Generator) -> Sample:
        """Pasted and drawn nodules take some of the real ones' turns."""
        kind = rng.random() if is_nodule[index] and not config.as_published else 1
        if kind < _DRAWN_SHARE:
            return added_nodule(locations, DrawnNodule.random(rng), rng)
        if kind < _DRAWN_SHARE + _PASTED_SHARE and locations.has_outlined:
            return added_nodule(locations, locations.outlined(rng), rng)
        return samples[index]

    def logits_of(member: Member, batch: list[Sample], rng: Generator) -> Tensor:
        blocks = cutter.batch(batch, rng, degraded=not config.as_published)
        size = member.config.size
        turns = (quarter_turns if config.as_published else poses)(rng, len(batch))
        centers = blocks.focus + rng.normal(0, 0.7, (len(batch), 3))
        patches = resample(blocks.hu, centers, turns * member.config.field_mm / size, (size, size, size))
        with run.autocast():
            logits: Tensor = member(patches)
        return logits

    @torch.no_grad()
    def verdicts_of(member: Member) -> Bools:
        """Whether the member takes each sample for a nodule, in a pose that it has not memorised."""
        rng = np.random.default_rng(run.seed)
        torch.manual_seed(run.seed)
        batches = (samples[start : start + config.samples] for start in range(0, len(samples), config.samples))
        return (torch.cat([logits_of(member, batch, rng) for batch in batches]) > 0).cpu().numpy()

    for number, member in enumerate(acnn.members):

        def loss_at(step: int, rng: Generator, member: Member = member, weights: Floats = weights) -> Tensor:
            chosen = rng.choice(len(samples), config.samples, p=weights)
            logits = logits_of(member, [sample_for(index, rng) for index in chosen], rng)
            return F.binary_cross_entropy_with_logits(logits, as_tensor(is_nodule[chosen], run.device))

        fit(run, f"{acnn.name}-{number + 1}", member, config, loss_at)
        alpha, weights = boost(weights, verdicts_of(member) == is_nodule, config.boost_rate)
        acnn.alphas[number] = alpha
    acnn.eval()


def _negatives(
    run: Run, detector: Detector, locations: Locations, other_protocols: bool
) -> tuple[list[SampleLocation], Floats]:
    """The detector's false marks, each with a weight that grows with its score."""
    rng = np.random.default_rng(run.seed)
    readings: list[tuple[Case, Generator | None]] = [(case, None) for case in locations.scans + locations.cubes]
    if other_protocols:
        readings += [(scan, rng) for scan in locations.scans]
    negatives = []
    logits = []
    for done, (case, protocol) in enumerate(readings, 1):
        with run.autocast():
            marks = false_marks(detector, case, _MIN_LOGIT, protocol)
        for mark in marks[: _FALSE_PER_SCAN if case.kind == "scan" else _FALSE_PER_CUBE]:
            negatives.append(SampleLocation(case, mark.center_lps_mm))
            logits.append(mark.logit)
        run.progress("collecting false marks", done, len(readings))
    if not negatives:
        raise DataError("the detector makes no false marks on the training scans, so the A-CNN has nothing to learn")
    return negatives, np.exp(0.6 * np.minimum(logits, -1))
