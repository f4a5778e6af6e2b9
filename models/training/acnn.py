"""Train the A-CNN's members one after another, on AdaBoost's sample weights."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.sampling import sample
from pulmonode.models.imaging.volume import Bools, Floats
from pulmonode.models.networks.acnn import Acnn, Member
from pulmonode.models.networks.detector import Detector
from pulmonode.models.training.augment import BLOCK, pose, quarter_turn
from pulmonode.models.training.locations import Block, SampleLocation, Sites, false_marks, nodule_sites, pick
from pulmonode.models.training.loop import Run, fit

PUBLISHED_SIZES_MM = (5, 30)
_BATCH = 32
_MIN_LOGIT = -5.0
_FALSE_A_SCAN = 200
_FALSE_A_CUBE = 3
_IMPLANT_SHARE = 0.2


def boost(weights: Floats, right: Bools, rate: float = 1.0) -> tuple[float, Floats]:
    """One round of AdaBoost: a member's coefficient, and the sample weights for the next member."""
    error = np.clip(weights[~right].sum(), 1e-4, 0.499)
    alpha = 0.5 * float(np.log((1 - error) / error))
    raised = weights * np.exp(rate * alpha * np.where(right, -1, 1))
    return alpha, raised / raised.sum()


def train(run: Run, acnn: Acnn, detector: Detector, training: Dataset) -> None:
    sites, plain = Sites(training), acnn.config.as_published
    negatives, hardness = _negatives(run, detector, sites)
    positives = nodule_sites(training, PUBLISHED_SIZES_MM) if plain else sites.nodules + sites.masses
    if not positives:
        raise DataError("the published A-CNN needs nodules of {} to {} mm to train on".format(*PUBLISHED_SIZES_MM))
    samples = positives + negatives
    is_nodule = np.arange(len(samples)) < len(positives)
    # By default the classes start with equal shares of the weight, however many false marks there are.
    weights = np.concatenate([np.full(len(positives), 1 / len(positives)), hardness / hardness.sum()]) / 2
    if plain:
        weights = np.full(len(samples), 1 / len(samples))

    def block_of(at: int, rng: Generator) -> Block:
        if is_nodule[at] and sites.implants and not plain and rng.random() < _IMPLANT_SHARE:
            return sites.anywhere(rng, aerated=True).block(rng, pick(sites.implants, rng))
        return samples[at].block(rng, degraded=not plain)

    for number, member in enumerate(acnn.members):

        def loss_at(step: int, rng: Generator, member: Member = member, weights: Floats = weights) -> Tensor:
            chosen = rng.choice(len(samples), _BATCH, p=weights)
            logits = _logits(run, member, [block_of(at, rng) for at in chosen], rng, plain)
            return F.binary_cross_entropy_with_logits(logits, torch.from_numpy(is_nodule[chosen]).to(logits))

        fit(run, f"{acnn.name}-{number + 1}", member, acnn.config, loss_at)
        alpha, weights = boost(weights, _verdicts(run, member, samples, plain) == is_nodule, acnn.config.boost_rate)
        acnn.alphas[number] = alpha
    acnn.eval()


def _negatives(run: Run, detector: Detector, sites: Sites) -> tuple[list[SampleLocation], Floats]:
    """The detector's false marks, each with a weight that grows with its score."""
    cases = sites.scans + sites.cubes
    negatives, logits = [], []
    for done, case in enumerate(cases, 1):
        with run.autocast():
            marks = false_marks(detector, case, _MIN_LOGIT)[: _FALSE_A_SCAN if case.kind == "scan" else _FALSE_A_CUBE]
        negatives += [SampleLocation(case, mark.center_lps_mm, mark.mass) for mark in marks]
        logits += [mark.logit for mark in marks]
        run.progress("collecting false marks", done, len(cases))
    if not negatives:
        raise DataError("the detector makes no false marks on the training scans, so the A-CNN has nothing to learn")
    return negatives, np.exp(0.6 * np.minimum(logits, -1))


def _logits(run: Run, member: Member, blocks: list[Block], rng: Generator, plain: bool) -> Tensor:
    """Large patches are sampled on the network's device. Small ones are quicker to sample first and move once."""
    size, patches = member.config.size, []
    for block in blocks:
        matrix = (quarter_turn(rng) if plain else pose(rng)) * member.config.field_mm / size
        hu = block.hu.to(run.device) if size > BLOCK else block.hu
        patches.append(sample(hu, block.focus + rng.normal(0, 0.7, 3), matrix, (size,) * 3))
    with run.autocast():
        logits: Tensor = member(torch.stack(patches))
    return logits


@torch.inference_mode()
def _verdicts(run: Run, member: Member, samples: list[SampleLocation], plain: bool) -> Bools:
    """Whether the member takes each sample for a nodule, in a pose that it has not memorised."""
    rng = np.random.default_rng(run.seed)
    torch.manual_seed(run.seed)
    verdicts = []
    for start in range(0, len(samples), _BATCH):
        blocks = [site.block(rng, degraded=not plain) for site in samples[start : start + _BATCH]]
        verdicts.append((_logits(run, member, blocks, rng, plain) > 0).cpu().numpy())
    return np.concatenate(verdicts)
