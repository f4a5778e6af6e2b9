"""Build or load a stage in the form that its configuration names: ours, the papers', or an earlier format's."""

from pathlib import Path
from typing import Any, TypeVar

import torch

from pulmonode.models.networks.density_texture import DensityTexture
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.texture import Texture

S = TypeVar("S", bound=Stage)

_FIRST_FORMAT_WITH_TEXTURE_CNN = 3


def build_stage(stage: type[S], config: Any) -> Any:
    return _form(stage, getattr(config, "network", None))(config)


def load_stage(stage: type[S], folder: Path, device: torch.device) -> S:
    header = stage.header(folder)
    form = _form(stage, header["config"].get("network"))
    if form is Texture and header["format"] < _FIRST_FORMAT_WITH_TEXTURE_CNN:
        form = DensityTexture
    loaded: S = form.load(folder, device)
    return loaded


def _form(stage: type[Stage], network: str | None) -> Any:
    """The papers' networks are imported when they are asked for, as one needs torchvision."""
    if network == "faster_rcnn":
        from pulmonode.models.networks.paper.faster_rcnn import SliceDetector

        return SliceDetector
    if network == "alexnet":
        from pulmonode.models.networks.paper.alexnet import AlexNetFilter

        return AlexNetFilter
    return stage
