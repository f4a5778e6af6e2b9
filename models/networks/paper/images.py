"""Slices as ImageNet's networks take them, and those networks' starting weights."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import get_model_weights

from pulmonode.models.errors import ModelError
from pulmonode.models.imaging.sampling import AIR_HU

TOP_HU = 400  # The public slices stop here and have 8 bits. All go through the same, or a network learns the format.


def grays(hu: Tensor) -> Tensor:
    """From 0 to 1."""
    return ((hu.float().clamp(AIR_HU, TOP_HU) - AIR_HU) * (255 / (TOP_HU - AIR_HU))).round() / 255


def pretrained_weights(source: str, network: str) -> dict[str, Any]:
    """`source` is "imagenet", which torchvision downloads, or a file with torchvision's names for the layers."""
    try:
        if source == "imagenet":
            return dict(get_model_weights(network).IMAGENET1K_V1.get_state_dict(progress=False))
        return load_file(source) if Path(source).suffix == ".safetensors" else dict(torch.load(source, "cpu"))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise ModelError(
            f'the {network} weights {source!r} cannot be had ({error}): set pretrained to a file, or to "" for none'
        ) from error
