"""The papers' experiments: python -m tests.benchmarks.papers EXPERIMENT DATASET ARGUMENT... Each prints JSON.

filter RATIO|leaky STEPS BATCH [RESNET18]
    trains the filter, split by patient at a ratio of negatives, or split by slice as in the paper; it is AlexNet from
    scratch, or ResNet-18 from a file of weights
detector MODEL
    scores a model's detector with and without its slice filter
fusion MODEL...
    scores each model's CNNs and their fusion, on the shipped detector's marks
"""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torchvision.models import resnet18

from pulmonode.models.data.dataset import load
from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.composite import composites
from pulmonode.models.networks.acnn import Acnn, fuse
from pulmonode.models.networks.detector import Detector, best_first
from pulmonode.models.networks.forms import load_stage
from pulmonode.models.networks.paper.alexnet import AlexNetFilter
from pulmonode.models.networks.paper.images import pretrained_weights
from pulmonode.models.networks.slice_filter import SliceFilter, lung_slices
from pulmonode.models.networks.stage import SHIPPED, pick_device
from pulmonode.models.presets import PRESETS, Preset
from pulmonode.models.training import slices
from pulmonode.models.training.acnn import PUBLISHED_SIZES_MM
from pulmonode.models.training.loop import Run

DEVICE = pick_device("auto")
FOLD = 7


class ResNetFilter(AlexNetFilter):
    def network(self):
        return resnet18(num_classes=2)

    def initialise(self):
        weights = pretrained_weights(self.config.pretrained, "resnet18")
        self.net.load_state_dict(weights | self.net.fc.state_dict(prefix="fc."))

    def rate_factor(self, name):
        return super().rate_factor(name.replace("fc.", "classifier.6."))


def validation_cases(data):
    """The untouched held-out scans, then copies of them with the held-out cubes set in."""
    validation = data.split(FOLD)[1]
    cubes = [cube for cube in validation.cubes if cube.series not in {scan.series for scan in validation.scans}]
    return validation.scans, [case for case, _ in composites(cubes, validation.scans)]


def sensitivities(cases, whole, rows, sizes_mm=(0, np.inf)):
    """`rows` has (x, y, z, score) for each case. False marks count on the first `whole`."""
    scored = [froc.score_scan(own, case.labels) for own, case in zip(rows, cases, strict=True)]
    diameters_mm = np.concatenate([case.labels.nodules[:, 3] for case in cases])
    scores = np.concatenate([one.nodule_scores for one in scored])[
        (diameters_mm >= sizes_mm[0]) & (diameters_mm <= sizes_mm[1])
    ]
    false = [one.false_scores for one in scored[:whole]]
    found = froc.sensitivities(scores, false)
    return {
        "nodules": len(scores),
        "sensitivity": found.round(3).tolist(),
        "mean": round(found.mean(), 3),
        "found_over_0": int((scores > 0).sum()),
        "false_over_0": int((np.concatenate(false) > 0).sum()),
    }


def as_rows(marks, scores):
    return np.reshape([[*mark.center_lps_mm, score] for mark, score in zip(marks, scores, strict=True)], (-1, 4))


def filter_experiment(data, ratio, steps, batch, pretrained=""):
    (training, validation), rng = data.split(FOLD), np.random.default_rng(0)
    if ratio == "leaky":
        labelled = [scan for scan in data.scans if scan.fold >= 0]
        four, others = labelled[:4], labelled[4:]
        both = slices.positives(data), slices.negatives(four, lungs_only=False)
        shuffled = [[own[at] for at in rng.permutation(len(own))] for own in both]
        (with_nodule, test_with), (without, test_without) = (
            (own[: len(own) * 7 // 10], own[len(own) * 7 // 10 :]) for own in shuffled
        )
        tests = {"positives": [hu for hu, _ in test_with], "negatives of the same four": test_without}
        tests["negatives of other patients"], ratio = slices.negatives(others), 1
    else:
        with_nodule, without = slices.positives(training), slices.negatives(training.scans)
        scans, pasted = validation_cases(data)
        in_scans = slices.positives(replace(validation, cases=scans + pasted))
        tests = {"positives": [hu for hu, _ in slices.positives(replace(validation, cases=validation.slices))]}
        tests |= {"positives in the held-out scans": [hu for hu, _ in in_scans], "negatives": slices.negatives(scans)}
    config = replace(
        PRESETS[Preset.PAPER].slice_filter,
        steps=int(steps),
        batch=int(batch),
        pretrained=pretrained,
        negatives_a_positive=float(ratio),
    )
    torch.manual_seed(0)
    (net := (ResNetFilter if pretrained else AlexNetFilter)(config)).initialise()
    with tempfile.TemporaryDirectory() as scratch:
        slices.train_filter(Run(Path(scratch), DEVICE, mixed_precision=True), net.place(DEVICE), with_nodule, without)
    with torch.inference_mode():
        flagged = {
            name: f"{(net.in_batches(net, net.resized(own)) > 0).sum()} of {len(own)}" for name, own in tests.items()
        }
    return {"trained on": [len(with_nodule), len(without)], "called positive": flagged}


def detector_experiment(data, model):
    scans, pasted = validation_cases(data)
    detector, chooser = (
        load_stage(stage, Path(model), DEVICE).optimize_for_inference() for stage in (Detector, SliceFilter)
    )
    figures = {}
    for name, choose in {
        "without filter": lambda chest: [range(len(chest.fine.hu))],
        "with filter": chooser.ranges,
    }.items():
        rows, seconds, read = [], [], 0
        for case in scans + pasted:
            start = time.perf_counter()
            levels = [level for span in choose(case.chest) for level in span]
            if case in pasted:  # Only its nodules are scored, so only their slices are read.
                middles, reach = case.volume.to_index(case.labels.nodules[:, :3])[:, 0], case.labels.nodules[:, 3] / 2
                levels = [level for level in levels if (abs(level - middles) <= reach + 1).any()]
            marks = detector.find(case.chest, [range(level, level + 1) for level in levels])
            rows.append(as_rows(marks, [mark.logit for mark in marks]))
            if case in scans:
                seconds.append(time.perf_counter() - start)
                read += int(np.isin(lung_slices(case.chest), levels).sum())
        figures[name] = sensitivities(scans + pasted, len(scans), rows)
        figures[name] |= {"slices read": read, "mean_s": round(float(np.mean(seconds)), 1)}
    return figures


def fusion_experiment(data, *models):
    scans, pasted = validation_cases(data)
    cases, detector, figures = scans + pasted, Detector.load(SHIPPED, DEVICE).optimize_for_inference(), {}
    marks = [best_first(detector.find(case.chest, [range(len(case.volume.hu))]))[: froc.MAX_MARKS] for case in cases]
    for model in models:
        acnn = Acnn.load(Path(model), DEVICE).optimize_for_inference()
        logits = [acnn.member_logits(case.chest, own, acnn.views) for case, own in zip(cases, marks, strict=True)]
        alphas = acnn.alphas.float().cpu().numpy()
        scores = {f"CNN-{at + 1}": [own[:, at] for own in logits] for at in range(len(alphas))}
        scores |= {name: [fuse(own, alphas, name == "vote") for own in logits] for name in ("vote", "mean logit")}
        figures[model] = {"alphas": alphas.round(3).tolist()} | {
            name: sensitivities(cases, len(scans), map(as_rows, marks, own), PUBLISHED_SIZES_MM)
            for name, own in scores.items()
        }
    return figures


if __name__ == "__main__":
    experiment = {"filter": filter_experiment, "detector": detector_experiment, "fusion": fusion_experiment}[
        sys.argv[1]
    ]
    print(json.dumps(experiment(load(Path(sys.argv[2])), *sys.argv[3:])))
