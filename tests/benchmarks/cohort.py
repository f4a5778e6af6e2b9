"""The memory of `analyze` on a photon-counting chest and on cohorts, and how soon a cohort's first result comes.

python -m tests.benchmarks.cohort [--studies 40] [--scratch FOLDER]

The chest is 1024 x 1024 x 1,500, and takes 3.2 GB in the scratch folder.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from pulmonode.plugin.demo import phantom
from tests.benchmarks.measure import command
from tests.support import PULMONODE, read_findings, save

LARGE_SLICES = 1500


def write_large_chest(folder):
    """The phantom, with each pixel repeated."""
    volume = phantom.chest(pixels=256, step_mm=280 / 300)
    (image,) = phantom.slices(volume.crop(np.s_[0:1, 0:256, 0:256]))
    step_mm = volume.spacing_mm[0] / 5
    image.PixelSpacing = [round(volume.spacing_mm[1] / 4, 6)] * 2
    image.SliceThickness = round(step_mm, 6)
    folder.mkdir()
    for index in range(LARGE_SLICES):
        image.set_pixel_data(volume.hu[index // 5].repeat(4, 0).repeat(4, 1), "MONOCHROME2", 16)
        image.ImagePositionPatient[2] = round(index * step_mm - 140, 4)
        image.InstanceNumber = index + 1
        image.save_as(folder / f"IM{index}", enforce_file_format=True)


def main(studies: int = 40, scratch: Path | None = None):
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        root = Path(name)
        write_large_chest(root / "large")
        seconds, peak_mb = command(*PULMONODE, "analyze", root / "large", "--out", root / "out")
        (findings,) = read_findings(root / "out").values()
        outcome = f"{findings['status']}, {len(findings['nodules'])} nodules"
        print(f"1024 x 1024 x {LARGE_SLICES}: {outcome}, {seconds:.0f} s, {peak_mb:.0f} MB")

        volume = phantom.chest(pixels=256, step_mm=2.5)
        for number in range(studies):
            images = phantom.slices(volume)
            for image in images:
                image.PatientID = str(number)
            save(images, root / "cohort" / f"{number:04}")
        for count in (studies // 8, studies):
            out = root / f"out{count}"
            started = time.time()
            seconds, peak_mb = command(*PULMONODE, "analyze", *sorted(root.glob("cohort/*"))[:count], "--out", out)
            first_s = min(path.stat().st_mtime for path in out.glob("*/findings.json")) - started
            print(f"{count} studies: first result after {first_s:.1f} s, all after {seconds:.0f} s, {peak_mb:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
