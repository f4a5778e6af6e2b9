"""Time volume to findings on a GPU: python -m tests.benchmarks.gpu SCAN.npz... Each has `hu` and its `affine`."""

import json
import sys
from statistics import median

import numpy as np
import torch

from pulmonode.models.imaging.lungs import prepare
from pulmonode.models.imaging.sampling import CPU
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.networks.stage import SHIPPED
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer


def find(pipeline, volume):
    timer = Timer()
    with timer("total"):
        with timer("prepare"):
            chest = prepare(volume, pipeline.device)
        nodules = pipeline.nodules(volume, chest, pipeline.min_score, timer)
    return nodules, timer.seconds


def main(paths):
    on_gpu, on_cpu = (Pipeline.load(SHIPPED, device) for device in (torch.device("cuda"), CPU))
    for path in paths:
        volume = Volume(**np.load(path))
        (_, first), *later = (find(on_gpu, volume) for _ in range(6))
        seconds = {step: round(median(own[step] for _, own in later), 3) for step in first}
        print(json.dumps({"scan": path, "slices": len(volume.hu), "first_s": round(first["total"], 3), **seconds}))
        for name, nodules in (("gpu", later[0][0]), ("cpu", find(on_cpu, volume)[0])):
            print(
                f"  {name}",
                *(f"{one.score:.3f} {one.center_lps_mm.round(1)} {one.measures.volume_mm3:.0f};" for one in nodules),
            )
    print(torch.cuda.get_device_name(), f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main(sys.argv[1:])
