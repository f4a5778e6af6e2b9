"""The shape of each network and how it is trained. A weights file carries its stage's configuration."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, ClassVar, Literal

SIZE_RANGE_MM = (3, 150)


class StageName(StrEnum):
    """In the order of training."""

    ANATOMY = "anatomy"
    DETECTOR = "detector"
    SLICE_FILTER = "slice_filter"
    ACNN = "acnn"
    SEGMENTER = "segmenter"
    TEXTURE = "texture"
    CALIBRATION = "calibration"


def _option(default: Any) -> Any:
    return field(default=default, repr=False)


class _Strict:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}  # A misspelt key in a file is an error.


@dataclass(frozen=True, kw_only=True)
class Schedule(_Strict):
    """AdamW follows a cosine. SGD has momentum, and its rate falls to a tenth `rate_drops` times at even intervals."""

    steps: int
    samples: int = 16  # In each step.
    learning_rate: float = 0.002
    weight_decay: float = 0.05
    optimizer: Literal["adamw", "sgd"] = _option("adamw")
    rate_drops: int = _option(0)

    @property
    def recipe(self) -> str:
        """What a checkpoint must agree with. An option counts only where it is used."""
        options = [option for option in fields(self) if not option.repr]
        used = {
            option.name: getattr(self, option.name)
            for option in options
            if getattr(self, option.name) != option.default
        }
        return f"{self}{used or ''}"

    def __post_init__(self) -> None:
        for name in ("steps", "learning_rate", "batch", "samples", "image_size", "negatives_a_positive"):
            if getattr(self, name, 1) <= 0:
                raise ValueError(f"{name} must be above 0")
        if self.rate_drops < 0:
            raise ValueError("rate_drops must not be negative")


@dataclass(frozen=True, kw_only=True)
class AnatomyConfig(Schedule):
    steps: int = 4000
    samples: int = 2
    widths: tuple[int, ...] = (24, 48, 72, 96)


@dataclass(frozen=True, kw_only=True)
class FilterConfig(Schedule):
    steps: int = 2000
    samples: int = 48
    widths: tuple[int, int] = (16, 32)
    keep_share: float = 0.995
    network: Literal["small", "alexnet"] = _option("small")
    # For AlexNet alone.
    pretrained: str = _option("")
    batch: int = _option(128)
    negatives_a_positive: float = _option(1.0)


@dataclass(frozen=True, kw_only=True)
class DetectorConfig(Schedule):
    steps: int = 14000
    widths: tuple[int, int, int] = (32, 64, 96)
    mining_rounds: int = 5
    paste_share: float = 0.16
    drawn_share: float = 0.08
    network: Literal["unet", "faster_rcnn"] = _option("unet")
    # For Faster R-CNN alone.
    backbone: Literal["resnet18", "resnet50", "resnet101"] = _option("resnet101")
    image_size: int = _option(512)
    pretrained: str = _option("")
    batch: int = _option(1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples % 8:
            raise ValueError("the detector's samples must be a multiple of 8")


@dataclass(frozen=True, kw_only=True)
class MemberConfig(_Strict):
    """One CNN of the A-CNN. A layer is (channels, kernel), or (0, n) for max pooling by n."""

    field_mm: float
    size: int = 24
    layers: tuple[tuple[int, int], ...] = ((16, 3), (0, 2), (32, 3), (32, 3), (0, 2), (64, 3), (64, 3), (0, 2), (96, 3))
    padded: bool = True
    batch_norm: bool = True


@dataclass(frozen=True, kw_only=True)
class AcnnConfig(Schedule):
    """`as_published` trains on nodules of 5 to 30 mm, in quarter turns and from equal weights, and fuses by vote."""

    steps: int = 4000
    samples: int = 32
    members: tuple[MemberConfig, ...] = field(
        default_factory=lambda: tuple(MemberConfig(field_mm=field_mm) for field_mm in (32, 20, 48))
    )
    unsharp: float = 0.0
    relu_jitter: float = 0.1
    boost_rate: float = 0.5
    as_published: bool = _option(False)


@dataclass(frozen=True, kw_only=True)
class SegmenterConfig(Schedule):
    steps: int = 3000
    widths: tuple[int, int, int] = (32, 48, 64)


@dataclass(frozen=True, kw_only=True)
class TextureConfig(Schedule):
    steps: int = 3000
    samples: int = 32
    width: int = 32


@dataclass(frozen=True, kw_only=True)
class ModelConfig(_Strict):
    anatomy: AnatomyConfig = AnatomyConfig()
    slice_filter: FilterConfig = FilterConfig()
    detector: DetectorConfig = DetectorConfig()
    acnn: AcnnConfig = field(default_factory=AcnnConfig)
    segmenter: SegmenterConfig = SegmenterConfig()
    texture: TextureConfig = TextureConfig()
