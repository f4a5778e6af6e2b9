"""Fit the fissures' prior to the Chest Imaging Platform's lobe atlas: fissure_prior.py ATLAS OUT.json."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pulmonode.models.imaging.io import affine_of
from pulmonode.models.imaging.lobes import Fissure, LungFrame

LABELS = {
    Fissure.RIGHT_OBLIQUE: (2, ["RIGHTLUNG", "OBLIQUEFISSURE"]),
    Fissure.HORIZONTAL: (2, ["RIGHTLUNG", "HORIZONTALFISSURE"]),
    Fissure.LEFT_OBLIQUE: (3, ["LEFTLUNG", "OBLIQUEFISSURE"]),
}
MIN_POINTS = 10
POINT_SPREAD = 0.06  # About 3 mm, in the lung's own units.


def points_by_scan(atlas: Path, names: list[str]) -> list[np.ndarray]:
    """Each scan's points on one fissure, as (z, y, x) in the reference lung."""
    scans = []
    for path in sorted(atlas.glob("*_regionAndTypePoints.csv")):
        (transform,) = atlas.glob(path.name.replace("regionAndTypePoints.csv", "TO_*.tfm"))
        to_reference = sitk.ReadTransform(transform).GetInverse()
        rows = [row for row in csv.reader(path.read_text().splitlines()) if row[:2] == names]
        if len(rows) >= MIN_POINTS:
            scans.append(np.array([to_reference.TransformPoint(list(map(float, row[2:5])))[::-1] for row in rows]))
    return scans


def fit(frame: LungFrame, scans: list[np.ndarray]) -> dict[str, list]:
    """The mean and covariance of the scans' coefficients, by expectation and maximisation."""
    terms = [frame.terms(points) for points in scans]
    heights = [(points[:, 0] - frame.center[0]) / frame.spread[0] for points in scans]
    mean = np.zeros(terms[0].shape[1])
    covariance = 0.1 * np.eye(len(mean))
    for _ in range(100):
        precision = np.linalg.inv(covariance)
        doubts = [np.linalg.inv(precision + rows.T @ rows / POINT_SPREAD**2) for rows in terms]
        fits = [
            doubt @ (precision @ mean + rows.T @ height / POINT_SPREAD**2)
            for doubt, rows, height in zip(doubts, terms, heights, strict=True)
        ]
        mean = np.mean(fits, axis=0)
        covariance = np.cov(fits, rowvar=False) + np.mean(doubts, axis=0) + 1e-5 * np.eye(len(mean))
    return {"mean": mean.round(5).tolist(), "covariance": covariance.round(7).tolist()}


def main(atlas: Path, out: Path) -> None:
    (path,) = atlas.glob("*leftLungRightLung.nrrd")
    reference = sitk.ReadImage(path)[::4, ::4, ::4]
    affine = affine_of(reference)
    priors = {}
    for fissure, (label, names) in LABELS.items():
        lung_lps = np.argwhere(sitk.GetArrayFromImage(reference) == label) @ affine[:3, :3].T + affine[:3, 3]
        priors[fissure] = fit(LungFrame.of(lung_lps[:, ::-1]), points_by_scan(atlas, names))
    out.write_text(json.dumps(priors) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
