"""A-CNN false-positive reduction: 3D CNNs at three scales, fused by their AdaBoost coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pulmonode.models.config import AcnnConfig, MemberConfig
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.sampling import Voxels, Window, patches, views
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks import int8
from pulmonode.models.networks.detector import Mark
from pulmonode.models.networks.stage import Stage

_VOTE_LOGIT = 4.0
_TIE_BREAK = 0.1
_VOXELS_AT_ONCE = 24**4


class RTReLU(nn.Module):
    """Randomly translated ReLU: the kink moves by Gaussian noise in training, and stays at 0 in use."""

    def __init__(self, jitter: float) -> None:
        super().__init__()
        self.jitter = jitter

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.jitter:
            # One offset for each sample and channel; one for each voxel costs more than the convolution.
            x = x + self.jitter * torch.randn(*x.shape[:2], 1, 1, 1, dtype=x.dtype, device=x.device)
        return F.relu(x, inplace=True)


def unsharp_mask(x: Tensor, strength: float) -> Tensor:
    """Add each slice's four-neighbour Laplacian to it."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    around = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]
    return x + strength * (4 * x - around)


class Member(nn.Module):
    """One CNN, from cubes of HU to logits through global average pooling."""

    def __init__(self, config: MemberConfig, relu_jitter: float, unsharp: float) -> None:
        super().__init__()
        self.config = config
        self.unsharp = unsharp
        self.window: nn.Module = Window()
        layers: list[nn.Module] = []
        width = 1
        for channels, kernel in config.layers:
            if not channels:
                layers.append(nn.MaxPool3d(kernel, ceil_mode=True))
                continue
            layers.append(nn.Conv3d(width, channels, kernel, padding=(kernel - 1) // 2 if config.padded else 0))
            if config.batch_norm:
                layers.append(nn.BatchNorm3d(channels))
            layers.append(RTReLU(relu_jitter))
            width = channels
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(width, 1)

    def forward(self, hu: Tensor) -> Tensor:
        x = self.window(hu)
        x = unsharp_mask(x, self.unsharp) if self.unsharp else x
        logits: Tensor = self.head(self.features(x[:, None]).mean(dim=(2, 3, 4)))
        return logits[:, 0].float()


def fuse(logits: Floats, alphas: Floats, vote: bool) -> Floats:
    """The members' logits, averaged with their coefficients as weights.

    A vote averages their signs, as in the paper's formula 11. The logits then only rank marks with the same votes.
    """
    mean = np.average(logits, axis=1, weights=alphas)
    if not vote:
        return np.asarray(mean)
    votes = np.average(np.sign(logits), axis=1, weights=alphas)
    return np.asarray(_VOTE_LOGIT * (votes + _TIE_BREAK * abs(votes) * np.tanh(mean / 8)))


class Acnn(Stage):
    name = "acnn"
    config_type = AcnnConfig
    alphas: Tensor

    def __init__(self, config: AcnnConfig) -> None:
        super().__init__(config)
        self.members = [Member(member, config.relu_jitter, config.unsharp) for member in config.members]
        self.nets = nn.ModuleList(self.members)
        self.batch_size = max(_VOXELS_AT_ONCE // max(member.size for member in config.members) ** 3, 2)
        self.register_buffer("alphas", torch.ones(len(self.members)))

    @classmethod
    def parse_config(cls, fields: dict[str, Any]) -> AcnnConfig:
        members = tuple(MemberConfig(**member) for member in fields.pop("members"))
        return AcnnConfig(**fields, members=members)

    def initialise(self) -> None:
        for member in self.members:
            for layer in member.features if not member.config.batch_norm else []:
                if isinstance(layer, nn.Conv3d):
                    nn.init.kaiming_normal_(layer.weight)

    @property
    def views(self) -> range:
        return range(1 if self.config.as_published else 4)

    def read_probe(self) -> None:
        if self.config.unsharp:  # The mask's output does not fit the window's bytes.
            return
        places = [(Voxels(cube, np.eye(4)), np.full(3, (len(cube) - 1) / 2)) for cube in int8.probe()]
        for member in self.members:
            member(patches(places, member.config.field_mm, member.config.size))

    def to_int8(self, ranges: int8.Ranges) -> None:
        for member in self.members:
            int8.convert_layers(member.features, ranges)
            member.window = int8.Window()

    def logits(self, chest: Chest, marks: Sequence[Mark], looks: range) -> Floats:
        logits = self.member_logits(chest, marks, looks)
        return fuse(logits, self.alphas.float().cpu().numpy(), vote=self.config.as_published)

    @torch.inference_mode()
    def member_logits(self, chest: Chest, marks: Sequence[Mark], looks: range) -> Floats:
        logits = np.zeros((len(marks), len(self.members)))
        places = [(chest.fine, mark.center_lps_mm) for mark in marks]
        for column, member in enumerate(self.members if marks and looks else []):
            cubes = patches(places, member.config.field_mm, member.config.size)
            votes = self.in_batches(member, torch.cat([view for view, _ in views(cubes, looks)]))
            logits[:, column] = votes.reshape(len(looks), -1).mean(axis=0)
        return logits
