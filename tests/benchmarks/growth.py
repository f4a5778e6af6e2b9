"""Score the comparison on simulated pairs of real scans: python -m tests.benchmarks.growth DATASET [PAIRS [SEED]]

Each pair is a validation scan with nine validation nodules set into it. One is left out of the earlier scan and one
out of the later, and every other one of the rest doubles its volume in a year. The scans go through DICOM files.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np

from pulmonode.models.data.dataset import load
from pulmonode.models.evaluation.composite import composites
from pulmonode.plugin.analysis.analyzer import load_analyzer
from pulmonode.plugin.config.logs import silence_libraries
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.demo.phantom import slices
from tests.pairs import Breath, scanned
from tests.support import analyze_folder, centers, save

DAYS = 365
THICKNESSES_MM = (1.0, 1.25, 2.0, 2.5)


def make_pair(host, cubes, rng):
    """The two volumes, and rows of (earlier place, later place, diameter, growth); growth 0 is removed, inf added."""
    case, _ = next(composites(cubes, [host]))
    nodules, host_hu = np.vstack([case.labels.nodules, host.labels.nodules]), host.volume.hu
    growth = np.ones(len(nodules))
    growth[: len(case.labels.nodules) : 2] = 2
    rows = np.column_stack([case.volume.to_index(nodules[:, :3]), nodules[:, 3], growth])
    before, after = case.volume.hu.copy(), case.volume.hu.copy()
    for at, without, mark in ((1, before, np.inf), (2, after, 0)):
        box = tuple(slice(max(int(index) - 25, 0), int(index) + 26) for index in rows[at, :3])
        without[box], growth[at], rows[at, 4] = host_hu[box], mark, 1
    breath, thickness_mm = Breath(before.shape, rows, rng), rng.choice(THICKNESSES_MM, 2, replace=False)
    volumes = [
        scanned(hu, case.volume.affine, mm, rng.uniform(15, 50), rng)
        for hu, mm in zip((before, breath(after)), thickness_mm, strict=True)
    ]
    return volumes, list(zip(nodules[:, :3], case.volume.to_lps(breath.centers), nodules[:, 3], growth, strict=True))


def analyze_pair(analyzer, volumes):
    with tempfile.TemporaryDirectory() as scratch:
        for volume, day in zip(volumes, ("20210101", "20220101"), strict=True):
            images = slices(volume)
            for image in images:
                image.StudyDate = day
            save(images, Path(scratch, day))
        return [findings.to_dict() for findings in analyze_folder(analyzer, Path(scratch)).values()]


def score(truth, earlier, later, counts, errors):
    def found(summary, place, diameter_mm):
        distances_mm = np.linalg.norm(centers(summary) - place, axis=1)
        return summary["nodules"][distances_mm.argmin()] if (distances_mm < max(diameter_mm / 2, 2.5)).any() else None

    for before, after, diameter_mm, growth in truth:
        then, now = found(earlier, before, diameter_mm), found(later, after, diameter_mm * 1.26)
        change = (now and now["change"]) or {"course": "no comparison", "prior": None}
        if growth == np.inf and now:
            counts[f"added, called {change['course']}"] += 1
        elif growth == 0 and then:
            absent = [
                one
                for one in later["comparison"]["absent"]
                if np.linalg.norm(one["prior_center_lps_mm"] - before) < diameter_mm
            ]
            counts[f"removed, called {absent[0]['course'] if absent else 'present'}"] += 1
        elif growth in (1, 2) and now:
            right = change["prior"] and np.linalg.norm(change["prior_center_lps_mm"] - before) < max(
                diameter_mm / 2, 2.5
            )
            fate = "matched" if right else "MISMATCHED" if change["prior"] else "unmatched"
            counts[f"found in {'both' if then else 'the later only'}, {fate}"] += 1
            counts["tracking UID lost"] += bool(right and then and then["tracking_uid"] != now["tracking_uid"])
            if right:
                counts[f"{'doubled' if growth == 2 else 'unchanged'}, called {change['course']}"] += 1
            if right and growth == 2 and diameter_mm >= 8:
                errors.append(change["doubling_days"] / DAYS - 1 if change["doubling_days"] else np.inf)


def main(dataset, pairs=20, seed=0):
    silence_libraries()
    validation, rng = load(Path(dataset)).split(7)[1], np.random.default_rng(int(seed))
    cubes = [cube for cube in validation.cubes if cube.series not in {scan.series for scan in validation.scans}]
    analyzer, counts, errors, seconds, waiting = load_analyzer(Settings(data_dir=".")), Counter(), [], [], []
    for number in range(int(pairs)):
        waiting = waiting if len(waiting) >= 9 else [cubes[at] for at in rng.permutation(len(cubes))]
        volumes, truth = make_pair(
            validation.scans[number % len(validation.scans)], [waiting.pop() for _ in range(9)], rng
        )
        earlier, later = analyze_pair(analyzer, volumes)
        counts["pairs compared"] += not later["comparison"]["why_not"]
        score(truth, earlier, later, counts, errors)
        seconds.append(later["timings_s"]["compare"])
    print(*(f"{count:4}  {what}" for what, count in sorted(counts.items())), sep="\n")
    print("doubling time's error, 8 mm and over:", *(f"{error:+.0%}" for error in sorted(errors)))
    print(f"within 20%: {sum(abs(error) <= 0.2 for error in errors)} of {len(errors)}")
    print(f"a comparison: median {median(seconds):.1f} s, longest {max(seconds):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
