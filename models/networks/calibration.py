"""From the logits of the detector and the A-CNN to a probability, and the default operating point."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from pulmonode.models.errors import ModelError
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.stage import FORMAT

FILE = "calibration.json"


@dataclass(frozen=True)
class Calibration:
    detector_weight: float = 0.5
    acnn_weight: float = 0.5
    bias: float = 0.0
    min_score: float = 0.5

    def scores(self, detector_logits: Floats, acnn_logits: Floats) -> Floats:
        return np.asarray(expit(self.detector_weight * detector_logits + self.acnn_weight * acnn_logits + self.bias))

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Calibration":
        try:
            fields = json.loads((folder / FILE).read_text())
            if fields.pop("format") > FORMAT:
                raise ModelError(f"{folder / FILE} was written by a newer release of Pulmonode")
            return cls(**{key: float(number) for key, number in fields.items()})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{folder / FILE} is not a usable calibration: {error}") from error
