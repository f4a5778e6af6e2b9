"""Lobes, coverage and masses on the public scans: python -m tests.benchmarks.anatomy IMAGES

IMAGES is as in docs/model-card.md. The lobe maps are for validation only.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from pulmonode.dicom_node.series.files import find_series, walk
from pulmonode.models.data.prepare import read_image
from pulmonode.models.imaging.lobes import LungLobes
from pulmonode.models.imaging.lungs import SIDES
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.analyzer import load_analyzer
from pulmonode.plugin.analysis.series_selection import select
from pulmonode.plugin.config.settings import Settings

LOBES = {4: "RUL", 5: "RML", 6: "RLL", 7: "LUL", 8: "LLL"}


def share_in_correct_lobe(chest, lobe_map):
    is_right = []
    for side in SIDES:
        points = np.argwhere(chest.sides == side).astype(float)
        voxels = lobe_map.to_index(chest.coarse.to_lps(points)).round().astype(int)
        labels = lobe_map.hu[tuple(voxels.clip(0, np.array(lobe_map.hu.shape) - 1).T)]
        given = LungLobes(chest, side).lobes(points)
        is_right += [LOBES[label] == lobe for label, lobe in zip(labels.tolist(), given, strict=True) if label in LOBES]
    return np.mean(is_right)


def main(images):
    analyzer = load_analyzer(Settings(data_dir=images))
    maps = {row["seriesuid"]: row["mask"] for row in csv.DictReader((images / "lobes/index.csv").open())}
    for group in ("lidc", "chest", "outside", "tumours", "awkward"):
        for folder in sorted((images / group).iterdir()):
            for study in find_series(walk([folder])).studies.values():
                selection = select(study, Timer(), analyzer.rules, analyzer.pipeline)
                scan = selection.scan
                if not scan:
                    print(folder.name, *{str(refusal.reason) for refusal in selection.excluded_series.values()})
                    continue
                findings = analyzer.analyze(scan, Timer()).findings
                large = [f"{n.mean_diameter_mm:.0f} mm {n.kind}" for n in findings.nodules if n.mean_diameter_mm > 20]
                lungs = "whole" if findings.lungs_whole else "partial"
                print(folder.name, lungs, f"{len(findings.nodules)} marks", large, findings.unassessed, flush=True)
                if scan.series.uid in maps:
                    lobe_map = read_image(images / "lobes" / maps[scan.series.uid])
                    print(f"  in the correct lobe: {share_in_correct_lobe(scan.chest, lobe_map):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
