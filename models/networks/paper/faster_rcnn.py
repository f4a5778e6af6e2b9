"""The detector as published: a 2D Faster R-CNN on each slice. Its boxes are merged into 3D marks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.sampling import Voxels
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.detector import MIN_LOGIT, Detector, Mark, best_first, distinct
from pulmonode.models.networks.paper.images import grays, pretrained_weights
from pulmonode.models.networks.slice_filter import SLICE_STEP, lung_slices

_LEAST_FIELD_MM = 300  # A smaller image, such as a cube's, is padded so that it is not magnified.
_MARGIN_MM = 2
_ANCHORS = ((6,), (12,), (24,), (48,), (96,))
_MAX_BOXES = 2000


class SliceDetector(Detector):
    batch_size = 4

    def network(self) -> nn.Module:
        backbone = resnet_fpn_backbone(
            backbone_name=self.config.backbone, weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5
        )
        net: nn.Module = FasterRCNN(
            backbone,
            num_classes=2,
            min_size=self.config.image_size,
            max_size=self.config.image_size,
            rpn_anchor_generator=AnchorGenerator(_ANCHORS, ((1.0,),) * len(_ANCHORS)),
            rpn_pre_nms_top_n_train=500,
            rpn_post_nms_top_n_train=256,
            rpn_pre_nms_top_n_test=100,
            rpn_post_nms_top_n_test=50,
            box_batch_size_per_image=64,
            box_score_thresh=float(expit(MIN_LOGIT)),
            box_detections_per_img=10,
        )
        return net

    def initialise(self) -> None:
        """Each block starts as the identity, so the weights of a shallower ResNet serve for a deeper one."""
        net: Any = self.net
        for name, norm in net.backbone.body.named_modules():
            if name.endswith("bn3"):
                nn.init.zeros_(norm.weight)
        if self.config.pretrained:
            net.backbone.body.load_state_dict(
                pretrained_weights(self.config.pretrained, self.config.backbone), strict=False
            )

    def optimize_for_inference(self) -> Self:
        return self

    def read_probe(self) -> None:
        """It stays in floats."""

    def loss(self, slices: Sequence[tuple[Tensor, Floats]]) -> Tensor:
        """Each slice comes with rows of (row, column, diameter)."""
        targets = []
        for _, nodules in slices:
            middles, reach = nodules[:, 1::-1] + 0.5, (nodules[:, 2:] + _MARGIN_MM) / 2
            boxes = torch.tensor(np.hstack([middles - reach, middles + reach]), dtype=torch.float32, device=self.device)
            targets.append({"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.long, device=self.device)})
        return torch.stack(list(self.net([self._image(hu) for hu, _ in slices], targets).values())).sum()

    def find(self, chest: Chest, ranges: Iterable[range], min_logit: float = MIN_LOGIT) -> list[Mark]:
        kept = {slice_index for span in ranges for slice_index in span}
        marks = self._boxes(
            chest.fine, [slice_index for slice_index in lung_slices(chest) if slice_index in kept], min_logit
        )
        return merge_boxes([mark for mark in marks if chest.in_region(mark.center_lps_mm)])

    def detect_in_box(
        self, grid: Voxels, box: tuple[slice, ...], min_logit: float = MIN_LOGIT, within: Chest | None = None
    ) -> list[Mark]:
        low, high = np.array([(side.start, side.stop) for side in box]).T
        marks = merge_boxes(self._boxes(grid, range(max(low[0], 0), min(high[0], len(grid.hu)), SLICE_STEP), min_logit))
        return [
            mark
            for mark in marks
            if ((index := grid.to_index(mark.center_lps_mm)) >= low).all() and (index < high).all()
        ]

    def rescore_with_tta(self, chest: Chest, marks: Sequence[Mark]) -> list[Mark]:
        return list(marks)

    @torch.inference_mode()
    def _boxes(self, grid: Voxels, slice_indices: Sequence[int], min_logit: float) -> list[Mark]:
        marks, on_gpu = [], self.device.type == "cuda"
        for start in range(0, len(slice_indices), step := self.batch_size * (4 if on_gpu else 1)):
            with torch.autocast(self.device.type, enabled=on_gpu):
                found = self.net(
                    [self._image(grid.hu[slice_index]) for slice_index in slice_indices[start : start + step]]
                )
            for slice_index, boxes in zip(slice_indices[start:], found, strict=False):
                for (left, top, right, bottom), score in zip(
                    boxes["boxes"].tolist(), boxes["scores"].tolist(), strict=True
                ):
                    center = grid.to_lps([slice_index, (top + bottom - 1) / 2, (left + right - 1) / 2])
                    diameter_mm = max((right - left + bottom - top) / 2 - _MARGIN_MM, 1)
                    marks.append(Mark(center, diameter_mm, float(logit(min(score, 1 - 1e-6)))))
        return [mark for mark in marks if mark.logit > min_logit]

    def _image(self, hu: Tensor) -> Tensor:
        side = max(*hu.shape, _LEAST_FIELD_MM)
        return F.pad(grays(hu.to(self.device)), (0, side - hu.shape[1], 0, side - hu.shape[0])).expand(3, -1, -1)


def merge_boxes(boxes: list[Mark]) -> list[Mark]:
    """One mark for the boxes of a lesion: at their middle, weighted by score, with the best one's size and logit."""
    ranked, groups = best_first(boxes)[:_MAX_BOXES], defaultdict(list)
    for box, owner in zip(ranked, distinct(ranked), strict=True):
        groups[owner].append(box)
    return [
        Mark(
            np.average([box.center_lps_mm for box in group], axis=0, weights=expit([box.logit for box in group])),
            group[0].diameter_mm,
            group[0].logit,
        )
        for group in groups.values()
    ]
