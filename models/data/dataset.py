"""A prepared dataset on disk: 1 mm volumes with their labels, and outlined nodules."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from pulmonode.models.data.draft_lungs import draft_lungs
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.measure import TYPES, NoduleType, equivalent_diameter_mm
from pulmonode.models.imaging.sampling import Voxels, to_coarse
from pulmonode.models.imaging.volume import Bools, Floats, Volume

FORMAT = 2
FOLDS = 10
ALWAYS_TRAIN = -1
TEXTURE_CUTS = (7 / 3, 11 / 3 + 1e-2)  # Each type takes a third of the readers' scale.
SUSPICIOUS_RATING = 3.5
_RATINGS = ("readers", "texture", "malignancy", "spiculation", "calcification")


@dataclass(frozen=True)
class Labels:
    """Rows of (x, y, z, diameter) in LPS millimetres. A mark on an excluded finding is neither right nor false."""

    nodules: Floats
    excluded: Floats


@dataclass(frozen=True, eq=False)
class Case:
    """A whole scan, or a cube or a slice through one nodule, at 1 mm.

    A scan of the kind `anatomy` may hold unmarked nodules, or no lungs. Only the anatomy network learns from it.
    """

    name: str
    series: str
    patient: str
    fold: int
    kind: Literal["scan", "cube", "slice", "anatomy"]
    volume: Volume
    labels: Labels

    @cached_property
    def chest(self) -> Chest:
        """With the lungs as thresholds find them, so that no stage's training waits for another's."""
        coarse = to_coarse(self.voxels)
        return Chest(self.voxels, coarse, draft_lungs(coarse.volume()))

    @cached_property
    def voxels(self) -> Voxels:
        return Voxels.of(self.volume)

    @property
    def own_nodule(self) -> Floats:
        """The nodule that a cube was cut around."""
        middle = self.volume.to_lps(np.array(self.volume.hu.shape) / 2)
        return np.asarray(self.labels.nodules[np.linalg.norm(self.labels.nodules[:, :3] - middle, axis=1).argmin()])


@dataclass(frozen=True, eq=False)
class Outlined:
    """A nodule on its scan's own grid, with the readers' consensus outline and their mean ratings (1 to 5).

    `calcification` has the shares of the readers who saw none, a benign pattern, and another pattern.
    """

    name: str
    series: str
    patient: str
    fold: int
    readers: int
    texture: float
    volume: Volume
    mask: Bools
    malignancy: float | None = None
    spiculation: float | None = None
    calcification: list[float] | None = None

    @property
    def type(self) -> NoduleType:
        return TYPES[int(np.digitize(self.texture, TEXTURE_CUTS))]

    @property
    def suspicious(self) -> bool:
        return self.malignancy is not None and self.malignancy >= SUSPICIOUS_RATING

    @cached_property
    def diameter_mm(self) -> float:
        return equivalent_diameter_mm(self.mask.sum() * self.volume.voxel_mm3)

    @cached_property
    def center_lps_mm(self) -> Floats:
        return self.volume.to_lps(np.argwhere(self.mask).mean(axis=0))


@dataclass(frozen=True)
class Dataset:
    cases: list[Case]
    outlined: list[Outlined]

    @property
    def scans(self) -> list[Case]:
        return [case for case in self.cases if case.kind == "scan"]

    @property
    def anatomy(self) -> list[Case]:
        return [case for case in self.cases if case.kind == "anatomy"]

    @property
    def cubes(self) -> list[Case]:
        return [case for case in self.cases if case.kind == "cube"]

    @property
    def slices(self) -> list[Case]:
        return [case for case in self.cases if case.kind == "slice"]

    @property
    def can_be_scored(self) -> bool:
        return bool(self.scans) and any(len(case.labels.nodules) for case in self.scans + self.cubes)

    @property
    def fingerprint(self) -> str:
        """Changes with the cases or their labels, so that a run is not resumed on other data."""
        labels = [(case.name, case.labels.nodules.tolist(), case.labels.excluded.tolist()) for case in self.cases]
        return _digest(repr([labels, [nodule.name for nodule in self.outlined]]))

    def outlined_in_context(self) -> list[tuple[Case, Floats, Outlined]]:
        """Each reference nodule that has an outline, once, with a case that shows its surroundings."""
        by_series = defaultdict(list)
        for outlined in self.outlined:
            by_series[outlined.series].append(outlined)
        found = {
            outlined.name: (case, nodule, outlined)
            for case in self.cubes + self.scans
            for nodule in ([case.own_nodule] if case.kind == "cube" else case.labels.nodules)
            for outlined in by_series[case.series]
            if np.linalg.norm(outlined.center_lps_mm - nodule[:3]) < nodule[3] / 2
        }
        return list(found.values())

    def split(self, fold: int) -> tuple["Dataset", "Dataset"]:
        """Training and validation. A patient with anything in the fold is held out whole."""
        items: list[Case | Outlined] = [*self.cases, *self.outlined]
        held = {item.patient for item in items if item.fold == fold}
        training, validation = (
            Dataset(
                [case for case in self.cases if (case.patient in held) == side],
                [nodule for nodule in self.outlined if (nodule.patient in held) == side],
            )
            for side in (False, True)
        )
        return training, validation


def fold_of(patient: str) -> int:
    return int(_digest(patient), 16) % FOLDS


def add(folder: Path, item: Case | Outlined) -> None:
    """Write an item, in place of any earlier one of that name."""
    stem = folder / _digest(item.name)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(stem.with_suffix(".npy"), np.ascontiguousarray(item.volume.hu))
    fields = {key: getattr(item, key) for key in ("name", "series", "patient", "fold")}
    fields |= {"format": FORMAT, "affine": item.volume.affine.tolist()}
    if isinstance(item, Case):
        fields |= {"kind": item.kind, "nodules": item.labels.nodules.tolist()}
        fields |= {"excluded": item.labels.excluded.tolist()}
    else:
        fields |= {key: getattr(item, key) for key in _RATINGS}
        np.save(stem.with_suffix(".mask.npy"), item.mask)
    stem.with_suffix(".json").write_text(json.dumps(fields))


def load(folder: Path) -> Dataset:
    dataset = Dataset([], [])
    for path in sorted(folder.glob("*.json")):
        fields = json.loads(path.read_text())
        if not isinstance(fields, dict) or fields.pop("format", None) not in range(1, FORMAT + 1):
            raise DataError(f"{path} was not written by `pulmonode prepare` of this or an earlier release")
        hu = np.load(path.with_suffix(".npy"), mmap_mode="c" if fields.get("kind") in ("scan", "anatomy") else None)
        volume = Volume(hu, np.array(fields.pop("affine")))
        if "kind" in fields:
            labels = Labels(*(np.array(fields.pop(key)).reshape(-1, 4) for key in ("nodules", "excluded")))
            dataset.cases.append(Case(**fields, volume=volume, labels=labels))
        else:
            dataset.outlined.append(Outlined(**fields, volume=volume, mask=np.load(path.with_suffix(".mask.npy"))))
    if not dataset.cases:
        raise DataError(f"{folder} holds no prepared scans: run `pulmonode prepare` first")
    return dataset


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
