"""The slice filter as published: AlexNet on whole slices at 227 x 227, with a new head of two classes."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import alexnet

from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.paper.images import grays, pretrained_weights
from pulmonode.models.networks.slice_filter import SliceFilter

SIZE = 227
_HEAD_RATE = 20
_MEAN, _SPREAD = 0.45, 0.225


class AlexNetFilter(SliceFilter):
    def network(self) -> nn.Module:
        net: nn.Module = alexnet(num_classes=2)
        return net

    def initialise(self) -> None:
        net: Any = self.net
        head = net.classifier[-1]
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer is not head:
                nn.init.kaiming_normal_(layer.weight)
        if self.config.pretrained:
            weights = pretrained_weights(self.config.pretrained, "alexnet")
            net.load_state_dict(weights | head.state_dict(prefix="classifier.6."))
        self.threshold.zero_()

    def rate_factor(self, name: str) -> float:
        return _HEAD_RATE if name.startswith("net.classifier.6.") else 1

    def optimize_for_inference(self) -> Self:
        return self

    def read_probe(self) -> None:
        """It stays in floats."""

    def resized(self, slices: Iterable[Tensor]) -> Tensor:
        return torch.cat(
            [
                F.interpolate(grays(hu.to(self.device))[None, None], SIZE, mode="bilinear", antialias=True)
                for hu in slices
            ]
        )

    def forward(self, images: Tensor) -> Tensor:
        """The logit of a nodule: the difference of the two classes' outputs, whose sigmoid is their softmax."""
        classes: Tensor = self.net(((images - _MEAN) / _SPREAD).expand(-1, 3, -1, -1)).float()
        return classes[:, 1] - classes[:, 0]

    @torch.inference_mode()
    def logits(self, chest: Chest, chosen: NDArray[np.intp]) -> Floats:
        return self.in_batches(self, self.resized(chest.fine.hu[slice_index] for slice_index in chosen))
