"""Time volume to findings on a GPU: python -m tests.benchmarks.gpu [--monai] SCAN.npz...

Each file has `hu` and its `affine`. --monai needs monai and torchvision, and also times its RetinaNet on the same card.
"""

import argparse
import json
import time
from statistics import median

import numpy as np
import torch
from torch.nn import functional as F

from pulmonode.models.imaging.lobes import ChestLobes
from pulmonode.models.imaging.sampling import CPU
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.networks.stage import SHIPPED
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer

RUNS = 6
MONAI_WINDOW_SLICES = 192


def find(pipeline, volume):
    timer = Timer()
    with timer("total"):
        with timer("prepare"):
            chest = pipeline.prepare(volume)
        nodules = pipeline.nodules(volume, chest, pipeline.min_score, timer)
        with timer("lobes"):
            lobes = ChestLobes(chest)
            for nodule in nodules:
                lobes.place(nodule.center_lps_mm)
    return nodules, timer.seconds


@torch.inference_mode()
def monai_seconds(volume):
    """Resampling on the card and the network in half precision, with no overlap of windows and no decoding of boxes."""
    from tests.benchmarks import monai_retinanet as baseline

    network = baseline.build_network().cuda()
    length_mm = (np.array(volume.hu.shape) * volume.spacing_mm)[::-1]
    size = np.ceil(length_mm / baseline.SPACING_MM / baseline.SIZE_MULTIPLE).astype(int) * baseline.SIZE_MULTIPLE
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        hu = torch.from_numpy(volume.hu).cuda().permute(2, 1, 0).float().clamp(baseline.LOW_HU, baseline.HIGH_HU)
        scan = F.interpolate(hu[None, None], size.tolist(), mode="trilinear")
        with torch.autocast("cuda"):
            for window in scan.split(MONAI_WINDOW_SLICES, dim=4):
                network((window - baseline.LOW_HU) / (baseline.HIGH_HU - baseline.LOW_HU))
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def describe(nodule):
    return f"{nodule.score:.3f} {nodule.center_lps_mm.round(1)} {nodule.measures.volume_mm3:.0f};"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+")
    parser.add_argument("--monai", action="store_true")
    arguments = parser.parse_args()
    on_gpu = Pipeline.load(SHIPPED, torch.device("cuda"))
    on_cpu = Pipeline.load(SHIPPED, CPU)
    volumes = {path: Volume(**np.load(path)) for path in arguments.scans}
    for path, volume in volumes.items():
        (nodules, first), *later = (find(on_gpu, volume) for _ in range(RUNS))
        seconds = {step: round(median(run[step] for _, run in later), 3) for step in first}
        print(json.dumps({"scan": path, "slices": len(volume.hu), "first_s": round(first["total"], 3), **seconds}))
        print("  gpu", *map(describe, nodules))
        print("  cpu", *map(describe, find(on_cpu, volume)[0]))
    print(torch.cuda.get_device_name(), f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    if arguments.monai:
        for path, volume in volumes.items():
            print(json.dumps({"scan": path, "monai_s": round(monai_seconds(volume), 3)}))


if __name__ == "__main__":
    main()
