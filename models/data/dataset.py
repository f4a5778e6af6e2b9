"""A prepared dataset on disk: 1 mm volumes with their labels, and outlined nodules."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from pulmonode.models.errors import DataError
from pulmonode.models.imaging.lungs import Chest, chest_of
from pulmonode.models.imaging.sampling import Voxels
from pulmonode.models.imaging.volume import Bools, Floats, Volume

FORMAT = 1
FOLDS = 10
ALWAYS_TRAIN = -1


@dataclass(frozen=True)
class Labels:
    """Rows of (x, y, z, diameter) in LPS millimetres. A mark on an excluded finding is neither right nor false."""

    nodules: Floats
    excluded: Floats


@dataclass(frozen=True, eq=False)
class Case:
    """A whole scan, or a cube or a slice through one nodule, at 1 mm."""

    name: str
    series: str
    patient: str
    fold: int
    kind: Literal["scan", "cube", "slice"]
    volume: Volume
    labels: Labels

    @cached_property
    def chest(self) -> Chest:
        return chest_of(self.voxels)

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
    """A nodule on its scan's own grid, with the readers' consensus outline and mean texture (1 to 5)."""

    name: str
    series: str
    patient: str
    fold: int
    readers: int
    texture: float
    volume: Volume
    mask: Bools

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
    def cubes(self) -> list[Case]:
        return [case for case in self.cases if case.kind == "cube"]

    @property
    def slices(self) -> list[Case]:
        return [case for case in self.cases if case.kind == "slice"]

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
        fields |= {"readers": item.readers, "texture": item.texture}
        np.save(stem.with_suffix(".mask.npy"), item.mask)
    stem.with_suffix(".json").write_text(json.dumps(fields))


def load(folder: Path) -> Dataset:
    dataset = Dataset([], [])
    for path in sorted(folder.glob("*.json")):
        fields = json.loads(path.read_text())
        if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
            raise DataError(f"{path} was not written by `pulmonode prepare` of this release")
        hu = np.load(path.with_suffix(".npy"), mmap_mode="c" if fields.get("kind") == "scan" else None)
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
