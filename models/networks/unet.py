"""The small 3D U-Net that the detector and the segmenter share."""

from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 2
ALIGNMENT = 8


def conv_block(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(before, after, kernel, stride, padding=1, bias=False), nn.BatchNorm3d(after), nn.ReLU(inplace=True)
    )


class Merge(nn.Module):
    def forward(self, low: Tensor, skip: Tensor) -> Tensor:
        return F.interpolate(low, scale_factor=2).add_(skip)


class UNet(nn.Module):
    """Takes sides that are multiples of 8, and answers on a grid of half the resolution."""

    def __init__(self, widths: tuple[int, int, int], outputs: int) -> None:
        super().__init__()
        top, middle, bottom = widths
        self.down1 = nn.Sequential(conv_block(1, top, 4, STRIDE), conv_block(top, top))
        self.down2 = nn.Sequential(conv_block(top, middle, 4, 2), conv_block(middle, middle))
        self.down3 = nn.Sequential(conv_block(middle, bottom, 4, 2), conv_block(bottom, bottom))
        self.lift2, self.up2 = nn.Conv3d(bottom, middle, 1), conv_block(middle, middle)
        self.lift1, self.up1 = nn.Conv3d(middle, top, 1), conv_block(top, top)
        self.merge2, self.merge1 = Merge(), Merge()
        self.head = nn.Conv3d(top, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        top = self.down1(x)
        middle = self.down2(top)
        middle = self.up2(self.merge2(self.lift2(self.down3(middle)), middle))
        out: Tensor = self.head(self.up1(self.merge1(self.lift1(middle), top)))
        return out.float()
