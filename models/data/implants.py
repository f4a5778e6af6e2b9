"""An outlined nodule, made ready to be set into another scan."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pulmonode.models.data.dataset import Outlined
from pulmonode.models.imaging.sampling import as_tensor, cut, to_1mm
from pulmonode.models.imaging.volume import Floats, Volume

BLOCK = 50  # The side of the public cubes, in mm.


@dataclass(frozen=True)
class Implant:
    """Cubes of BLOCK voxels at 1 mm, and the nodule's centre in them."""

    hu: Tensor
    opacity: Tensor
    center: Floats

    @classmethod
    def of(cls, nodule: Outlined) -> "Implant":
        volume = nodule.volume
        one_slice = ((1, 1), (0, 0), (0, 0))  # A crop ends with the outline's last slice.
        padded_hu = np.pad(volume.hu, one_slice, constant_values=int(np.percentile(volume.hu, 15)))
        hu = to_1mm(Volume(padded_hu, volume.affine)).hu.numpy()
        mask = to_1mm(Volume(np.pad(nodule.mask, one_slice).astype(np.int16) * 1000, volume.affine)).hu.numpy() / 1000
        opacity = np.clip(3 * ndimage.gaussian_filter(mask, 1.0), 0, 1)
        center = np.array(ndimage.center_of_mass(mask))
        first = np.round(center - (BLOCK - 1) / 2).astype(int)
        hu_block, opacity_block = (
            cut(as_tensor(np.pad(array, BLOCK // 2)), first + BLOCK // 2, BLOCK).half() for array in (hu, opacity)
        )
        return cls(hu_block, opacity_block, center - first)


def paste(host_hu: Tensor, implant_hu: Tensor, opacity: Tensor) -> Tensor:
    """The host's vessels and chest wall stay, as they are denser."""
    return host_hu.lerp(torch.maximum(host_hu, implant_hu.float()), opacity.float())
